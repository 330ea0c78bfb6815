//! Stored numbers, each under a name. The id service takes its ranges from them.

use prost::Message;
use ringgate_protocol::Id;
use xxhash_rust::xxh3::xxh3_64;

use super::{Batch, Record};

/// How many queues there are.
pub const QUEUES: &str = "queues";
/// The times and counters of conversation ids.
pub const CONVERSATION: &str = "conversation";
/// Every range starts above it. A new epoch raises it, since the lost history may have counted further.
pub const FLOOR: &str = "floor";
/// It is part of the format: a key's section never changes.
pub const SECTIONS: usize = 1024;
/// What a counter may have averaged, and still be below the floor.
const FLOOR_PER_MS: u64 = 1000;
const SEQUENCE_PREFIX: &str = "sequence:";
const SECTION_PREFIX: &str = "section:";

/// Stores and backups hold it encoded, so no field is ever renumbered.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Counter {
    #[prost(uint64, tag = "1")]
    pub value: u64,
    /// The length of the last range.
    #[prost(uint64, tag = "2")]
    pub step: u64,
}

/// Takes a range of numbers, all above `above`. The answer is the one before its first.
#[derive(Clone, Debug)]
pub struct Count {
    pub name: String,
    pub step: u64,
    pub above: u64,
}

pub fn segment(tag: &Id) -> String {
    format!("segment:{tag}")
}

pub fn sequence(key: &Id) -> String {
    format!("{SEQUENCE_PREFIX}{key}")
}

/// The ceiling of the sequences that are counted in memory.
pub fn section(index: usize) -> String {
    format!("{SECTION_PREFIX}{index}")
}

pub fn section_of(key: &str) -> usize {
    xxh3_64(key.as_bytes()) as usize % SECTIONS
}

/// The section that this counter is, or that it is a sequence in.
pub fn section_under(name: &str) -> Option<usize> {
    let own = || name.strip_prefix(SECTION_PREFIX)?.parse().ok();
    name.strip_prefix(SEQUENCE_PREFIX).map(section_of).or_else(own)
}

/// The most that any of the user's devices has acked.
pub(super) fn acked(user: &str) -> String {
    ["acked:", user].concat()
}

/// What a store writes when it starts a new epoch with this ceiling of message ids.
pub fn raised_floor(id_ceiling_ms: u64) -> Record {
    Record::Counter {
        name: FLOOR.into(),
        counter: Counter { value: id_ceiling_ms * FLOOR_PER_MS, step: 0 },
        is_new: false,
    }
}

impl Count {
    /// Those that its range must start above.
    pub(super) fn names(&self) -> impl Iterator<Item = String> {
        [self.name.clone(), FLOOR.into()].into_iter().chain(section_under(&self.name).map(section))
    }
}

impl Batch<'_> {
    pub(super) fn count(&mut self, count: &Count) -> u64 {
        let last = count.names().map(|name| self.state.counters.get(&name).value).fold(count.above, u64::max);
        *self.state.counters.get_mut(&count.name) = Counter { value: last + count.step, step: count.step };
        last
    }

    pub(super) fn counter(&mut self, name: &str) -> &mut u64 {
        &mut self.state.counters.get_mut(&name.into()).value
    }
}
