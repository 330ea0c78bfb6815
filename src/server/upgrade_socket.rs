//! The Unix socket in the data folder, at which a new process asks for a hand-over.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};

const FILE: &str = "upgrade.sock";

/// Creates the socket, in place of any that a killed gateway left. The caller must have locked the folder.
pub fn open(folder: &Path) -> io::Result<UnixListener> {
    remove(folder);
    let listener = with_short_path(folder, UnixListener::bind)?;
    fs::set_permissions(folder.join(FILE), Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub fn remove(folder: &Path) {
    _ = fs::remove_file(folder.join(FILE));
}

/// Checks that the running gateway belongs to this user, before anything is made in its folder. Not even root may pass,
/// since the gateway would then run as root.
pub fn check(folder: &Path) -> anyhow::Result<()> {
    let owner = fs::metadata(folder.join(FILE)).map_err(|error| explain(folder, &error))?.uid();
    let user = nix::unistd::geteuid().as_raw();
    ensure!(owner == user, "the gateway in {} runs as user {owner}; run this as that user", folder.display());
    Ok(())
}

/// Tells whether the socket's file exists, as it also does after a gateway has been killed.
pub fn exists(folder: &Path) -> bool {
    folder.join(FILE).exists()
}

pub fn connect(folder: &Path) -> anyhow::Result<UnixStream> {
    with_short_path(folder, UnixStream::connect).map_err(|error| explain(folder, &error))
}

fn explain(folder: &Path, error: &io::Error) -> anyhow::Error {
    let folder = folder.display();
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => anyhow!(
            "no gateway is running in {folder}, or it is stopping; give its --data-dir or --config, or start one with \
             `ringgate serve`"
        ),
        _ => anyhow!("cannot reach the gateway in {folder}: {error}; run this as its user"),
    }
}

/// A socket's path may have only 107 bytes, and the folder's can be longer.
fn with_short_path<T>(folder: &Path, work: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(folder)?;
    work(format!("/proc/self/fd/{}/{FILE}", folder.as_raw_fd()).into())
}
