//! The memtable: it keeps in memory the batches that are not in the tables yet.
//!
//! The batches lie end to end as they came, and a hash table finds each family's pairs in them. A key then costs one
//! lookup and an append, where a skip list would follow a dozen cold pointers. Nothing is overwritten, so a length is a
//! snapshot.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{RwLock, RwLockReadGuard};

use hashbrown::HashTable;
use lsm_tree::Slice;
use smallvec::SmallVec;

use super::batch::{Key, Pair};

/// A key and its value, or `None` where it has been removed.
pub type Version = (Slice, Option<Slice>);
/// The offset of a pair in a memtable's bytes.
type Offset = u32;

/// A memtable is sealed once it is this full. There are two at most, and a start replays as much.
pub const FULL_BYTES: usize = 64 << 20;
/// While the one before it is still being flushed, a memtable may grow to this.
pub const MAX_BYTES: usize = 80 << 20;
/// Room for the batch that takes a memtable over its limit.
const SPARE_BYTES: usize = 16 << 20;
/// How many pairs are fetched into the cache together.
const AT_ONCE: usize = 32;

pub struct Memtable {
    contents: RwLock<Contents>,
    /// The length of the whole batches. Reading it does not wait for an append.
    len: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Rising,
    Falling,
}

struct Contents {
    bytes: Vec<u8>,
    families: HashTable<Family>,
    hasher: foldhash::fast::RandomState,
}

struct Family {
    hash: u64,
    /// A copy of the last of `offsets`, which is then reached without following their pointer.
    last: Offset,
    /// The family's pairs, sorted by key, and the versions of one key from oldest to newest.
    offsets: SmallVec<[Offset; 4]>,
}

impl Default for Memtable {
    /// Reserves all that a memtable may need, which costs only address space until it is used.
    fn default() -> Self {
        let bytes = Vec::with_capacity(MAX_BYTES + SPARE_BYTES);
        let contents = Contents { bytes, families: HashTable::new(), hasher: Default::default() };
        Self { contents: contents.into(), len: 0.into() }
    }
}

impl Memtable {
    pub fn len(&self) -> usize {
        self.len.load(Ordering::Acquire)
    }

    /// Empties the memtable, and keeps its memory.
    pub fn cleared(mut self) -> Self {
        let contents = self.contents.get_mut().expect("no holder panics");
        contents.bytes.clear();
        contents.families.clear();
        Self { len: 0.into(), ..self }
    }

    pub fn append(&self, batch: &[u8]) {
        let Contents { bytes, families, hasher } = &mut *self.contents.write().expect("no holder panics");
        let start = bytes.len();
        bytes.extend_from_slice(batch);
        let at = |offset: &Offset| Pair::at(&bytes[*offset as usize..]);
        let mut pairs = Pair::all(batch)
            .map(|(in_batch, pair)| (start + in_batch, pair, hasher.hash_one(pair.family())))
            .peekable();
        while pairs.peek().is_some() {
            let some: SmallVec<[_; AT_ONCE]> = pairs.by_ref().take(AT_ONCE).collect();
            // Each step is a short loop of its own, so that the processor has many of its cache misses under way at once.
            let found = some.iter().filter_map(|&(.., hash)| families.find(hash, |family| family.hash == hash));
            let found: SmallVec<[_; AT_ONCE]> = found.collect();
            std::hint::black_box(found.iter().fold(0, |sum, family| sum ^ family.offsets.last().unwrap_or(&0)));
            prefetch(found.iter().map(|family| family.last), bytes);
            drop(found);
            for (offset, pair, hash) in some {
                let offset = Offset::try_from(offset).expect("it is sealed long before");
                let is_it = |family: &Family| family.hash == hash && at(&family.last).family() == pair.family();
                let entry = families.entry(hash, is_it, |family| family.hash);
                let Family { last, offsets, .. } =
                    entry.or_insert_with(|| Family { hash, last: offset, offsets: SmallVec::new() }).into_mut();
                let is_before = |other: &Offset| at(other).key <= pair.key;
                if is_before(last) {
                    offsets.push(offset);
                    *last = offset;
                } else {
                    offsets.insert(partition_point_from_end(offsets, is_before), offset);
                }
            }
        }
        self.len.store(bytes.len(), Ordering::Release);
    }

    /// Looks `key` up in the first `length` bytes. `Some(None)` means that it has been removed.
    pub fn get(&self, key: &Key, length: usize) -> Option<Option<Slice>> {
        let contents = self.read();
        contents.newest(contents.offsets(key), key, length).map(|pair| pair.value.map(Slice::new))
    }

