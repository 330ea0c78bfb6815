//! Free space on the store's disk.
//!
//! Two things keep the store going as the disk fills. The *reserve* is free space that sends may not use, so that it is
//! there for flushes, merges and expiry. *Ballast* is a file of no content, which is given up if another program takes
//! the reserve too. The journal has a ballast of its own, so that no write can use up the room that expiry needs.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Mutex;

use nix::fcntl::posix_fallocate;
use nix::sys::statvfs::{Statvfs, fstatvfs};
use nix::unistd::Uid;
use ringgate_store::Error;

use super::table::LARGE_TABLE_BYTES;

const EXPIRY_BALLAST_FILE: &str = "ballast";
const JOURNAL_BALLAST_FILE: &str = "journal-ballast";
/// The journal's ballast lasts for some thousands of acks and revocations.
const JOURNAL_BALLAST_BYTES: u64 = 256 << 10;
/// The least that the journal takes from its ballast at a time.
const JOURNAL_SLICE_BYTES: u64 = 32 << 10;
/// The expiry ballast of an empty store, which is room for a manifest and a small table.
const LEAST_EXPIRY_BALLAST_BYTES: u64 = 128 << 10;
/// A ballast that grows leaves this much free.
const SPARED_BYTES: u64 = 1 << 20;
/// The default reserve is this much and a hundredth of the store. It covers flushing both memtables, and a table for
/// each run of the merges that have begun.
const BASE_RESERVE_BYTES: u64 = 256 << 20;

pub struct Disk {
    folder: File,
    for_expiry: Ballast,
    for_journal: Ballast,
    /// It is locked while work uses the room of the expiry ballast, which must not grow back meanwhile.
    ballast_in_use: Mutex<()>,
    /// The setting `store.min_free`.
    min_free: Option<u64>,
}

/// The file is `None` if the disk had no room to create it.
struct Ballast(Option<File>);

/// The free space on a disk, and how much of it a store keeps from sends.
#[derive(Clone, Copy)]
pub struct FreeSpace {
    /// The disk's size without what only root may use, as `df` counts it for its percentage.
    pub disk_bytes: u64,
    pub free_bytes: u64,
    pub reserve_bytes: u64,
}

impl FreeSpace {
    /// Measures the disk of `folder`, for a store of `store_bytes`.
    pub fn of(folder: &File, store_bytes: u64, min_free: Option<u64>) -> io::Result<Self> {
        let disk = fstatvfs(folder)?;
        // Half of a small disk is enough, since no flush or merge needs more than the store has.
        let by_default = (BASE_RESERVE_BYTES + store_bytes / 100).min(bytes(&disk, disk.blocks()) / 2);
        // Whatever the setting, sends must not take the room that a ballast has given up for expiry.
        let least = expiry_ballast_bytes(store_bytes, LARGE_TABLE_BYTES) + SPARED_BYTES;
        let reserve_bytes = min_free.unwrap_or(by_default).max(least);
        let (used_bytes, free_bytes) =
            (bytes(&disk, disk.blocks().saturating_sub(disk.blocks_free())), bytes(&disk, disk.blocks_available()));
        Ok(Self { disk_bytes: used_bytes + free_bytes, free_bytes, reserve_bytes })
    }

    pub fn is_below_reserve(self) -> bool {
        self.free_bytes < self.reserve_bytes
    }
}

impl Disk {
    pub fn open(folder: &Path, min_free: Option<u64>) -> io::Result<Self> {
        Ok(Self {
            folder: File::open(folder)?,
            for_expiry: Ballast::open(&folder.join(EXPIRY_BALLAST_FILE))?,
            for_journal: Ballast::open(&folder.join(JOURNAL_BALLAST_FILE))?,
            ballast_in_use: Mutex::default(),
            min_free,
        })
    }

    pub fn free_space(&self, store_bytes: u64) -> io::Result<FreeSpace> {
        FreeSpace::of(&self.folder, store_bytes, self.min_free)
    }

    pub fn is_below_reserve(&self, store_bytes: u64) -> io::Result<bool> {
        Ok(self.free_space(store_bytes)?.is_below_reserve())
    }

    /// Whether writing this much is worth trying.
    pub fn has_room(&self, needed_bytes: u64) -> io::Result<bool> {
        Ok(self.usable_bytes()? >= needed_bytes)
    }

