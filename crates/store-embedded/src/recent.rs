//! A cache of the heads and cids that recent commits wrote, which spares a message its four reads. It never goes stale,
//! since only the committer writes.

use std::hash::Hash;

use quick_cache::unsync::Cache;
use ringgate_core::ledger::{Conversation, ConversationHead, DeviceKey, InboxHead, Record};
use ringgate_protocol::{Cid, Id};

/// How many inbox heads, and how many cids, are cached. They take about 90 and 100 bytes each.
const REMEMBERED: usize = 400_000;
/// How many conversations are cached, at about 160 bytes each.
const CONVERSATIONS: usize = 100_000;

pub struct RecentWrites {
    pub heads: Cache<Id, InboxHead>,
    pub last_cids: Cache<DeviceKey, Cid>,
    pub conversations: Cache<Conversation, ConversationHead>,
}

impl RecentWrites {
    pub fn new() -> Self {
        Self {
            heads: Cache::new(REMEMBERED),
            last_cids: Cache::new(REMEMBERED),
            conversations: Cache::new(CONVERSATIONS),
        }
    }

    pub fn note(&mut self, record: &Record) {
        match record {
            Record::Inbox { user, head, .. } => update(&mut self.heads, user, *head),
            Record::Device { device, last_cid, .. } => update(&mut self.last_cids, device, *last_cid),
            Record::Conversation { conversation, head, .. } => update(&mut self.conversations, conversation, *head),
            _ => {}
        }
    }
}

/// The commit has just read the key, so it is nearly always there, and changing it in place costs less than an insert.
fn update<K: Clone + Eq + Hash, V>(cache: &mut Cache<K, V>, key: &K, value: V) {
    if let Some(mut cached) = cache.peek_mut(key) {
        *cached = value;
        return;
    }
    cache.insert(key.clone(), value);
}
