//! Which shards may have subscribers of a channel, so that a post or a signal wakes no others.
//!
//! Each shard counts its channels in a table, by their hashes. A shard whose count is 0 has no subscriber. One whose count
//! is of another channel is woken for nothing. A shard counts a channel before it reads that channel's head, so a post in
//! between is either read or announced.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use foldhash::fast::RandomState;
use ringgate_protocol::Id;

const COUNTS_PER_TABLE: usize = 1 << 14;
/// Shards beyond this many share tables.
const TABLES: usize = 128;

pub struct SubscriberIndex {
    /// A table is made when its shard gets its first subscriber.
    tables: [OnceLock<Box<[AtomicU32]>>; TABLES],
    hasher: RandomState,
}

impl SubscriberIndex {
    pub fn may_have(&self, shard: u32, channel: &Id) -> bool {
        self.tables[shard as usize % TABLES].get().is_some_and(|table| table[self.place(channel)].load(SeqCst) > 0)
    }

    /// Notes that the channel has got its first subscriber on this shard.
    pub(super) fn add(&self, shard: u32, channel: &Id) {
        self.count(shard, channel).fetch_add(1, SeqCst);
    }

    pub(super) fn remove(&self, shard: u32, channel: &Id) {
        self.count(shard, channel).fetch_sub(1, SeqCst);
    }

    fn count(&self, shard: u32, channel: &Id) -> &AtomicU32 {
        let new_table = || std::iter::repeat_with(AtomicU32::default).take(COUNTS_PER_TABLE).collect();
        &self.tables[shard as usize % TABLES].get_or_init(new_table)[self.place(channel)]
    }

    fn place(&self, channel: &Id) -> usize {
        self.hasher.hash_one(channel) as usize % COUNTS_PER_TABLE
    }
}

impl Default for SubscriberIndex {
    fn default() -> Self {
        Self { tables: [const { OnceLock::new() }; TABLES], hasher: RandomState::default() }
    }
}
