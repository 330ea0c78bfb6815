//! The stored state that a batch reads, and the changes that it makes.

use bytes::Bytes;
use foldhash::HashMap;
use ringgate_protocol::{Address, Cid, Id, Position, Seq};

use super::{DeviceKey, SendRequest, Write};

/// The log that two users share, or that one has with themselves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Conversation {
    /// Sorted, so both find the same one.
    users: [Id; 2],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ConversationHead {
    pub position: Position,
    /// How far each has read, in the order of [`Conversation::users`].
    pub read: [Position; 2],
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

/// Where state is loaded from. Each call gets sorted keys and answers in their order; what is absent is zero.
///
/// The calls come in the order below, so a store that locks what it reads always locks in one order.
pub trait Source {
    type Error;

    fn last_cids(&mut self, devices: &[DeviceKey]) -> Result<Vec<Cid>, Self::Error>;
    fn conversations(&mut self, conversations: &[Conversation]) -> Result<Vec<ConversationHead>, Self::Error>;
    fn earlier_sends(&mut self, sends: &[(DeviceKey, Cid)]) -> Result<Vec<Option<StoredSend>>, Self::Error>;
    fn heads(&mut self, users: &[Id]) -> Result<Vec<Seq>, Self::Error>;
}

pub struct State {
    pub(super) last_cids: HashMap<DeviceKey, Cid>,
    pub(super) conversations: HashMap<Conversation, ConversationHead>,
    pub(super) earlier: HashMap<(DeviceKey, Cid), StoredSend>,
    pub(super) heads: HashMap<Id, Seq>,
}

/// All that one commit writes.
#[derive(Debug, Default)]
pub struct Changes {
    pub time_ms: u64,
    pub id_ceiling_ms: u64,
    pub messages: Vec<NewMessage>,
    pub entries: Vec<NewEntry>,
    /// Conversations that begin in this batch, to be noted for their participants.
    pub first_contacts: Vec<Conversation>,
    pub conversations: HashMap<Conversation, ConversationHead>,
    pub heads: HashMap<Id, Seq>,
    pub last_cids: HashMap<DeviceKey, Cid>,
    pub cursors: HashMap<DeviceKey, Seq>,
}

#[derive(Debug)]
pub struct NewMessage {
    pub conversation: Conversation,
    pub stored: StoredSend,
    pub sender: DeviceKey,
    pub cid: Cid,
    pub encoded: Bytes,
}

#[derive(Debug)]
pub struct NewEntry {
    pub user: Id,
    pub seq: Seq,
    /// An index into [`Changes::messages`].
    pub message: usize,
}

impl Conversation {
    pub fn between(one: Id, other: Id) -> Self {
        Self { users: if one <= other { [one, other] } else { [other, one] } }
    }

    pub fn users(&self) -> &[Id; 2] {
        &self.users
    }

    /// Each user once.
    pub fn participants(&self) -> &[Id] {
        if self.users[0] == self.users[1] { &self.users[..1] } else { &self.users }
    }

    pub fn peer_of(&self, user: &Id) -> &Id {
        &self.users[1 - self.side_of(user)]
    }

    pub(super) fn side_of(&self, user: &Id) -> usize {
        usize::from(*user != self.users[0])
    }
}

impl State {
    pub fn load<S: Source>(source: &mut S, writes: &[Write]) -> Result<Self, S::Error> {
        let sends = || writes.iter().filter_map(|write| if let Write::Send(send) = write { Some(send) } else { None });
        let last_cids = fetch(sends().map(|send| send.sender.clone()), |keys| source.last_cids(keys))?;
        let is_repeat = |send: &&SendRequest| send.cid <= last_cids[&send.sender];

        let touched = sends().filter(|send| !is_repeat(send)).filter_map(|send| match &send.to {
            Address::User(user) => Some(Conversation::between(send.sender.user.clone(), user.clone())),
            Address::Group(_) | Address::Channel(_) => None,
        });
        let conversations = fetch(touched, |keys| source.conversations(keys))?;

        let repeats = sends().filter(is_repeat).map(|send| (send.sender.clone(), send.cid));
        let earlier = fetch(repeats, |keys| source.earlier_sends(keys))?;
        let earlier = earlier.into_iter().filter_map(|(key, message)| Some((key, message?))).collect();

        let users = conversations.keys().flat_map(Conversation::participants).cloned();
        let heads = fetch(users, |keys| source.heads(keys))?;
        Ok(Self { last_cids, conversations, earlier, heads })
    }
}

impl Changes {
    /// A batch of repeats and refusals has nothing to commit.
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.cursors.is_empty()
    }
}

fn fetch<K: Ord + std::hash::Hash, V, E>(
    keys: impl Iterator<Item = K>,
    get: impl FnOnce(&[K]) -> Result<Vec<V>, E>,
) -> Result<HashMap<K, V>, E> {
    let mut keys: Vec<K> = keys.collect();
    keys.sort_unstable();
    keys.dedup();
    let values = if keys.is_empty() { Vec::new() } else { get(&keys)? };
    assert_eq!(keys.len(), values.len());
    Ok(keys.into_iter().zip(values).collect())
}
