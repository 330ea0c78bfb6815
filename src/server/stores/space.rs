//! The free space on the embedded store's disk, as commands beside the gateway see it.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use indicatif::HumanBytes;
use ringgate_store_embedded::{Embedded, FreeSpace};

use crate::server::finding::Finding;

/// An export gives up when the free space comes this close to the reserve.
const EXPORT_MARGIN_BYTES: u64 = 64 << 20;

/// Writes an export, and fails before a running gateway would have to refuse sends because of it. The export's file may
/// be on the store's disk, and its snapshot keeps the tables that compaction replaces meanwhile.
pub struct SparingReserve<W> {
    file: W,
    folder: File,
    /// The free space that must be left.
    least_free_bytes: u64,
}

impl<W> SparingReserve<W> {
    pub fn new(file: W, data_dir: &Path, min_free: Option<u64>) -> io::Result<Self> {
        let folder = File::open(data_dir)?;
        let FreeSpace { free_bytes, reserve_bytes } = FreeSpace::of(&folder, Embedded::size(data_dir), min_free)?;
        // A disk that is short already can be backed up all the same, to another one.
        let least_free_bytes = match free_bytes.checked_sub(reserve_bytes) {
            Some(spare_bytes) => reserve_bytes + EXPORT_MARGIN_BYTES.min(spare_bytes / 2),
            None => free_bytes.saturating_sub(EXPORT_MARGIN_BYTES).max(free_bytes / 2),
        };
        Ok(Self { file, folder, least_free_bytes })
    }
}

impl<W: Write> Write for SparingReserve<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let free_bytes = FreeSpace::of(&self.folder, 0, None)?.free_bytes;
        if free_bytes < self.least_free_bytes {
            return Err(io::Error::other(format!(
                "the store's disk has only {} free, which the running gateway needs; export to another disk, or free some space",
                HumanBytes(free_bytes)
            )));
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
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
