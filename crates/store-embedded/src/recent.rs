//! What recent commits wrote. Nobody else writes, so it stays true, and it spares a message its four reads.

use quick_cache::unsync::Cache;
use ringgate_core::ledger::{Conversation, ConversationHead, DeviceKey, Record};
use ringgate_protocol::{Cid, Id, Seq};

/// Of each kind, at about 70 and 100 bytes.
const REMEMBERED: usize = 500_000;
/// At about 140 bytes.
const CONVERSATIONS: usize = 100_000;

pub struct Recent {
    pub heads: Cache<Id, Seq>,
    pub last_cids: Cache<DeviceKey, Cid>,
    pub conversations: Cache<Conversation, ConversationHead>,
}

impl Recent {
    pub fn new() -> Self {
        Self {
            heads: Cache::new(REMEMBERED),
            last_cids: Cache::new(REMEMBERED),
            conversations: Cache::new(CONVERSATIONS),
        }
    }

    pub fn note(&mut self, record: &Record) {
        match record {
            Record::Inbox { user, head, .. } => self.heads.insert(user.clone(), *head),
            Record::Device { device, last_cid, .. } => self.last_cids.insert(device.clone(), *last_cid),
            Record::Conversation { conversation, head, .. } => self.conversations.insert(conversation.clone(), *head),
            _ => {}
        }
    }
}
