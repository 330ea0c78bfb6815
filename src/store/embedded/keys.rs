//! The keys of format 1: a class letter, three bytes of the owner's hash, the owner, a letter for the record's kind,
//! and what tells it from others of that kind.
//!
//! Ids stand behind their one-byte lengths and numbers are big-endian, so no id can be taken for another's start, and
//! an inbox or a conversation reads in order. All of one owner's records lie together: a message then follows three
//! cold paths through fjall's memtable and not a dozen, and those misses are most of what a commit costs.
//!
//! Invariant: a record sorts after those that it points at or counts.

use ringgate_protocol::{Cid, Id, Position, Seq};
use xxhash_rust::xxh3::xxh3_64;

use crate::ledger::{Conversation, DeviceKey};

pub const META: &[u8] = b"~";

/// The kind of conversation that two users have.
const DIRECT: u8 = b'u';

pub fn message(conversation: &Conversation, position: Position) -> Vec<u8> {
    Key::of_conversation(conversation, b'e').number(position.0).0
}

pub fn conversation_head(conversation: &Conversation) -> Vec<u8> {
    Key::of_conversation(conversation, b'h').0
}

pub fn entry(user: &Id, seq: Seq) -> Vec<u8> {
    Key::of_user(user, b'e').number(seq.0).0
}

pub fn inbox_head(user: &Id) -> Vec<u8> {
    Key::of_user(user, b'h').0
}

pub fn send(device: &DeviceKey, cid: Cid) -> Vec<u8> {
    Key::of_device(device, b'e').number(cid.0).0
}

pub fn last_cid(device: &DeviceKey) -> Vec<u8> {
    Key::of_device(device, b'h').0
}

pub fn cursor(device: &DeviceKey) -> Vec<u8> {
    Key::of_device(device, b'k').0
}

/// Notes that `user` takes part in `conversation`.
pub fn contact(user: &Id, conversation: &Conversation) -> Vec<u8> {
    Key::of_user(user, b'p').byte(DIRECT).id(conversation.peer_of(user)).0
}

struct Key(Vec<u8>);

impl Key {
    fn new(class: u8) -> Self {
        let mut bytes = Vec::with_capacity(80);
        bytes.extend_from_slice(&[class, 0, 0, 0]);
        Self(bytes)
    }

    /// Fills the three bytes after the class with a hash of the owner. fjall keeps a key's first four bytes beside
    /// its pointer, so keys that differ there are compared without a cache miss.
    fn hashed(mut self) -> Self {
        let hash = xxh3_64(&self.0[4..]).to_be_bytes();
        self.0[1..4].copy_from_slice(&hash[..3]);
        self
    }

    fn of_conversation(conversation: &Conversation, kind: u8) -> Self {
        let [one, other] = conversation.users();
        Self::new(b'c').byte(DIRECT).id(one).id(other).hashed().byte(kind)
    }

    fn of_user(user: &Id, kind: u8) -> Self {
        Self::new(b'u').id(user).hashed().byte(kind)
    }

    fn of_device(device: &DeviceKey, kind: u8) -> Self {
        Self::of_user(&device.user, b'i').id(&device.device).byte(kind)
    }

    fn byte(mut self, byte: u8) -> Self {
        self.0.push(byte);
        self
    }

    fn id(mut self, id: &Id) -> Self {
        const _: () = assert!(Id::MAX_BYTES <= u8::MAX as usize);
        self.0.push(id.as_str().len() as u8);
        self.0.extend_from_slice(id.as_str().as_bytes());
        self
    }

    fn number(mut self, number: u64) -> Self {
        self.0.extend_from_slice(&number.to_be_bytes());
        self
    }
}
