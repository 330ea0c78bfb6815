//! Keys and values on disk: a journal and memtables of our own, over the sorted tables of `lsm-tree`.
//!
//! A commit is one append, one sync and a hash lookup for each key. All that takes sorting is done later, on other
//! threads and in bulk, where a head that has moved a hundred times is written once.
//!
//! Invariants:
//! - A snapshot sees a batch whole or not at all, and only once it is synced.
//! - Whatever a damaged journal loses, what is left is the state after some batch.

mod batch;
mod journal;
mod layers;
mod memtable;
mod snapshot;
mod tables;

#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use ringgate_store::Error;

#[cfg(test)]
pub use batch::Pair;
pub use batch::{Batch, Key};
use journal::Journal;
pub use layers::FLUSHED;
use layers::Layers;
use memtable::Memtable;
pub use memtable::Order;
pub use snapshot::{Snapshot, Unflushed};
pub use tables::Expiry;
use tables::Tables;

const JOURNAL_FOLDER: &str = "journal";
const TABLES_FOLDER: &str = "tables";
/// A memtable is sealed once it is this full. There are two at most, and a start replays as much.
const MEMTABLE_BYTES: usize = 64 << 20;

/// Where a store is, and how to open it.
pub struct EngineConfig {
    pub path: PathBuf,
    /// How many table files it may keep open.
    pub open_files: usize,
    pub expiry: Expiry,
}

pub struct Engine {
    /// It stays locked throughout a write, so that a memtable is sealed only between two writes.
    journal: Mutex<Journal>,
    layers: Arc<Layers>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    Synced,
    /// A crash may lose the batch until the next flush.
    Unsynced,
}

impl EngineConfig {
    pub fn open(&self) -> Result<Engine, Error> {
        if !self.path.try_exists()? {
            self.create()?;
        }
        for folder in [JOURNAL_FOLDER, TABLES_FOLDER].map(|name| self.path.join(name)) {
            if !folder.try_exists()? {
                return Err(Error::Damaged(format!("{} is missing", folder.display())));
            }
        }
        tables::check_manifest(&self.path.join(TABLES_FOLDER))?;
        let (tables, journal_folder) = (Arc::new(self.tables_in(&self.path)?), self.path.join(JOURNAL_FOLDER));
        let flushed = tables.pin().get(FLUSHED)?.map_or(Ok([0; 8]), |number| (*number).try_into());
        let flushed = flushed.map_err(|_| Error::Damaged("the tables do not say where the journal begins".into()))?;
        let active = new_memtable();
        let journal = Journal::open(journal_folder.clone(), u64::from_be_bytes(flushed), |batch| active.append(batch))?;
        let layers = Arc::new(Layers::new(tables, journal_folder, active));
        let mut engine = Engine { journal: Mutex::new(journal), layers, threads: Vec::new() };
        engine.spawn("flusher", Layers::keep_flushing)?;
        engine.spawn("compactor", Layers::keep_compacting)?;
        Ok(engine)
    }

    /// Creates the store under another name and renames it, so that an interrupted first start leaves no half store.
    fn create(&self) -> Result<(), Error> {
        let draft = self.path.with_extension("new");
        if draft.try_exists()? {
            fs::remove_dir_all(&draft)?;
        }
        fs::create_dir_all(draft.join(JOURNAL_FOLDER))?;
        self.tables_in(&draft)?;
        File::open(&draft)?.sync_all()?;
        fs::rename(&draft, &self.path)?;
        Ok(File::open(self.path.join(".."))?.sync_all()?)
    }

    fn tables_in(&self, path: &Path) -> Result<Tables, Error> {
        Tables::open(path.join(TABLES_FOLDER), self.open_files, self.expiry.clone())
    }
}

impl Engine {
    pub fn snapshot(&self) -> Snapshot {
        self.layers.snapshot()
    }

    /// Writes a batch atomically. The call waits while the flusher is a whole memtable behind.
    pub fn write(&self, batch: &Batch, durability: Durability) -> Result<(), Error> {
        let mut journal = self.journal();
        if self.layers.active()?.len() >= MEMTABLE_BYTES {
            self.layers.seal(journal.rotate(), new_memtable())?;
        }
        let active = self.layers.active()?;
        let written = journal.append(batch.bytes());
        let written = if durability == Durability::Synced { written.and_then(|()| journal.sync()) } else { written };
        written.inspect_err(|error| self.layers.fail(error))?;
        active.append(batch.bytes());
        Ok(())
    }

    /// Puts all that has been written into the tables.
    pub fn flush(&self) -> Result<(), Error> {
        self.layers.await_flush()?;
        let mut journal = self.journal();
        if self.layers.active()?.len() > 0 {
            self.layers.seal(journal.rotate(), new_memtable())?;
        }
        drop(journal);
        self.layers.await_flush()
    }

    /// Flushes an overfull memtable. A reopening may have replayed two memtables into one, and if flushes still fail it
    /// must fail too, or memory would grow without bound.
    pub fn flush_if_full(&self) -> Result<(), Error> {
        if self.layers.active()?.len() >= MEMTABLE_BYTES { self.flush() } else { Ok(()) }
    }

    /// Rewrites every table, on the caller's thread. Reads and commits go on meanwhile.
    pub fn compact(&self) -> Result<(), Error> {
        self.flush()?;
        self.layers.tables.compact_all().inspect_err(|error| self.layers.fail(error))
    }

    /// Makes running flushes and compactions fail, and all later writes.
    pub fn close(&self) {
        self.layers.fail(Error::Closed);
    }

    /// Returns how many memtables have been flushed since the engine was opened.
    pub fn flushes(&self) -> u64 {
        self.layers.flushes()
    }

    pub fn disk_bytes(&self) -> u64 {
        self.layers.tables.disk_bytes()
    }

    fn spawn(&mut self, name: &'static str, run: fn(&Layers) -> Result<(), Error>) -> Result<(), Error> {
        let layers = self.layers.clone();
        let run = move || run(&layers).unwrap_or_else(|error| layers.fail(format!("the {name} has failed: {error}")));
        self.threads.push(thread::Builder::new().name(name.into()).spawn(run)?);
        Ok(())
    }

    fn journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock().expect("no holder panics")
    }
}

impl Drop for Engine {
    /// The folder may be opened again at once, so nothing must still be writing to it.
    fn drop(&mut self) {
        self.close();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

/// Makes a memtable with spare capacity for the batch that takes it over its limit.
fn new_memtable() -> Memtable {
    Memtable::with_capacity(MEMTABLE_BYTES + MEMTABLE_BYTES / 4)
}
