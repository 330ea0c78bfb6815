//! Opening fjall, and writing to it.
//!
//! All records share one keyspace. It is flushed as a whole, so whatever a damaged journal loses, what is left is the
//! state after some batch.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fjall::{AbstractTree, Database, Keyspace, KeyspaceCreateOptions, PersistMode};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::keys;
use super::records::Meta;
use super::view::View;
use crate::ledger::Epoch;
use crate::store::{Error, Retention};

const CACHE_BYTES: u64 = 64 << 20;
const MEMTABLE_BYTES: u64 = 32 << 20;
/// At four fjall does the waiting itself, and does not notice if the flush fails.
const MAX_SEALED: usize = 3;
const FLUSH_CHECK_INTERVAL: Duration = Duration::from_millis(5);
/// fjall's least. Journals are replayed at every start, so fewer mean a quicker one.
const JOURNAL_BYTES: u64 = 64 << 20;

/// Where a store is, and how to open it.
pub struct Place {
    pub path: PathBuf,
    /// How many table files it may keep open.
    pub open_files: usize,
    pub retention: Retention,
}

pub struct Engine {
    pub database: Database,
    pub records: Keyspace,
    retention: Retention,
}

impl Place {
    pub fn open(&self) -> Result<Engine, Error> {
        if !self.path.try_exists()? {
            self.create()?;
        }
        forget_cached_journals(&self.path)?;
        self.open_at(&self.path)
    }

    /// Made aside and renamed, so that a first start that is cut short leaves nothing half made.
    fn create(&self) -> Result<(), Error> {
        let draft = self.path.with_extension("new");
        if draft.try_exists()? {
            fs::remove_dir_all(&draft)?;
        }
        drop(self.open_at(&draft)?);
        fs::rename(&draft, &self.path)?;
        Ok(File::open(self.path.join(".."))?.sync_all()?)
    }

    fn open_at(&self, path: &Path) -> Result<Engine, Error> {
        let retention = self.retention;
        let database = Database::builder(path)
            .cache_size(CACHE_BYTES)
            .max_journaling_size(JOURNAL_BYTES)
            .max_cached_files(Some(self.open_files))
            // With more, fjall's first worker spins on its queue for as long as the others are busy compacting.
            .worker_threads(1)
            .with_compaction_filter_factories(Arc::new(move |_| Some(Arc::new(retention))))
            .open()?;
        let records = database.keyspace("records", || KeyspaceCreateOptions::default().max_memtable_size(u64::MAX))?;
        Ok(Engine { database, records, retention })
    }
}

impl Engine {
    pub fn view(&self, epoch: Epoch) -> View<'static> {
        let (snapshot, records) = (self.database.snapshot(), self.records.clone());
        View { snapshot, records, epoch, cutoff_ms: self.retention.cutoff_ms(), recent: None }
    }

    pub fn meta(&self) -> Result<Meta, Error> {
        Ok(self.view(Epoch(0)).get(keys::META)?.unwrap_or_default())
    }

    /// Whether it holds nothing but its own [`Meta`].
    pub fn is_blank(&self) -> Result<bool, Error> {
        Ok(self.records.range(..keys::META).next().map(fjall::Guard::key).transpose()?.is_none())
    }

    /// All or nothing. fjall persists its journal before it lets any read see the batch.
    pub fn write(&self, records: Vec<(Vec<u8>, Option<Vec<u8>>)>, persist: PersistMode) -> Result<(), Error> {
        self.seal_if_full()?;
        let mut batch = self.database.batch().durability(Some(persist));
        for (key, value) in records {
            match value {
                Some(value) => batch.insert(&self.records, key, value),
                None => batch.remove(&self.records, key),
            }
        }
        Ok(batch.commit()?)
    }

    /// Rewrites every table, on the caller's thread. Reads and commits go on meanwhile.
    pub fn compact(&self) -> Result<(), Error> {
        self.flush()?;
        self.records.major_compact()?;
        // fjall deletes the files that a compaction has replaced only when it next seals a memtable.
        self.flush()
    }

    fn flush(&self) -> Result<(), Error> {
        // An empty memtable would not be sealed.
        self.records.remove(keys::UNUSED)?;
        self.await_flushes(MAX_SEALED - 2)?;
        self.records.rotate_memtable()?;
        self.await_flushes(0)
    }

    /// Hands a full memtable over to be flushed. It waits while too many are, which bounds the memory.
    ///
    /// fjall is told never to do this itself. It would ask its worker, so the memtable would grow for as long as a
    /// compaction lasts, and the requests could fill the queue that the worker itself has to write to.
    fn seal_if_full(&self) -> Result<(), Error> {
        if self.records.tree.active_memtable().size() < MEMTABLE_BYTES {
            return Ok(());
        }
        self.await_flushes(MAX_SEALED - 1)?;
        self.records.rotate_memtable()?;
        Ok(())
    }

    fn await_flushes(&self, most_sealed: usize) -> Result<(), Error> {
        while self.records.sealed_memtable_count() > most_sealed {
            // This fails once a flush has, and then the wait would never end.
            self.database.persist(PersistMode::Buffer)?;
            std::thread::sleep(FLUSH_CHECK_INTERVAL);
        }
        Ok(())
    }
}

/// After a failed sync, Linux keeps the pages that never reached the disk and calls them clean. Dropping them makes
/// recovery read what is really there, so that no later batch is written behind a hole.
fn forget_cached_journals(path: &Path) -> io::Result<()> {
    for entry in fs::read_dir(path)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "jnl") {
            posix_fadvise(File::open(path)?, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        }
    }
    Ok(())
}

impl From<fjall::Error> for Error {
    fn from(error: fjall::Error) -> Self {
        match error {
            fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => Self::Io(error),
            fjall::Error::Poisoned => Self::Io(io::Error::other("an earlier write to the store's files failed")),
            fjall::Error::Locked => Self::Io(io::Error::other("another process has the store open")),
            other => Self::Damaged(format!("{other:?}")),
        }
    }
}
