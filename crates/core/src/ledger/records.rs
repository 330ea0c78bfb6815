//! What a store keeps, in no store's own form. A commit writes these, and a backup is a stream of them.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;
use ringgate_protocol::wire::{self, message::Body};
use ringgate_protocol::{Cid, Id, Position, Seq};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_128;

use super::counters::Counter;
use super::jobs::{Destination, Job};
use super::{Content, Conversation, ConversationHead, DeviceKey, Holder, Member, Stamp};

/// All that one commit writes.
#[derive(Debug, Default)]
pub struct Changes {
    pub time_ms: u64,
    /// The time by the store clock, which the store keeps so that the clock goes on from there.
    pub store_ms: u64,
    pub id_ceiling_ms: u64,
    pub records: Vec<Record>,
}

/// `is_new` says that the store had no such record when it was read, so there was nothing to lock.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Message(Box<StoredMessage>),
    Entry {
        user: Id,
        seq: Seq,
        stamp: Stamp,
        item: Item,
    },
    /// Notes a message that its author sent while others' were unread, so that it is not counted among those. It
    /// expires with the message.
    Own {
        conversation: Conversation,
        user: Id,
        position: Position,
        /// The author's [`ReadState::own`](super::ReadState::own) with this message counted.
        count: u64,
        store_ms: u64,
    },
    Inbox {
        user: Id,
        head: Seq,
        is_new: bool,
    },
    Device {
        device: DeviceKey,
        last_cid: Cid,
        is_new: bool,
    },
    Cursor {
        device: DeviceKey,
        seq: Seq,
    },
    /// A new one is also noted for each participant, so that theirs can be listed.
    Conversation {
        conversation: Conversation,
        head: ConversationHead,
        is_new: bool,
    },
    /// `None` removes them.
    Member {
        group: Id,
        user: Id,
        member: Option<Member>,
    },
    Revocation {
        holder: Holder,
        through_s: u64,
    },
    Idempotency {
        key: String,
        record: IdempotencyRecord,
    },
    /// At least one is set. A store that indexes by hand needs both.
    Job {
        before: Option<Arc<Job>>,
        after: Option<Arc<Job>>,
    },
    /// `None` removes it.
    Destination {
        name: String,
        destination: Option<Box<Destination>>,
        is_new: bool,
    },
    Counter {
        name: String,
        counter: Counter,
        is_new: bool,
    },
}

/// One with a cid is also what a repeat of its send is judged by.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredMessage {
    pub conversation: Conversation,
    pub message: wire::Message,
    /// Encoded once, for the store and for every device that gets it.
    pub encoded: Bytes,
    pub store_ms: u64,
}

/// What an inbox entry holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Message(Arc<Pointer>),
    /// A receipt or a membership, which has no record of its own.
    Note(Content),
}

/// What any store needs to find a message from an inbox.
#[derive(Clone, Debug, PartialEq)]
pub struct Pointer {
    pub conversation: Conversation,
    pub position: Position,
    pub id: u64,
    pub from: String,
    /// Encoded.
    pub bytes: usize,
}

/// What a repeat is judged by and answered with. It is small whatever the message was, so a batch of empty repeats
/// cannot make the store load gigabytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StoredSend {
    pub id: u64,
    pub position: Position,
    pub time_ms: u64,
    /// Of the address and the body.
    pub digest: u128,
}

/// The first answer under an idempotency key. Stores and backups hold it encoded, so no field is ever renumbered.
#[derive(Clone, PartialEq, prost::Message)]
pub struct IdempotencyRecord {
    #[prost(bytes = "vec", tag = "1")]
    pub digest: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub store_ms: u64,
    #[prost(message, repeated, tag = "3")]
    pub results: Vec<wire::Sent>,
}

impl Changes {
    pub fn message_count(&self) -> usize {
        self.records.iter().filter(|record| matches!(record, Record::Message(_))).count()
    }

    /// Those that have new posts.
    pub fn channels(&self) -> impl Iterator<Item = &Conversation> {
        self.records.iter().filter_map(|record| match record {
            Record::Conversation { conversation: channel @ Conversation::Channel(_), .. } => Some(channel),
            _ => None,
        })
    }

    /// The users whose inboxes grow.
    pub fn inboxes(&self) -> impl Iterator<Item = &Id> {
        self.records.iter().filter_map(|record| if let Record::Inbox { user, .. } = record { Some(user) } else { None })
    }
}

impl Item {
    /// What it adds to a page.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Message(pointer) => pointer.bytes,
            Self::Note(note) => note.bytes().len(),
        }
    }
}

impl StoredMessage {
    pub fn new(conversation: Conversation, message: wire::Message, store_ms: u64) -> Self {
        Self { conversation, encoded: message.encode_to_vec().into(), message, store_ms }
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { unix_ms: self.message.time_ms, store_ms: self.store_ms }
    }

    pub fn pointer(&self) -> Pointer {
        let wire::Message { id, position, ref from, .. } = self.message;
        let (conversation, bytes) = (self.conversation.clone(), self.encoded.len());
        Pointer { conversation, position: Position(position), id, from: from.clone(), bytes }
    }

    /// Who sent it and under which cid, unless the backend did.
    pub fn origin(&self) -> Option<(DeviceKey, Cid)> {
        let wire::Message { from, device, cid, .. } = &self.message;
        Some((DeviceKey { user: from.parse().ok()?, device: device.parse().ok()? }, Cid(*cid)))
    }

    /// Whether it is text, and its bytes.
    pub fn body(&self) -> (bool, &[u8]) {
        match &self.message.body {
            Some(Body::Text(text)) => (true, text.as_bytes()),
            Some(Body::Data(data)) => (false, data),
            None => (false, &[]),
        }
    }

    pub fn as_send(&self) -> StoredSend {
        let (wire::Message { id, position, time_ms, to, .. }, (is_text, body)) = (&self.message, self.body());
        StoredSend { id: *id, position: Position(*position), time_ms: *time_ms, digest: digest(to, is_text, body) }
    }
}

/// It is stored, so it never changes. It need not be cryptographic: whoever crafts a collision fools only themselves.
pub fn digest(to: &str, is_text: bool, body: &[u8]) -> u128 {
    let kind: &[u8] = if is_text { b"t" } else { b"d" };
    let mut bytes = SmallVec::<[u8; 64]>::new();
    [kind, to.as_bytes(), &xxh3_128(body).to_be_bytes()].into_iter().for_each(|part| bytes.extend_from_slice(part));
    xxh3_128(&bytes)
}
