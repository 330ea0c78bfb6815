//! The sorted files that hold all but the newest batches: an `lsm-tree`, which is given whole tables.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, io};

use lsm_tree::compaction::Leveled;
use lsm_tree::compaction::filter::{CompactionFilter, Context, Factory, ItemAccessor, Verdict};
use lsm_tree::config::{CompressionPolicy, PinningPolicy};
use lsm_tree::{AbstractTree, AnyTree, Cache, CompressionType, Config, DescriptorTable, Guard, KvPair, SeqNo};
use lsm_tree::{SequenceNumberCounter, Slice};
use ringgate_core::ledger::Horizon;
use ringgate_store::Error;
use xxhash_rust::xxh3::xxh3_128;

use super::memtable::Version;

const CACHE_BYTES: u64 = 64 << 20;
const TABLE_BYTES: u64 = 32 << 20;
/// Fresh tables are merged when there are this many, into a level of as many whole ones.
const FRESH_TABLES: u8 = 8;
/// How many times larger each level is than the one before. A key is rewritten about that often on its way into a
/// level, so the ratios are only as high as a terabyte in seven levels needs.
const LEVEL_RATIOS: [f32; 5] = [4.0, 4.0, 5.0, 6.0, 8.0];

pub struct Tables {
    tree: AnyTree,
    folder: PathBuf,
    /// The sequence number at which a read sees every table that is completely written.
    visible: SequenceNumberCounter,
    /// How many snapshots read at each sequence number.
    pinned: Mutex<BTreeMap<SeqNo, usize>>,
    is_closing: Arc<AtomicBool>,
}

/// The rule by which compactions drop expired records. Such a record is written once, so no older value lies beneath it
/// and it needs no tombstone.
#[derive(Clone)]
pub struct Expiry {
    /// The horizon of the last commit, shared by all clones.
    horizon: Arc<Mutex<Horizon>>,
    /// Tells from a key, its value and the horizon whether the record has expired.
    has_expired: fn(&[u8], &[u8], Horizon) -> bool,
}

/// A snapshot of the tables. Their files are not deleted while it lives.
pub struct Pinned {
    tables: Arc<Tables>,
    seqno: SeqNo,
}

#[derive(Clone)]
struct Filter {
    expiry: Expiry,
    horizon: Horizon,
    is_closing: Arc<AtomicBool>,
}

impl Expiry {
    /// Nothing expires until a horizon is set.
    pub fn new(has_expired: fn(&[u8], &[u8], Horizon) -> bool) -> Self {
        Self { horizon: Arc::default(), has_expired }
    }

    pub fn horizon(&self) -> Horizon {
        *self.horizon.lock().expect("no holder panics")
    }

    pub fn set_horizon(&self, horizon: Horizon) {
        *self.horizon.lock().expect("no holder panics") = horizon;
    }
}

impl Tables {
    pub fn open(folder: PathBuf, open_files: usize, expiry: Expiry) -> Result<Self, Error> {
        let (next, visible, is_closing) = <(SequenceNumberCounter, SequenceNumberCounter, Arc<AtomicBool>)>::default();
        let tree = Config::new(&folder, next.clone(), visible.clone())
            .use_cache(Arc::new(Cache::with_capacity_bytes(CACHE_BYTES)))
            .use_descriptor_table(Some(Arc::new(DescriptorTable::new(open_files))))
            // All levels are compressed alike, or their sizes would not say what a merge costs.
            .data_block_compression_policy(CompressionPolicy::all(CompressionType::Lz4))
            .filter_block_pinning_policy(PinningPolicy::new([true, true, false]))
            .with_compaction_filter_factory(Some(Arc::new(Filter {
                expiry,
                horizon: Horizon::default(),
                is_closing: is_closing.clone(),
            })))
            .open()
            .map_err(store_error)?;
        let above = tree.get_highest_persisted_seqno().map_or(1, |highest| highest + 1);
        next.set(above);
        visible.set(above);
        Ok(Self { tree, folder, visible, pinned: Mutex::default(), is_closing })
    }

    pub fn pin(self: &Arc<Self>) -> Pinned {
        let mut pinned = self.pinned();
        let seqno = self.visible.get();
        *pinned.entry(seqno).or_default() += 1;
        Pinned { tables: self.clone(), seqno }
    }

    /// Adds the keys as new tables, atomically, and syncs them.
    pub fn add(&self, sorted: impl Iterator<Item = Version>) -> Result<(), Error> {
        let mut table = self.tree.ingestion().map_err(store_error)?;
        for (key, value) in sorted {
            match value {
                Some(value) => table.write(key, value).map_err(store_error)?,
                None => table.write_tombstone(key).map_err(store_error)?,
            }
        }
        table.finish().map_err(store_error)
    }

