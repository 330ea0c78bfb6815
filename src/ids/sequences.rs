//! A number for each key that only rises, counted in memory. The store keeps one ceiling for a whole section of keys.
//!
//! Invariant: a key that is not in memory has had no number above its section's floor.

use foldhash::HashMap;
use ringgate_core::ledger::counters::{self, Count, SECTIONS};
use ringgate_protocol::Id;
use ringgate_protocol::wire::Problem;
use tokio::sync::Mutex;

use super::store::Store;

const CEILING_STEP: u64 = 10_000;
/// A section with more keys than this forgets them all, and they go on from the highest number among them.
const KEYS_PER_SECTION: usize = 448;

pub struct Sections(Vec<Mutex<Section>>);

#[derive(Default)]
struct Section {
    floor: u64,
    ceiling: u64,
    last: HashMap<Id, u64>,
}

impl Sections {
    pub fn new() -> Self {
        Self(std::iter::repeat_with(Mutex::default).take(SECTIONS).collect())
    }

    /// Takes `count` numbers for `key`, and returns the number before the first.
    pub async fn take(&self, store: &impl Store, key: &Id, count: u64) -> Result<u64, Problem> {
        let index = counters::section_of(key.as_str());
        let section = &mut *self.0[index].lock().await;
        if section.last.len() >= KEYS_PER_SECTION && !section.last.contains_key(key) {
            section.floor = section.last.drain().map(|(_, last)| last).fold(section.floor, u64::max);
        }
        loop {
            let last = section.last.get(key).copied().unwrap_or(section.floor);
            if last + count <= section.ceiling {
                section.last.insert(key.clone(), last + count);
                return Ok(last);
            }
            let (name, step) = (counters::section(index), count.next_multiple_of(CEILING_STEP));
            let stored = store.reserve(Count { name, step, above: 0 }).await?;
            // An earlier run of the gateway, or one before a restore, may have counted up to there.
            if stored > section.ceiling {
                section.floor = stored;
                section.last.clear();
            }
            section.ceiling = stored + step;
        }
    }

    #[cfg(test)]
    pub fn key_count(&self) -> usize {
        self.0.iter().map(|section| section.try_lock().unwrap().last.len()).sum()
    }
}
