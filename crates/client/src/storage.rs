//! Where a client keeps its state across a restart of the app.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// A place for one client's state: its cursor with its mark and epoch, and its unsent messages with their cids.
///
/// A [`PathBuf`] is one. Both functions may block.
pub trait Storage: Send + 'static {
    /// Returns the bytes that were saved last, or `None` if none ever were.
    fn load(&mut self) -> io::Result<Option<Vec<u8>>>;

    /// Replaces the saved bytes, wholly or not at all, and returns once they would survive a crash.
    fn save(&mut self, state: &[u8]) -> io::Result<()>;
}

/// A file that only its owner can read. It is replaced by way of another, with `.new` after its name.
impl Storage for PathBuf {
    fn load(&mut self) -> io::Result<Option<Vec<u8>>> {
        match fs::read(&self) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|error| at(self, &error)),
        }
    }

    fn save(&mut self, state: &[u8]) -> io::Result<()> {
        replace(self, state).map_err(|error| at(self, &error))
    }
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (path, mut options) = (std::path::absolute(path)?, File::options());
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let new = path.with_added_extension("new");
    let mut file = options.write(true).create(true).truncate(true).open(&new)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(new, &path)?;
    match path.parent() {
        Some(folder) if cfg!(unix) => File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}

fn at(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
