//! The values of format 1: the format's number, then a protobuf message. Fields may be added; none is ever reused.
//!
//! A message is stored as it goes to clients.

use prost::Message;
use ringgate_protocol::Position;

use super::engine::{Batch, Key};
use crate::ledger::{self, Content, StoredSend};
use crate::store::Error;

pub const FORMAT: u8 = 1;

/// Written by every commit.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Meta {
    #[prost(fixed64, tag = "1")]
    pub epoch: u64,
    /// Counts those that have written records.
    #[prost(uint64, tag = "2")]
    pub batch: u64,
    #[prost(uint64, tag = "3")]
    pub id_ceiling_ms: u64,
}

/// All of a `wire::Message` that expiry needs.
#[derive(Message)]
pub struct MessageTime {
    #[prost(uint64, tag = "5")]
    pub time_ms: u64,
}

/// Likewise of an [`InboxEntry`].
#[derive(Message)]
pub struct EntryTime {
    #[prost(uint64, tag = "2")]
    pub time_ms: u64,
}

/// Likewise of a job, and all that its entry in a queue's index holds.
#[derive(Message)]
pub struct Finished {
    #[prost(uint64, optional, tag = "8")]
    pub finished_ms: Option<u64>,
}

#[derive(Message)]
pub struct SendByCid {
    #[prost(fixed64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    position: u64,
    #[prost(uint64, tag = "3")]
    pub time_ms: u64,
    #[prost(fixed64, tag = "4")]
    digest_high: u64,
    #[prost(fixed64, tag = "5")]
    digest_low: u64,
}

/// It has a note or the key of a message.
#[derive(Message)]
pub struct InboxEntry {
    #[prost(bytes = "vec", tag = "1")]
    pub message_key: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub time_ms: u64,
    #[prost(oneof = "Content", tags = "3, 4, 5")]
    pub note: Option<Content>,
}

/// An inbox's head, the last second whose tokens are revoked, or a job's state.
#[derive(Message)]
pub struct Number {
    #[prost(uint64, tag = "1")]
    pub number: u64,
}

#[derive(Message)]
pub struct ConversationHead {
    #[prost(uint64, tag = "1")]
    position: u64,
    #[prost(uint64, tag = "2")]
    first_read: u64,
    #[prost(uint64, tag = "3")]
    second_read: u64,
    #[prost(fixed64, tag = "4")]
    last_id: u64,
    #[prost(uint32, optional, tag = "5")]
    members: Option<u32>,
}

#[derive(Message)]
pub struct Member {
    #[prost(uint64, tag = "1")]
    joined_after: u64,
    #[prost(fixed64, tag = "2")]
    joined_id: u64,
    #[prost(uint64, tag = "3")]
    read: u64,
}

#[derive(Message)]
pub struct LastCid {
    #[prost(uint64, tag = "1")]
    pub cid: u64,
    #[prost(uint64, tag = "2")]
    pub time_ms: u64,
}

/// It names its epoch, so a new epoch voids every cursor without touching one.
#[derive(Message)]
pub struct Cursor {
    #[prost(fixed64, tag = "1")]
    pub epoch: u64,
    #[prost(uint64, tag = "2")]
    pub seq: u64,
    #[prost(uint64, tag = "3")]
    pub time_ms: u64,
}

pub fn put(batch: &mut Batch, key: &Key, record: &impl Message) {
    batch.put(key, |value| {
        value.push(FORMAT);
        record.encode_raw(value);
    });
}

pub fn put_encoded(batch: &mut Batch, key: &Key, payload: &[u8]) {
    batch.put(key, |value| {
        value.push(FORMAT);
        value.extend_from_slice(payload);
    });
}

pub fn decode<R: Message + Default>(value: &[u8]) -> Result<R, Error> {
    Ok(R::decode(payload(value)?)?)
}

pub fn payload(value: &[u8]) -> Result<&[u8], Error> {
    match value.split_first() {
        Some((&FORMAT, payload)) => Ok(payload),
        Some((&format, _)) if format > FORMAT => Err(Error::Newer(format.into())),
        _ => Err(Error::Damaged("a record has no format number".into())),
    }
}

impl From<StoredSend> for SendByCid {
    fn from(StoredSend { id, position, time_ms, digest }: StoredSend) -> Self {
        Self { id, position: position.0, time_ms, digest_high: (digest >> 64) as u64, digest_low: digest as u64 }
    }
}

impl From<SendByCid> for StoredSend {
    fn from(SendByCid { id, position, time_ms, digest_high, digest_low }: SendByCid) -> Self {
        let digest = u128::from(digest_high) << 64 | u128::from(digest_low);
        Self { id, position: Position(position), time_ms, digest }
    }
}

impl From<ledger::ConversationHead> for ConversationHead {
    fn from(ledger::ConversationHead { position, last_id, read, members }: ledger::ConversationHead) -> Self {
        Self { position: position.0, first_read: read[0].0, second_read: read[1].0, last_id, members }
    }
}

impl From<ConversationHead> for ledger::ConversationHead {
    fn from(ConversationHead { position, first_read, second_read, last_id, members }: ConversationHead) -> Self {
        Self { position: Position(position), last_id, read: [first_read, second_read].map(Position), members }
    }
}

impl From<ledger::Member> for Member {
    fn from(ledger::Member { joined_after, joined_id, read }: ledger::Member) -> Self {
        Self { joined_after: joined_after.0, joined_id, read: read.0 }
    }
}

impl From<Member> for ledger::Member {
    fn from(Member { joined_after, joined_id, read }: Member) -> Self {
        Self { joined_after: Position(joined_after), joined_id, read: Position(read) }
    }
}
