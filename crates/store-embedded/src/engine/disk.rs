//! Free space on the store's disk.
//!
//! Two things keep the store going as the disk fills. The *reserve* is free space that sends may not use, so that it is
//! there for flushes, merges and expiry. The *ballast* is a file of no content, which is given up if another program
//! takes the reserve too.

use std::fs::File;
use std::io;
use std::path::Path;

use nix::fcntl::posix_fallocate;
use nix::sys::statvfs::{Statvfs, fstatvfs};
use ringgate_store::Error;

const BALLAST_FILE: &str = "ballast";
/// The part of the ballast that is kept for the journal. It lasts for some thousands of acks and revocations.
const JOURNAL_BALLAST_BYTES: u64 = 256 << 10;
/// The least that the journal takes from the ballast at a time.
const JOURNAL_SLICE_BYTES: u64 = 32 << 10;
/// The default reserve is this much and a hundredth of the store. It covers flushing both memtables, and a table for
/// each run of the merges that have begun.
const BASE_RESERVE_BYTES: u64 = 256 << 20;

pub struct Disk {
    folder: File,
    ballast: Option<File>,
    /// The setting `store.min_free`.
    min_free: Option<u64>,
}

/// The free space on a disk, and how much of it a store keeps from sends.
#[derive(Clone, Copy)]
pub struct FreeSpace {
    pub free_bytes: u64,
    pub reserve_bytes: u64,
}

impl FreeSpace {
    /// Measures the disk of `folder`, for a store of `store_bytes`.
    pub fn of(folder: &File, store_bytes: u64, min_free: Option<u64>) -> io::Result<Self> {
        let disk = fstatvfs(folder)?;
        // Half of a small disk is enough, since no flush or merge needs more than the store has.
        let by_default = (BASE_RESERVE_BYTES + store_bytes / 100).min(bytes(&disk, disk.blocks()) / 2);
        Ok(Self { free_bytes: bytes(&disk, disk.blocks_available()), reserve_bytes: min_free.unwrap_or(by_default) })
    }

    pub fn is_below_reserve(self) -> bool {
        self.free_bytes < self.reserve_bytes
    }
}

impl Disk {
    pub fn open(folder: &Path, min_free: Option<u64>) -> io::Result<Self> {
        let ballast = match File::options().write(true).create(true).truncate(false).open(folder.join(BALLAST_FILE)) {
            Err(error) if is_full(&error) => None,
            opened => Some(opened?),
        };
        Ok(Self { folder: File::open(folder)?, ballast, min_free })
    }

    pub fn free_space(&self, store_bytes: u64) -> io::Result<FreeSpace> {
        FreeSpace::of(&self.folder, store_bytes, self.min_free)
    }

    pub fn is_below_reserve(&self, store_bytes: u64) -> io::Result<bool> {
        Ok(self.free_space(store_bytes)?.is_below_reserve())
    }

    /// Whether writing this much is worth trying. The blocks that are kept for root count, since that may be this user.
    pub fn has_room(&self, needed_bytes: u64) -> io::Result<bool> {
        let disk = fstatvfs(&self.folder)?;
        Ok(bytes(&disk, disk.blocks_free()) >= needed_bytes)
    }

    /// Like `has_room`, for work that may use the ballast.
    pub fn could_make_room(&self, needed_bytes: u64) -> io::Result<bool> {
        self.has_room(needed_bytes.saturating_sub(self.ballast_bytes()?.saturating_sub(JOURNAL_BALLAST_BYTES)))
    }

    /// Does work that ends by freeing space. If the disk is full, the work is repeated with the room of the ballast.
    pub fn with_ballast(&self, work: impl Fn() -> Result<(), Error>) -> Result<(), Error> {
        match work() {
            Err(Error::Io(error)) if is_full(&error) && self.shrink_ballast(JOURNAL_BALLAST_BYTES)? => work(),
            result => result,
        }
    }

    /// Gives up some ballast for a frame of the journal. Returns false if there was none.
    pub fn release_for_journal(&self, frame_bytes: usize) -> io::Result<bool> {
        self.shrink_ballast(self.ballast_bytes()?.saturating_sub(JOURNAL_SLICE_BYTES + frame_bytes as u64))
    }

    /// Brings the ballast to about the size that expiry needs in a store of `store_bytes`, if there is room for that.
    pub fn fit_ballast(&self, store_bytes: u64, largest_table_bytes: u64) -> io::Result<()> {
        let wanted = JOURNAL_BALLAST_BYTES + (store_bytes / 8).min(2 * largest_table_bytes);
        let (has, free_bytes) = (self.ballast_bytes()?, self.free_space(store_bytes)?.free_bytes);
        match &self.ballast {
            _ if has > 2 * wanted => _ = self.shrink_ballast(wanted)?,
            // The ballast only helps, so a file system that cannot give it is no error.
            Some(ballast) if has < wanted - wanted / 8 && free_bytes > 2 * wanted => {
                _ = posix_fallocate(ballast, 0, wanted as i64);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn ballast_bytes(&self) -> io::Result<u64> {
        self.ballast.as_ref().map_or(Ok(0), |ballast| Ok(ballast.metadata()?.len()))
    }

    /// Returns false if the ballast is no larger than `left_bytes`.
    fn shrink_ballast(&self, left_bytes: u64) -> io::Result<bool> {
        match &self.ballast {
            // Some file systems hand out freed blocks only after a sync.
            Some(ballast) if self.ballast_bytes()? > left_bytes => {
                ballast.set_len(left_bytes).and_then(|()| ballast.sync_all()).map(|()| true)
            }
            _ => Ok(false),
        }
    }
}

pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

fn bytes(disk: &Statvfs, blocks: u64) -> u64 {
    blocks * disk.fragment_size()
}
