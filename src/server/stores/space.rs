//! The free space on the embedded store's disk, as commands beside the gateway see it.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use crossbeam_channel::{SendTimeoutError, Sender};
use indicatif::HumanBytes;
use ringgate_store::Error;
use ringgate_store_embedded::{Embedded, FreeSpace};

use crate::server::finding::Finding;
use crate::server::os_resources;

/// An export gives up when the free space comes this close to the reserve.
const EXPORT_MARGIN_BYTES: u64 = 64 << 20;
/// How often an export whose file takes nothing looks at the free space.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// Passes an export's bytes to the thread that writes them, for as long as the store's disk has room.
pub struct SparingReserve<'a> {
    chunks: Sender<Vec<u8>>,
    data_dir: &'a Path,
    folder: File,
    /// The free space that must be left.
    least_free_bytes: u64,
}

/// Runs an export, and fails it before a running gateway would have to refuse sends because of it. The export's file may
/// be on the store's disk, and its snapshot keeps the tables that compaction replaces meanwhile. It has a thread of its
/// own, so that it can let go of those also while a write to `file` hangs.
pub fn sparing_reserve<T: Send>(
    data_dir: &Path,
    min_free: Option<u64>,
    file: &mut dyn Write,
    export: impl FnOnce(SparingReserve) -> Result<T, Error> + Send,
) -> Result<T, Error> {
    let folder = File::open(data_dir)?;
    let FreeSpace { free_bytes, reserve_bytes, .. } = FreeSpace::of(&folder, Embedded::size(data_dir), min_free)?;
    // A disk that is short already can be backed up all the same, to another one.
    let least_free_bytes = match free_bytes.checked_sub(reserve_bytes) {
        Some(spare_bytes) => reserve_bytes + EXPORT_MARGIN_BYTES.min(spare_bytes / 2),
        None => free_bytes.saturating_sub(EXPORT_MARGIN_BYTES).max(free_bytes / 2),
    };
    let (chunks, to_write) = crossbeam_channel::bounded(0);
    std::thread::scope(|scope| {
        let exporting = scope.spawn(|| export(SparingReserve { chunks, data_dir, folder, least_free_bytes }));
        to_write.into_iter().try_for_each(|chunk| file.write_all(&chunk))?;
        file.flush()?;
        exporting.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Write for SparingReserve<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut chunk = bytes.to_vec();
        loop {
            let free_bytes = FreeSpace::of(&self.folder, 0, None)?.free_bytes;
            if free_bytes < self.least_free_bytes && os_resources::is_folder_locked(self.data_dir) {
                return Err(io::Error::other(format!(
                    "the store's disk has only {} free, which the running gateway needs; export to another disk, or free some space",
                    HumanBytes(free_bytes)
                )));
            }
            match self.chunks.send_timeout(chunk, LOOK_INTERVAL) {
                Ok(()) => return Ok(bytes.len()),
                Err(SendTimeoutError::Timeout(unsent)) => chunk = unsent,
                Err(SendTimeoutError::Disconnected(_)) => return Err(io::ErrorKind::BrokenPipe.into()),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Checks the free space for `ringgate doctor`. A folder that cannot be read is reported by the check of the disk.
pub fn examine(data_dir: &Path, min_free: Option<u64>) -> Option<Finding> {
    // If the folder does not exist yet, the nearest one above it is measured.
    let folder = File::open(data_dir.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."))).ok()?;
    let store_bytes = Embedded::size(data_dir);
    let space = FreeSpace::of(&folder, store_bytes, min_free).ok()?;
    let found = format!("{}, beside a store of {}", HumanBytes(space.free_bytes), HumanBytes(store_bytes));
    let needed = format!("{} (store.min_free), below which sends are refused", HumanBytes(space.reserve_bytes));
    let fix = "free some space, enlarge the disk, or shorten the retention with `ringgate store set-retention`";
    let is_close = space.free_bytes < space.reserve_bytes.saturating_mul(2).max(store_bytes / 10);
    Some(Finding::new("free space", found, needed).fail_if(space.is_below_reserve(), fix).warn_if(is_close, fix))
}
