//! Opening fjall, and typed reads from it.
//!
//! All records share one keyspace. It is flushed as a whole, so whatever a damaged journal loses, what is left is the
//! state after some batch.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use fjall::{AbstractTree, Database, Keyspace, KeyspaceCreateOptions, PersistMode, Readable, Snapshot};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::records::{self, InboxEntry};
use crate::store::Error;

const CACHE_BYTES: u64 = 64 << 20;
const MEMTABLE_BYTES: u64 = 32 << 20;
/// At four fjall does the waiting itself, and does not notice if the flush fails.
const MAX_SEALED: usize = 3;
const FLUSH_CHECK_INTERVAL: Duration = Duration::from_millis(5);
/// fjall's least. Journals are replayed at every start, so fewer mean a quicker one.
const JOURNAL_BYTES: u64 = 64 << 20;

pub struct Engine {
    pub database: Database,
    pub records: Keyspace,
}

/// The store as it was after some synced batch.
pub struct View<'a> {
    snapshot: Snapshot,
    records: &'a Keyspace,
}

impl Engine {
    pub fn open(path: &Path, open_files: usize) -> Result<Self, Error> {
        if !path.try_exists()? {
            Self::create(path, open_files)?;
        }
        forget_cached_journals(path)?;
        Self::open_in_place(path, open_files)
    }

    pub fn view(&self) -> View<'_> {
        View { snapshot: self.database.snapshot(), records: &self.records }
    }

    /// Hands a full memtable over to be flushed. It waits while too many are, which bounds the memory.
    ///
    /// fjall is told never to do this itself. It would ask its worker, so the memtable would grow for as long as a
    /// compaction lasts, and the requests could fill the queue that the worker itself has to write to.
    pub fn seal_if_full(&self) -> Result<(), Error> {
        if self.records.tree.active_memtable().size() < MEMTABLE_BYTES {
            return Ok(());
        }
        while self.records.sealed_memtable_count() >= MAX_SEALED {
            // This fails once a flush has, and then the wait would never end.
            self.database.persist(PersistMode::Buffer)?;
            std::thread::sleep(FLUSH_CHECK_INTERVAL);
        }
        self.records.rotate_memtable()?;
        Ok(())
    }

    /// Made aside and renamed, so that a first start that is cut short leaves nothing half made.
    fn create(path: &Path, open_files: usize) -> Result<(), Error> {
        let draft = path.with_extension("new");
        if draft.try_exists()? {
            fs::remove_dir_all(&draft)?;
        }
        drop(Self::open_in_place(&draft, open_files)?);
        fs::rename(&draft, path)?;
        Ok(File::open(path.join(".."))?.sync_all()?)
    }

    fn open_in_place(path: &Path, open_files: usize) -> Result<Self, Error> {
        let database = Database::builder(path)
            .cache_size(CACHE_BYTES)
            .max_journaling_size(JOURNAL_BYTES)
            .max_cached_files(Some(open_files))
            // With more, fjall's first worker spins on its queue for as long as the others are busy compacting.
            .worker_threads(1)
            .open()?;
        let records = database.keyspace("records", || KeyspaceCreateOptions::default().max_memtable_size(u64::MAX))?;
        Ok(Self { database, records })
    }
}

impl View<'_> {
    pub fn get<R: prost::Message + Default>(&self, key: &[u8]) -> Result<Option<R>, Error> {
        self.snapshot.get(self.records, key)?.map(|value| records::decode(&value)).transpose()
    }

    pub fn range(&self, first: Vec<u8>, last: Vec<u8>) -> fjall::Iter {
        self.snapshot.range(self.records, first..=last)
    }

    pub fn message(&self, entry: &InboxEntry) -> Result<Bytes, Error> {
        let value = self.snapshot.get(self.records, &entry.message_key)?;
        records::decode_message(&value.ok_or_else(|| Error::Damaged("a message is missing".into()))?)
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
