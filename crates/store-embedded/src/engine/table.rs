//! A table: one file of sorted keys and values, which never changes. The file's format, index and Bloom filter are
//! those of `lsm-tree`.

use std::fs::{self, File};
use std::io;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use lsm_tree::table::Writer;
use lsm_tree::{Cache, Checksum, CompressionType, DescriptorTable, InternalValue, SeqNo, Slice};
use ringgate_store::Error;

use super::expiry::{Expiry, Sampler, Summary};

const CACHE_BYTES: u64 = 64 << 20;
/// The size of a table that a flush or a small merge writes.
pub const SMALL_TABLE_BYTES: u64 = 8 << 20;
pub const LARGE_TABLE_BYTES: u64 = 64 << 20;
/// A table also ends when its records are this many times its intended size. Its index and filter are built in memory,
/// and they grow with the records, however well those compress.
const MOST_COMPRESSION: u64 = 4;
/// The writer asks for its file's size once in this many bytes of records.
const MEASURE_BYTES: u64 = 256 << 10;

/// The folder of a store's tables, and what its tables share.
pub struct TableFolder {
    path: PathBuf,
    cache: Arc<Cache>,
    /// Limits the open files. Without it each table keeps its file open, and stays readable if that is deleted.
    descriptors: Option<Arc<DescriptorTable>>,
    next_id: AtomicU64,
}

pub struct Table {
    pub file: lsm_tree::Table,
    /// The size of the file.
    pub bytes: u64,
    /// It is `None` for a table of format 1, until the compactor has read that.
    pub summary: Option<Summary>,
}

/// What the manifest has to know of a table to open it.
pub struct TableEntry {
    pub id: u64,
    pub checksum: u128,
    /// It is added to the sequence number of each record.
    pub seqno: SeqNo,
    pub summary: Option<Summary>,
}

/// A table that is being written. Unless it is finished, its file is deleted.
pub struct TableWriter {
    writer: Writer,
    draft: Draft,
    sampler: Sampler,
    target_bytes: u64,
    file_bytes: u64,
    measure_at: u64,
    sync_at: u64,
}

struct Draft(Option<PathBuf>);

impl TableFolder {
    /// With `open_files`, no more files than that are kept open.
    pub fn new(path: PathBuf, open_files: Option<usize>, next_id: u64) -> Self {
        let descriptors = open_files.map(|most| Arc::new(DescriptorTable::new(most)));
        Self { path, cache: Arc::new(Cache::with_capacity_bytes(CACHE_BYTES)), descriptors, next_id: next_id.into() }
    }

    pub fn open(&self, TableEntry { id, checksum, seqno, summary }: TableEntry) -> Result<Table, Error> {
        let (path, checksum) = (self.path.join(id.to_string()), Checksum::from_raw(checksum));
        // Neither the filter nor the index is pinned in memory. They pass through the cache, which has a bound.
        let (cache, descriptors) = (self.cache.clone(), self.descriptors.clone());
        let opened = lsm_tree::Table::recover(path.clone(), checksum, seqno, 0, cache, descriptors, false, false)
            .and_then(|file| Ok(Table { file, bytes: fs::metadata(&path)?.len(), summary }));
        opened.map_err(|error| match error {
            lsm_tree::Error::Io(error) if error.kind() == io::ErrorKind::NotFound => {
                Error::Damaged(format!("{} is missing", path.display()))
            }
            other => store_error(naming(&path, other)),
        })
    }

