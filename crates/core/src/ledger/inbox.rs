//! A user's inbox: its entries, the devices that read it, and the epoch within which its seqs count.

use std::fmt;

use bytes::Bytes;
use prost::Message as _;
use ringgate_protocol::scan::{Fields, Value};
use ringgate_protocol::{Id, Seq, wire};

use super::stamp::Mark;
use super::stored::inbox_notice::Content;
use super::usage::Usage;

/// One device of one user.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceKey {
    pub user: Id,
    pub device: Id,
}

/// A random id that changes whenever the store goes back in time, as after a restore. Seqs from different epochs cannot
/// be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch(pub u64);

/// The one record of a user that changes with each of their messages.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct InboxHead {
    /// The seq of the inbox's newest entry.
    pub seq: Seq,
    pub usage: Usage,
    /// How often a conversation has moved up in the user's [list](super::Rank).
    pub list_moves: u64,
}

/// One event in a user's inbox.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub seq: Seq,
    pub mark: Mark,
    pub content: Content,
}

impl From<Seq> for InboxHead {
    fn from(seq: Seq) -> Self {
        Self { seq, ..Self::default() }
    }
}

impl Content {
    pub fn bytes(&self) -> &Bytes {
        let (Self::Message(bytes) | Self::Receipt(bytes) | Self::Membership(bytes)) = self;
        bytes
    }

    /// The `time_ms` of a message, read without decoding the rest.
    pub fn message_time_ms(&self) -> Option<u64> {
        const TIME_FIELD: u32 = 5;
        let Self::Message(bytes) = self else { return None };
        Fields::new(bytes).find_map(|field| if let (TIME_FIELD, Value::Number(ms)) = field { Some(ms) } else { None })
    }

    pub fn decode(self) -> Result<wire::event::Kind, prost::DecodeError> {
        use wire::event::Kind;
        match self {
            Self::Message(bytes) => wire::Message::decode(bytes).map(Kind::Message),
            Self::Receipt(bytes) => wire::Receipt::decode(bytes).map(Kind::Receipt),
            Self::Membership(bytes) => wire::Membership::decode(bytes).map(Kind::Membership),
        }
    }

    /// The number of this kind's field in [`wire::Event`], which is how stores tell the kinds apart.
    pub fn tag(&self) -> u8 {
        match self {
            Self::Message(_) => 3,
            Self::Receipt(_) => 4,
            Self::Membership(_) => 5,
        }
    }

    pub fn from_tag(tag: u8, bytes: Bytes) -> Option<Self> {
        [Self::Message, Self::Receipt, Self::Membership]
            .into_iter()
            .map(|kind| kind(bytes.clone()))
            .find(|kind| kind.tag() == tag)
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
