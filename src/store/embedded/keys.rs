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

use crate::ledger::{Conversation, DeviceKey, Holder};
use crate::store::Error;

pub const META: &[u8] = b"~";
/// Never holds a record.
pub const UNUSED: &[u8] = b"~~";

/// What a key names.
pub enum Named {
    Message(Conversation),
    ConversationHead(Conversation),
    Member { group: Id, user: Id },
    Post(String),
    Entry(Id, Seq),
    InboxHead(Id),
    Contact(Conversation),
    Revocation(Holder),
    Send,
    LastCid(DeviceKey),
    Cursor(DeviceKey),
    Meta,
}

pub fn message(conversation: &Conversation, position: Position) -> Vec<u8> {
    Key::of_conversation(conversation, b'e').number(position.0).0
}

pub fn conversation_head(conversation: &Conversation) -> Vec<u8> {
    Key::of_conversation(conversation, b'h').0
}

/// What the keys of all the group's members begin with.
pub fn members(group: &Id) -> Vec<u8> {
    Key::of_conversation(&Conversation::Group(group.clone()), b'm').0
}

pub fn member(group: &Id, user: &Id) -> Vec<u8> {
    Key(members(group)).id(user).0
}

pub fn post(idempotency_key: &str) -> Vec<u8> {
    let mut key = Key::new(b'k');
    key.0.extend_from_slice(idempotency_key.as_bytes());
    key.hashed().0
}

pub fn entry(user: &Id, seq: Seq) -> Vec<u8> {
    Key::of_user(user, b'e').number(seq.0).0
}

pub fn inbox_head(user: &Id) -> Vec<u8> {
    Key::of_user(user, b'h').0
}

pub fn send(device: &DeviceKey, cid: Cid) -> Vec<u8> {
    Key::of_device(&device.user, &device.device, b'e').number(cid.0).0
}

pub fn last_cid(device: &DeviceKey) -> Vec<u8> {
    Key::of_device(&device.user, &device.device, b'h').0
}

pub fn cursor(device: &DeviceKey) -> Vec<u8> {
    Key::of_device(&device.user, &device.device, b'k').0
}

pub fn revocation(Holder { user, device }: &Holder) -> Vec<u8> {
    device.as_ref().map_or_else(|| Key::of_user(user, b'r'), |device| Key::of_device(user, device, b'r')).0
}

/// What the keys of all the user's contacts begin with.
pub fn contacts(user: &Id) -> Vec<u8> {
    Key::of_user(user, b'p').0
}

/// Notes that `user` takes part in `conversation`.
pub fn contact(user: &Id, conversation: &Conversation) -> Vec<u8> {
    Key(contacts(user)).conversation(conversation).0
}

pub fn parse(key: &[u8]) -> Result<Named, Error> {
    let named = match key {
        META => Some(Named::Meta),
        [b'c', _, _, _, rest @ ..] => Rest(rest).of_conversation(),
        [b'k', _, _, _, rest @ ..] => String::from_utf8(rest.to_vec()).ok().map(Named::Post),
        [b'u', _, _, _, rest @ ..] => Rest(rest).of_user(),
        _ => None,
    };
    named.ok_or_else(|| Error::Damaged("a key names no record".into()))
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
        Self::new(b'c').conversation(conversation).hashed().byte(kind)
    }

    fn of_user(user: &Id, kind: u8) -> Self {
        Self::new(b'u').id(user).hashed().byte(kind)
    }

    fn of_device(user: &Id, device: &Id, kind: u8) -> Self {
        Self::of_user(user, b'i').id(device).byte(kind)
    }

    fn conversation(self, conversation: &Conversation) -> Self {
        match conversation {
            Conversation::Direct([one, other]) => self.byte(b'u').id(one).id(other),
            Conversation::Group(group) => self.byte(b'g').id(group),
            Conversation::System(user) => self.byte(b's').id(user),
            Conversation::Channel(channel) => self.byte(b'c').id(channel),
        }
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

/// What is left of a key that is being read.
struct Rest<'a>(&'a [u8]);

impl Rest<'_> {
    fn of_conversation(mut self) -> Option<Named> {
        let conversation = self.conversation()?;
        Some(match self.byte()? {
            b'e' => Named::Message(conversation),
            b'h' => Named::ConversationHead(conversation),
            b'm' => Named::Member { group: conversation.group()?.clone(), user: self.id()? },
            _ => return None,
        })
    }

    fn of_user(mut self) -> Option<Named> {
        let user = self.id()?;
        Some(match self.byte()? {
            b'e' => Named::Entry(user, Seq(self.number()?)),
            b'h' => Named::InboxHead(user),
            b'i' => match (self.id()?, self.byte()?) {
                (_, b'e') => Named::Send,
                (device, b'h') => Named::LastCid(DeviceKey { user, device }),
                (device, b'k') => Named::Cursor(DeviceKey { user, device }),
                (device, b'r') => Named::Revocation(Holder { user, device: Some(device) }),
                _ => return None,
            },
            b'p' => Named::Contact(self.conversation()?),
            b'r' => Named::Revocation(Holder { user, device: None }),
            _ => return None,
        })
    }

    fn conversation(&mut self) -> Option<Conversation> {
        match self.byte()? {
            b'u' => Some(Conversation::between(self.id()?, self.id()?)),
            b'g' => self.id().map(Conversation::Group),
            b'c' => self.id().map(Conversation::Channel),
            b's' => self.id().map(Conversation::System),
            _ => None,
        }
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn id(&mut self) -> Option<Id> {
        let length = self.byte()?.into();
        str::from_utf8(self.0.split_off(..length)?).ok()?.parse().ok()
    }

    fn number(self) -> Option<u64> {
        self.0.try_into().ok().map(u64::from_be_bytes)
    }
}
