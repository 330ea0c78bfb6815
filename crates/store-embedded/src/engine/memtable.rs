//! The batches that are not in the tables yet, in memory.
//!
//! They lie end to end as they came, and a hash table finds each family's pairs in them. A key then costs one lookup and
//! an append, where a skip list would follow a dozen cold pointers. Nothing is overwritten, so a length is a snapshot.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::sync::{RwLock, RwLockReadGuard};

use hashbrown::HashTable;
use lsm_tree::Slice;
use smallvec::SmallVec;

use super::batch::{Key, Pair};

/// A key and its value, or `None` where it has been removed.
pub type Version = (Slice, Option<Slice>);
/// Where a pair begins.
type Place = u32;

/// How many pairs are fetched into the cache together.
const AT_ONCE: usize = 32;

pub struct Memtable(RwLock<Contents>);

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
    /// The last of `places`, which is then reached without following their pointer.
    last: Place,
    /// By key, and a key's oldest first.
    places: SmallVec<[Place; 4]>,
}

impl Memtable {
    /// The room is only address space until it is used.
    pub fn with_capacity(bytes: usize) -> Self {
        Self(RwLock::new(Contents {
            bytes: Vec::with_capacity(bytes),
            families: HashTable::new(),
            hasher: Default::default(),
        }))
    }

    pub fn len(&self) -> usize {
        self.read().bytes.len()
    }

    pub fn append(&self, batch: &[u8]) {
        let Contents { bytes, families, hasher } = &mut *self.0.write().expect("no holder panics");
        let start = bytes.len();
        bytes.extend_from_slice(batch);
        let at = |place: &Place| Pair::at(&bytes[*place as usize..]);
        let mut pairs =
            Pair::all(batch).map(|(offset, pair)| (start + offset, pair, hasher.hash_one(pair.family()))).peekable();
        while pairs.peek().is_some() {
            let some: SmallVec<[_; AT_ONCE]> = pairs.by_ref().take(AT_ONCE).collect();
            warm(
                some.iter()
                    .filter_map(|&(.., hash)| families.find(hash, |family| family.hash == hash))
                    .map(|family| family.last),
                bytes,
            );
            for (place, pair, hash) in some {
                let place = Place::try_from(place).expect("it is sealed long before");
                let is_it = |family: &Family| family.hash == hash && at(&family.last).family() == pair.family();
                let entry = families.entry(hash, is_it, |family| family.hash);
                let Family { last, places, .. } =
                    entry.or_insert_with(|| Family { hash, last: place, places: SmallVec::new() }).into_mut();
                let is_before = |other: &Place| at(other).key <= pair.key;
                if is_before(last) {
                    places.push(place);
                    *last = place;
                } else {
                    places.insert(places.partition_point(is_before), place);
                }
            }
        }
    }

    /// What the first `length` bytes say of the key, if anything.
    pub fn get(&self, key: &Key, length: usize) -> Option<Option<Slice>> {
        let contents = self.read();
        contents.newest(contents.places(key), key, length).map(|pair| pair.value.map(Slice::new))
    }

    /// The keys are of one family. No lock is held between two of them.
    pub fn range(&self, keys: RangeInclusive<Key>, order: Order, length: usize) -> impl Iterator<Item = Version> {
        let mut passed: Option<Slice> = None;
        std::iter::from_fn(move || {
            let (contents, first, last) = (self.read(), &**keys.start(), &**keys.end());
            let places = contents.places(keys.start());
            loop {
                let count = |is_low: &dyn Fn(&[u8]) -> bool| places.partition_point(|&at| is_low(contents.at(at).key));
                let next = match (order, passed.as_deref()) {
                    (Order::Rising, None) => count(&|key| key < first),
                    (Order::Rising, Some(passed)) => count(&|key| key <= passed),
                    (Order::Falling, None) => count(&|key| key <= last).checked_sub(1)?,
                    (Order::Falling, Some(passed)) => count(&|key| key < passed).checked_sub(1)?,
                };
                let key = Some(contents.at(*places.get(next)?).key).filter(|key| (first..=last).contains(key))?;
                let owned = passed.insert(Slice::new(key));
                if let Some(pair) = contents.newest(places, key, length) {
                    return Some((owned.clone(), pair.value.map(Slice::new)));
                }
            }
        })
    }

    /// Every key of the first `length` bytes, rising. The lock is held throughout, so an append would wait.
    pub fn sorted(&self, length: usize) -> impl Iterator<Item = Version> {
        let contents = self.read();
        let mut families: Vec<_> = (contents.families.iter())
            .map(|family| {
                let last = contents.at(family.last);
                // Of a head that has moved many times, only one place counts.
                let is_head = last.key == last.family() && (family.last as usize) < length;
                let places = if is_head { std::slice::from_ref(&family.last) } else { &family.places };
                // Most comparisons end with the first bytes, and so follow no pointer.
                (first_four(last.family()), last.family(), places)
            })
            .collect();
        families.sort_unstable_by_key(|&(start, name, _)| (start, name));
        let places = families.into_iter().flat_map(|(_, _, places)| places.iter().copied());
        let places: Vec<_> = places.filter(|&place| (place as usize) < length).collect();
        (0..places.len()).filter_map(move |index| {
            if index % AT_ONCE == 0 {
                warm(places[index..].iter().take(AT_ONCE + 1).copied(), &contents.bytes);
            }
            let pair = contents.at(places[index]);
            let is_overwritten = places.get(index + 1).is_some_and(|&next| contents.at(next).key == pair.key);
            (!is_overwritten).then(|| (Slice::new(pair.key), pair.value.map(Slice::new)))
        })
    }

    /// Shows `look` some pairs from `start` on, as they came, and returns where the rest begin.
    pub fn scan(&self, start: usize, count: usize, mut look: impl FnMut(Pair)) -> Option<usize> {
        let contents = self.read();
        let mut pairs = Pair::all(&contents.bytes[start..]);
        pairs.by_ref().take(count).for_each(|(_, pair)| look(pair));
        pairs.next().map(|(offset, _)| start + offset)
    }

    fn read(&self) -> RwLockReadGuard<'_, Contents> {
        self.0.read().expect("no holder panics")
    }
}

impl Contents {
    fn at(&self, place: Place) -> Pair<'_> {
        Pair::at(&self.bytes[place as usize..])
    }

    /// Those of the key's family.
    fn places(&self, key: &Key) -> &[Place] {
        let hash = self.hasher.hash_one(key.family_part());
        let is_it = |family: &Family| family.hash == hash && self.at(family.last).family() == key.family_part();
        self.families.find(hash, is_it).map_or(&[], |family| &family.places)
    }

    fn newest(&self, places: &[Place], key: &[u8], length: usize) -> Option<Pair<'_>> {
        let end = places.partition_point(|&place| (self.at(place).key, place as usize) < (key, length));
        places[..end].last().map(|&place| self.at(place)).filter(|pair| pair.key == key)
    }
}

/// Reads a byte at each place and one a cache line on. No read waits for another, so their misses overlap.
fn warm(places: impl Iterator<Item = Place>, bytes: &[u8]) {
    let read = |at: usize| bytes.get(at).copied().unwrap_or(0);
    std::hint::black_box(places.fold(0, |sum, place| sum ^ read(place as usize) ^ read(place as usize + 64)));
}

fn first_four(name: &[u8]) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|index| name.get(index).copied().unwrap_or(0)))
}