    /// Runs one compaction. Returns false if none was needed.
    pub fn compact_some(&self) -> Result<bool, Error> {
        let levels = Leveled::default().with_l0_threshold(FRESH_TABLES).with_level_ratio_policy(LEVEL_RATIOS.into());
        self.change(|oldest| self.tree.compact(Arc::new(levels.with_table_target_size(TABLE_BYTES)), oldest))
    }

    pub fn compact_all(&self) -> Result<(), Error> {
        self.change(|oldest| self.tree.major_compact(TABLE_BYTES, oldest)).map(drop)
    }

    /// Deletes the files that have been replaced, and that no snapshot reads.
    pub fn free_replaced(&self) -> Result<(), Error> {
        let oldest = self.oldest_read();
        self.tree.get_version_history_lock().maintenance(&self.folder, oldest).map_err(store_error)
    }

    /// How many overlapping tables wait for their first compaction. A read may have to look in each.
    pub fn fresh_runs(&self) -> usize {
        self.tree.l0_run_count()
    }

    pub fn disk_bytes(&self) -> u64 {
        self.tree.disk_space()
    }

    /// Makes a running compaction fail, and all later ones.
    pub fn close(&self) {
        self.is_closing.store(true, Relaxed);
    }

    fn change(&self, compact: impl FnOnce(SeqNo) -> lsm_tree::Result<()>) -> Result<bool, Error> {
        // The old version is kept to the end, so that its files are not deleted under the lock that every read takes.
        let before = self.tree.current_version();
        compact(self.oldest_read()).map_err(store_error)?;
        self.free_replaced()?;
        Ok(self.tree.current_version().id() != before.id())
    }

    fn oldest_read(&self) -> SeqNo {
        self.pinned().keys().next().copied().unwrap_or_else(|| self.visible.get())
    }

    fn pinned(&self) -> MutexGuard<'_, BTreeMap<SeqNo, usize>> {
        self.pinned.lock().expect("no holder panics")
    }
}

/// `lsm-tree` does not check its list of tables, starts an empty one where it finds none, and deletes every table that
/// is not listed. Its file `current` has the list's number and checksum, little-endian.
pub fn check_manifest(folder: &Path) -> Result<(), Error> {
    let read = |name: &str| match fs::read(folder.join(name)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(Error::Damaged(format!("{} is missing", folder.join(name).display())))
        }
        result => Ok(result?),
    };
    match read("current")?.split_first_chunk() {
        Some((number, checksum))
            if checksum.starts_with(&xxh3_128(&read(&format!("v{}", u64::from_le_bytes(*number)))?).to_le_bytes()) =>
        {
            Ok(())
        }
        _ => Err(Error::Damaged(format!("the list of tables in {} fails its checksum", folder.display()))),
    }
}

impl Pinned {
    pub fn get(&self, key: &[u8]) -> Result<Option<Slice>, Error> {
        self.tables.tree.get(key, self.seqno).map_err(store_error)
    }

    pub fn range<R: RangeBounds<Slice>>(
        &self,
        keys: R,
    ) -> impl DoubleEndedIterator<Item = Result<KvPair, Error>> + use<R> {
        self.tables.tree.range(keys, self.seqno, None).map(|found| found.into_inner().map_err(store_error))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let mut pinned = self.tables.pinned();
        let count = pinned.get_mut(&self.seqno).expect("it was counted");
        *count -= 1;
        if *count == 0 {
            pinned.remove(&self.seqno);
        }
    }
}

impl Factory for Filter {
    fn name(&self) -> &str {
        "retention"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        Box::new(Self { horizon: self.expiry.horizon(), ..self.clone() })
    }
}

impl CompactionFilter for Filter {
    fn filter_item(&mut self, item: ItemAccessor<'_>, _: &Context) -> lsm_tree::Result<Verdict> {
        if self.is_closing.load(Relaxed) {
            return Err(io::Error::other("the store is closing").into());
        }
        let has_expired = (self.expiry.has_expired)(item.key(), &item.value()?, self.horizon);
        Ok(if has_expired { Verdict::Destroy } else { Verdict::Keep })
    }
}

/// Converts an error of `lsm-tree` into the store's.
fn store_error(error: lsm_tree::Error) -> Error {
    match error {
        lsm_tree::Error::Io(error) => Error::Io(error),
        other => Error::Damaged(format!("{other:?}")),
    }
}