    pub fn begin(&self, target_bytes: u64, expiry: &Expiry) -> Result<TableWriter, Error> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let path = self.path.join(id.to_string());
        let writer = Writer::new(path.clone(), id, 0).map_err(store_error)?;
        Ok(TableWriter {
            writer: (writer.use_partitioned_index().use_partitioned_filter())
                .use_data_block_compression(CompressionType::Lz4),
            draft: Draft(Some(path)),
            sampler: expiry.sampler(),
            target_bytes,
            file_bytes: 0,
            measure_at: MEASURE_BYTES,
            sync_at: 2 * SMALL_TABLE_BYTES,
        })
    }

    /// Deletes the tables that are not `is_listed`, which a crash has left behind.
    pub fn delete_others(&self, is_listed: impl Fn(u64) -> bool) -> Result<(), Error> {
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if entry.file_name().to_str().and_then(|name| name.parse().ok()).is_some_and(|id| !is_listed(id)) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

impl Table {
    pub fn id(&self) -> u64 {
        self.file.id()
    }

    pub fn first_key(&self) -> &[u8] {
        self.file.metadata.key_range.min()
    }

    pub fn last_key(&self) -> &[u8] {
        self.file.metadata.key_range.max()
    }

    /// The size of the records before compression. Without a summary, the file's size has to stand for it.
    pub fn raw_bytes(&self) -> u64 {
        self.summary.as_ref().map_or(self.bytes, |summary| summary.raw_bytes)
    }

    pub fn entry(&self) -> TableEntry {
        let (checksum, seqno) = (self.file.checksum().into_u128(), self.file.global_seqno());
        TableEntry { id: self.id(), checksum, seqno, summary: self.summary.clone() }
    }

    /// Reads all records in order, past the cache.
    pub fn scan(&self) -> Box<dyn Iterator<Item = lsm_tree::Result<InternalValue>>> {
        let path = self.file.path.clone();
        match self.file.scan() {
            Ok(records) => Box::new(records.map(move |record| record.map_err(|error| naming(&path, error)))),
            Err(error) => Box::new(std::iter::once(Err(naming(&path, error)))),
        }
    }

    /// Reads the records of `keys` in order.
    pub fn range(
        &self,
        keys: impl RangeBounds<Slice> + Send,
    ) -> impl DoubleEndedIterator<Item = lsm_tree::Result<InternalValue>> {
        self.file.range(keys).map(|record| record.map_err(|error| naming(&self.file.path, error)))
    }

    /// Looks up the record of `key`, whose hash for the Bloom filter is `hash`.
    pub fn get(&self, key: &[u8], hash: u64) -> Result<Option<InternalValue>, Error> {
        self.file.get(key, SeqNo::MAX, hash).map_err(|error| store_error(naming(&self.file.path, error)))
    }

    /// Has the file deleted when the table is dropped.
    pub fn mark_deleted(&self) {
        self.file.is_deleted.store(true, Ordering::Release);
    }
}

impl TableWriter {
    /// Adds a record that was read from another table.
    pub fn copy(&mut self, mut record: InternalValue) -> Result<(), Error> {
        // The key is a slice of its whole block. The index keeps keys until the table ends, and would keep those blocks.
        record.key.user_key = Slice::new(&record.key.user_key);
        self.write(record)
    }

    /// Adds a record whose key is above all before it.
    pub fn write(&mut self, record: InternalValue) -> Result<(), Error> {
        self.sampler.add(&record.key.user_key, &record.value);
        self.writer.write(record).map_err(store_error)?;
        if self.sampler.raw_bytes() >= self.measure_at
            && let Some(path) = &self.draft.0
        {
            self.measure_at = self.sampler.raw_bytes() + MEASURE_BYTES;
            self.file_bytes = fs::metadata(path)?.len();
            // A large table is synced in pieces, because a sync of the journal may have to wait for one of these.
            if self.file_bytes >= self.sync_at {
                self.sync_at = self.file_bytes + SMALL_TABLE_BYTES;
                File::open(path)?.sync_data()?;
            }
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.file_bytes >= self.target_bytes || self.sampler.raw_bytes() / MOST_COMPRESSION >= self.target_bytes
    }

    /// Syncs the table and opens it. Returns `None` if it has no records.
    pub fn finish(self, folder: &TableFolder) -> Result<Option<Table>, Error> {
        let Self { writer, mut draft, sampler, .. } = self;
        let Some((id, checksum)) = writer.finish().map_err(store_error)? else {
            return Ok(None);
        };
        let summary = Some(sampler.finish(id));
        let table = folder.open(TableEntry { id, checksum: checksum.into_u128(), seqno: 0, summary })?;
        draft.0 = None;
        Ok(Some(table))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // A file that cannot be deleted now is deleted by the next opening.
        if let Some(path) = &self.0 {
            _ = fs::remove_file(path);
        }
    }
}

/// Converts an error of `lsm-tree` into the store's.
pub fn store_error(error: lsm_tree::Error) -> Error {
    match error {
        lsm_tree::Error::Io(error) if error.kind() == io::ErrorKind::InvalidData => Error::Damaged(error.to_string()),
        lsm_tree::Error::Io(error) => Error::Io(error),
        other => Error::Damaged(format!("{other:?}")),
    }
}

/// Adds a table's path to an error in reading it. The result stays an error of `lsm-tree`, whose merger passes it on.
#[cold]
fn naming(path: &Path, error: lsm_tree::Error) -> lsm_tree::Error {
    let (kind, cause) = match error {
        lsm_tree::Error::Io(error) => (error.kind(), error.to_string()),
        other => (io::ErrorKind::InvalidData, format!("{other:?}")),
    };
    io::Error::new(kind, format!("cannot read the table {}: {cause}", path.display())).into()
}
