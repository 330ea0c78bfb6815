//! What only one gateway at a time can have: the lock of the data folder, the ports and the upgrade socket. A start
//! takes them from the operating system, and an upgrade inherits them from the old process.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use ringgate_config::Settings;
use socket2::{Domain, SockRef, Socket, Type};

use super::upgrade_socket;

pub const LOCK_FILE: &str = "lock";
const METRICS_SETTING: &str = "metrics.listen";
/// How long a start waits for the lock or a port. A killed gateway keeps both until the kernel has closed all its
/// sockets.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// Beyond this, unsent bytes stay with the gateway. So a stalled reader pins little kernel memory, and a pong does
/// not wait behind megabytes.
const UNSENT_BYTES: u32 = 128 << 10;

pub struct OsResources {
    pub listener: Arc<TcpListener>,
    pub admin: TcpListener,
    pub metrics: Option<TcpListener>,
    pub upgrade_socket: UnixListener,
    lock: File,
}

impl OsResources {
    pub fn take(settings: &Settings) -> anyhow::Result<Self> {
        let (folder, lock) = (&settings.data_dir, lock_folder(&settings.data_dir)?);
        let (listener, admin) = (listen("listen", settings.listen)?.into(), listen("admin", settings.admin)?);
        let metrics = settings.metrics.listen.map(|address| listen(METRICS_SETTING, address)).transpose()?;
        let upgrade_socket =
            upgrade_socket::open(folder).with_context(|| format!("cannot make a socket in {}", folder.display()))?;
        Ok(Self { listener, admin, metrics, upgrade_socket, lock })
    }

    /// Takes over the `descriptors` of a running gateway. An address that has changed gets a new listener.
    pub fn inherit(settings: &Settings, descriptors: Vec<OwnedFd>) -> anyhow::Result<Self> {
        let mut descriptors = descriptors.into_iter();
        let mut next = || descriptors.next().context("the running gateway has not sent its listeners");
        let listener = keep_or_make("listen", settings.listen, Some(next()?))?.into();
        let admin = keep_or_make("admin", settings.admin, Some(next()?))?;
        let (upgrade_socket, lock) = (next()?.into(), next()?.into());
        let metrics = settings.metrics.listen.map(|wanted| keep_or_make(METRICS_SETTING, wanted, next().ok()));
        Ok(Self { listener, admin, metrics: metrics.transpose()?, upgrade_socket, lock })
    }

    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let always = [self.listener.as_fd(), self.admin.as_fd(), self.upgrade_socket.as_fd(), self.lock.as_fd()];
        always.into_iter().chain(self.metrics.as_ref().map(AsFd::as_fd)).collect()
    }

    /// Writes this process's id into the lock file. Only people read it, so a failure is ignored.
    pub fn write_pid(&self) {
        _ = write_pid(&self.lock);
    }
}

/// Creates and locks the data folder. The lock lasts until the returned file is closed.
pub fn lock_folder(folder: &Path) -> anyhow::Result<File> {
    let cannot = || format!("cannot use the data folder {}", folder.display());
    ensure!(!folder.is_file(), "{}: it is a file", cannot());
    DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(cannot)?;
    let path = folder.join(LOCK_FILE);
    let file = File::options().write(true).create(true).truncate(false).open(&path).with_context(cannot)?;
    match patiently(|| file.try_lock(), |error| matches!(error, TryLockError::WouldBlock)) {
        Ok(()) => {}
        Err(TryLockError::Error(error)) => return Err(error).with_context(cannot),
        Err(TryLockError::WouldBlock) => bail!(
            "the data folder {} is in use by another ringgate (process {}); stop that one, or set another data_dir",
            folder.display(),
            fs::read_to_string(&path).unwrap_or_default().trim(),
        ),
    }
    // Only people read the id, and a gateway must be able to start on a full disk.
    _ = write_pid(&file);
    Ok(file)
}

/// Whether another process has locked the data folder. If that cannot be told, it is taken to have.
pub fn is_folder_locked(folder: &Path) -> bool {
    match File::open(folder.join(LOCK_FILE)) {
        Ok(file) => file.try_lock_shared().is_err(),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}

/// Makes a non-blocking listener. `setting` names the address in errors.
pub fn listen(setting: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    listen_beside(setting, address, None)
}

fn keep_or_make(setting: &str, wanted: SocketAddr, inherited: Option<OwnedFd>) -> anyhow::Result<TcpListener> {
    let Some(inherited) = inherited.map(TcpListener::from) else {
        return listen(setting, wanted);
    };
    let has = inherited.local_addr()?;
    let is_same = has.ip() == wanted.ip() && [0, has.port()].contains(&wanted.port());
    if is_same { Ok(inherited) } else { listen_beside(setting, wanted, Some(&inherited)) }
}

/// Like `listen`, but the address may overlap that of the `replaced` listener, as 0.0.0.0 does 127.0.0.1.
fn listen_beside(setting: &str, address: SocketAddr, replaced: Option<&TcpListener>) -> anyhow::Result<TcpListener> {
    let in_use = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
    match patiently(|| bind(address, replaced), in_use) {
        Err(error) if in_use(&error) => {
            let flag = if setting == METRICS_SETTING { "" } else { "--" };
            bail!("the address {address} is in use; stop the program that has it, or set another with {flag}{setting}")
        }
        result => result.with_context(|| format!("cannot listen on {address} ({setting})")),
    }
}

fn write_pid(lock: &File) -> io::Result<()> {
    lock.set_len(0)?;
    lock.write_all_at(format!("{}\n", std::process::id()).as_bytes(), 0)
}

/// `SO_REUSEPORT` is on only for a moment, since it would let a second gateway share the port in silence.
fn bind(address: SocketAddr, replaced: Option<&TcpListener>) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit these. A sandbox may lack the second, which is only a saving.
    socket.set_tcp_nodelay(true)?;
    _ = socket.set_tcp_notsent_lowat(UNSENT_BYTES);
    let replaced = replaced.filter(|old| old.local_addr().is_ok_and(|old| old.port() == address.port()));
    let share = |is_on| {
        replaced.map_or(Ok(()), |old| SockRef::from(old).set_reuse_port(is_on).and(socket.set_reuse_port(is_on)))
    };
    // The kernel cuts the backlog down to net.core.somaxconn.
    let listening = share(true).and_then(|()| socket.bind(&address.into())).and_then(|()| socket.listen(i32::MAX));
    share(false).and(listening)?;
    Ok(socket.into())
}

fn patiently<T, E>(mut attempt: impl FnMut() -> Result<T, E>, is_busy: impl Fn(&E) -> bool) -> Result<T, E> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Err(error) if is_busy(&error) && Instant::now() < deadline => std::thread::sleep(RETRY_INTERVAL),
            result => return result,
        }
    }
}
