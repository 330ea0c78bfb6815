//! Values that are loaded together by their keys, and what a batch makes of them.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::Source;

pub struct Table<K, V> {
    keys: Keys<K>,
    loaded: Vec<V>,
    values: Vec<V>,
}

/// Each once, in the order in which they came.
struct Keys<K> {
    list: Vec<K>,
    places: HashTable<u32>,
    hasher: RandomState,
}

impl<K: Ord + Hash, V: Clone + PartialEq> Table<K, V> {
    pub fn fetch<S: Source>(
        source: &mut S,
        keys: impl Iterator<Item = K>,
        get: impl FnOnce(&mut S, &[K]) -> Result<Vec<V>, S::Error>,
    ) -> Result<Self, S::Error> {
        let mut list: Vec<K> = keys.collect();
        if S::IS_SORTED {
            list.sort_unstable();
        }
        let keys = Keys::new(list);
        let loaded = if keys.list.is_empty() { Vec::new() } else { get(source, &keys.list)? };
        assert_eq!(keys.list.len(), loaded.len());
        Ok(Self { keys, values: loaded.clone(), loaded })
    }

    pub fn get(&self, key: &K) -> &V {
        &self.values[self.keys.place(key)]
    }

    pub fn get_mut(&mut self, key: &K) -> &mut V {
        &mut self.values[self.keys.place(key)]
    }

    /// Each value that differs from what was loaded, and whether that was nothing.
    pub fn into_changed(self) -> impl Iterator<Item = (K, V, bool)>
    where
        V: Default,
    {
        let rows = self.keys.list.into_iter().zip(self.loaded).zip(self.values);
        rows.filter(|((_, loaded), value)| loaded != value)
            .map(|((key, loaded), value)| (key, value, loaded == V::default()))
    }

    pub fn into_loaded(self) -> impl Iterator<Item = (K, V)> {
        self.keys.list.into_iter().zip(self.loaded)
    }
}

impl<K: Eq + Hash> Keys<K> {
    fn new(all: Vec<K>) -> Self {
        let (mut list, mut places) = (Vec::<K>::with_capacity(all.len()), HashTable::with_capacity(all.len()));
        let hasher = RandomState::default();
        for key in all {
            let hash = hasher.hash_one(&key);
            if places.find(hash, |&place| list[place as usize] == key).is_none() {
                places.insert_unique(hash, list.len() as u32, |&place| hasher.hash_one(&list[place as usize]));
                list.push(key);
            }
        }
        Self { list, places, hasher }
    }

    fn place(&self, key: &K) -> usize {
        let place = self.places.find(self.hasher.hash_one(key), |&place| self.list[place as usize] == *key);
        *place.expect("what a batch touches was loaded") as usize
    }
}