    /// Like `has_room`, for work that may use the expiry ballast.
    pub fn could_make_room(&self, needed_bytes: u64) -> io::Result<bool> {
        self.has_room(needed_bytes.saturating_sub(self.for_expiry.bytes()?))
    }

    /// Does work that ends by freeing space. If the disk is full, the work is repeated with the room of the expiry ballast.
    pub fn with_ballast(&self, work: impl Fn() -> Result<(), Error>) -> Result<(), Error> {
        match work() {
            Err(Error::Io(error)) if is_full(&error) => {
                let _in_use = self.ballast_in_use.lock().expect("no holder panics");
                if self.for_expiry.shrink(0)? { work() } else { Err(error.into()) }
            }
            result => result,
        }
    }

    /// Gives up some of the journal's ballast for a frame. Returns false if there was none.
    pub fn release_for_journal(&self, frame_bytes: usize) -> io::Result<bool> {
        self.for_journal.shrink(self.for_journal.bytes()?.saturating_sub(JOURNAL_SLICE_BYTES + frame_bytes as u64))
    }

    /// Brings both ballasts to about their sizes for a store of `store_bytes`, as far as there is room.
    pub fn fit_ballast(&self, store_bytes: u64, largest_table_bytes: u64) -> io::Result<()> {
        let Ok(_unused) = self.ballast_in_use.try_lock() else {
            return Ok(());
        };
        let spare_bytes = || io::Result::Ok(self.usable_bytes()?.saturating_sub(SPARED_BYTES));
        self.for_expiry.fit(expiry_ballast_bytes(store_bytes, largest_table_bytes), spare_bytes()?)?;
        self.for_journal.fit(JOURNAL_BALLAST_BYTES, spare_bytes()?)
    }

    pub fn ballast_bytes(&self) -> io::Result<u64> {
        Ok(self.for_expiry.bytes()? + self.for_journal.bytes()?)
    }

    /// The free space that this process may write to. A file system keeps some blocks for root alone.
    fn usable_bytes(&self) -> io::Result<u64> {
        let disk = fstatvfs(&self.folder)?;
        Ok(bytes(&disk, if Uid::effective().is_root() { disk.blocks_free() } else { disk.blocks_available() }))
    }
}

impl Ballast {
    fn open(path: &Path) -> io::Result<Self> {
        match File::options().write(true).create(true).truncate(false).open(path) {
            Err(error) if is_full(&error) => Ok(Self(None)),
            opened => Ok(Self(Some(opened?))),
        }
    }

    fn bytes(&self) -> io::Result<u64> {
        self.0.as_ref().map_or(Ok(0), |file| Ok(file.metadata()?.len()))
    }

    /// Brings the size near to `wanted_bytes`, and adds no more than `spare_bytes` for that.
    fn fit(&self, wanted_bytes: u64, spare_bytes: u64) -> io::Result<()> {
        let has_bytes = self.bytes()?;
        if has_bytes > 2 * wanted_bytes {
            self.shrink(wanted_bytes)?;
        } else if let Some(file) = &self.0
            && has_bytes < wanted_bytes - wanted_bytes / 8
            && spare_bytes > 0
        {
            // Ballast only helps, so a file system that cannot give it is no error.
            _ = posix_fallocate(file, 0, wanted_bytes.min(has_bytes + spare_bytes) as i64);
        }
        Ok(())
    }

    /// Returns false if the ballast is no larger than `left_bytes`.
    fn shrink(&self, left_bytes: u64) -> io::Result<bool> {
        match &self.0 {
            // Some file systems hand out freed blocks only after a sync.
            Some(file) if self.bytes()? > left_bytes => {
                file.set_len(left_bytes).and_then(|()| file.sync_all()).map(|()| true)
            }
            _ => Ok(false),
        }
    }
}

pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// The room that expiry needs to begin, in a store of `store_bytes`.
fn expiry_ballast_bytes(store_bytes: u64, largest_table_bytes: u64) -> u64 {
    LEAST_EXPIRY_BALLAST_BYTES + (store_bytes / 8).min(2 * largest_table_bytes)
}

fn bytes(disk: &Statvfs, blocks: u64) -> u64 {
    blocks * disk.fragment_size()
}
