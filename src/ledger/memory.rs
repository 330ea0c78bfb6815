//! A store in memory, for tests of the rules.

use std::collections::BTreeMap;
use std::convert::Infallible;

use bytes::Bytes;
use ringgate_protocol::{Cid, Id, Seq};

use super::*;

pub const EPOCH: Epoch = Epoch(0xe);

#[derive(Default)]
pub struct Memory {
    id_ceiling_ms: u64,
    pub conversations: BTreeMap<Conversation, ConversationHead>,
    pub contacts: Vec<Conversation>,
    pub inboxes: BTreeMap<(Id, Seq), Bytes>,
    pub cursors: BTreeMap<DeviceKey, Seq>,
    heads: BTreeMap<Id, Seq>,
    last_cids: BTreeMap<DeviceKey, Cid>,
    sends: BTreeMap<(DeviceKey, Cid), StoredSend>,
}

impl Memory {
    pub fn commit(&mut self, writes: Vec<Write>, unix_ms: u64) -> Vec<Outcome> {
        let Ok(state) = State::load(self, &writes);
        let (changes, outcomes) = apply(state, writes, &mut Snowflakes::resume(0, self.id_ceiling_ms), unix_ms);
        for entry in changes.entries {
            let replaced =
                self.inboxes.insert((entry.user, entry.seq), changes.messages[entry.message].encoded.clone());
            assert!(replaced.is_none());
        }
        self.sends.extend(changes.messages.into_iter().map(|new| ((new.sender, new.cid), new.stored)));
        self.contacts.extend(changes.first_contacts);
        self.conversations.extend(changes.conversations);
        self.heads.extend(changes.heads);
        self.last_cids.extend(changes.last_cids);
        self.cursors.extend(changes.cursors);
        self.id_ceiling_ms = changes.id_ceiling_ms;
        outcomes
    }

    pub fn read(&self, read: Read) -> Outcome {
        match read {
            Read::Standing { ticket, device } => {
                let standing = Standing {
                    epoch: EPOCH,
                    head: self.heads.get(&device.user).copied().unwrap_or_default(),
                    last_cid: self.last_cids.get(&device).copied().unwrap_or_default(),
                    cursor: self.cursors.get(&device).copied(),
                };
                Outcome::Standing { ticket, standing: Some(standing) }
            }
            Read::Page { ticket, range: PageRange { user, after, through, max_entries, max_bytes } } => {
                let mut bytes = 0;
                let entries = (self.inboxes.range((user.clone(), after.next())..=(user, through)))
                    .map(|(&(_, seq), message)| Entry { seq, message: message.clone() })
                    .take_while(|entry| (bytes < max_bytes, bytes += entry.message.len()).0)
                    .take(max_entries)
                    .collect();
                Outcome::Page { ticket, page: Some(Page { after, through, entries }) }
            }
        }
    }
}

fn look_up<K: Ord, V: Copy + Default>(map: &BTreeMap<K, V>, keys: &[K]) -> Result<Vec<V>, Infallible> {
    assert!(keys.is_sorted());
    Ok(keys.iter().map(|key| map.get(key).copied().unwrap_or_default()).collect())
}

impl Source for Memory {
    type Error = Infallible;

    fn last_cids(&mut self, devices: &[DeviceKey]) -> Result<Vec<Cid>, Infallible> {
        look_up(&self.last_cids, devices)
    }

    fn conversations(&mut self, conversations: &[Conversation]) -> Result<Vec<ConversationHead>, Infallible> {
        look_up(&self.conversations, conversations)
    }

    fn earlier_sends(&mut self, sends: &[(DeviceKey, Cid)]) -> Result<Vec<Option<StoredSend>>, Infallible> {
        Ok(sends.iter().map(|key| self.sends.get(key).copied()).collect())
    }

    fn heads(&mut self, users: &[Id]) -> Result<Vec<Seq>, Infallible> {
        look_up(&self.heads, users)
    }
}

/// A send from `user`'s `device`, with no `prev_cid`.
pub fn send(user: &str, device: &str, cid: u64, to: &str, text: &str) -> SendRequest {
    SendRequest {
        ticket: Ticket::default(),
        sender: DeviceKey { user: user.parse().unwrap(), device: device.parse().unwrap() },
        cid: Cid(cid),
        prev_cid: None,
        to: to.parse().unwrap(),
        body: wire::send::Body::Text(text.into()),
        may_send: true,
        stale_at_ms: u64::MAX,
    }
}