    /// Iterates over `keys`, which must be of one family. The lock is released between items, so commits go on.
    pub fn range(&self, keys: RangeInclusive<Key>, order: Order, length: usize) -> impl Iterator<Item = Version> {
        let mut passed: Option<Slice> = None;
        std::iter::from_fn(move || {
            let (contents, first, last) = (self.read(), &**keys.start(), &**keys.end());
            let offsets = contents.offsets(keys.start());
            loop {
                let count = |is_low: &dyn Fn(&[u8]) -> bool| offsets.partition_point(|&at| is_low(contents.at(at).key));
                let next = match (order, passed.as_deref()) {
                    (Order::Rising, None) => count(&|key| key < first),
                    (Order::Rising, Some(passed)) => count(&|key| key <= passed),
                    (Order::Falling, None) => count(&|key| key <= last).checked_sub(1)?,
                    (Order::Falling, Some(passed)) => count(&|key| key < passed).checked_sub(1)?,
                };
                let key = Some(contents.at(*offsets.get(next)?).key).filter(|key| (first..=last).contains(key))?;
                let owned = passed.insert(Slice::new(key));
                if let Some(pair) = contents.newest(offsets, key, length) {
                    return Some((owned.clone(), pair.value.map(Slice::new)));
                }
            }
        })
    }

    /// Iterates over the keys in the first `length` bytes, in order. Appends wait until the iterator is dropped.
    pub fn sorted(&self, length: usize) -> impl Iterator<Item = Version> {
        let contents = self.read();
        let mut families: Vec<_> = (contents.families.iter())
            .map(|family| {
                let last = contents.at(family.last);
                // A family of one key, such as an inbox head, needs only its newest version.
                let is_head = last.key == last.family() && (family.last as usize) < length;
                let offsets = if is_head { std::slice::from_ref(&family.last) } else { &family.offsets };
                // Most comparisons end with the first bytes, and so follow no pointer.
                (first_four(last.family()), last.family(), offsets)
            })
            .collect();
        families.sort_unstable_by_key(|&(start, name, _)| (start, name));
        let offsets = families.into_iter().flat_map(|(_, _, offsets)| offsets.iter().copied());
        let offsets: Vec<_> = offsets.filter(|&offset| (offset as usize) < length).collect();
        (0..offsets.len()).filter_map(move |index| {
            if index % AT_ONCE == 0 {
                prefetch(offsets[index..].iter().take(AT_ONCE + 1).copied(), &contents.bytes);
            }
            let pair = contents.at(offsets[index]);
            let is_overwritten = offsets.get(index + 1).is_some_and(|&next| contents.at(next).key == pair.key);
            (!is_overwritten).then(|| (Slice::new(pair.key), pair.value.map(Slice::new)))
        })
    }

    /// Calls `look` with `count` pairs from offset `start`, in the order of writing. Returns the next offset, if any.
    pub fn scan(&self, start: usize, count: usize, mut look: impl FnMut(Pair)) -> Option<usize> {
        let contents = self.read();
        let mut pairs = Pair::all(&contents.bytes[start..]);
        pairs.by_ref().take(count).for_each(|(_, pair)| look(pair));
        pairs.next().map(|(offset, _)| start + offset)
    }

    fn read(&self) -> RwLockReadGuard<'_, Contents> {
        self.contents.read().expect("no holder panics")
    }
}

impl Contents {
    fn at(&self, offset: Offset) -> Pair<'_> {
        Pair::at(&self.bytes[offset as usize..])
    }

    /// Returns the offsets of all pairs in the key's family.
    fn offsets(&self, key: &Key) -> &[Offset] {
        let hash = self.hasher.hash_one(key.family_part());
        let is_it = |family: &Family| family.hash == hash && self.at(family.last).family() == key.family_part();
        self.families.find(hash, is_it).map_or(&[], |family| &family.offsets)
    }

    fn newest(&self, offsets: &[Offset], key: &[u8], length: usize) -> Option<Pair<'_>> {
        let end = offsets.partition_point(|&offset| (self.at(offset).key, offset as usize) < (key, length));
        offsets[..end].last().map(|&offset| self.at(offset)).filter(|pair| pair.key == key)
    }
}

/// Like `partition_point`, and quicker if the point is near the end. A key that is written again is usually a recent one,
/// and each comparison with an old one misses the cache.
fn partition_point_from_end(offsets: &[Offset], is_before: impl Fn(&Offset) -> bool) -> usize {
    let (mut end, mut step) = (offsets.len(), 8);
    while end > step && !is_before(&offsets[end - step]) {
        end -= step;
        step *= 4;
    }
    let start = end.saturating_sub(step);
    start + offsets[start..end].partition_point(is_before)
}

/// Prefetches two cache lines at each offset. No read waits for another, so their misses overlap.
fn prefetch(offsets: impl Iterator<Item = Offset>, bytes: &[u8]) {
    let read = |at: usize| bytes.get(at).copied().unwrap_or(0);
    std::hint::black_box(offsets.fold(0, |sum, offset| sum ^ read(offset as usize) ^ read(offset as usize + 64)));
}

fn first_four(name: &[u8]) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|index| name.get(index).copied().unwrap_or(0)))
}
