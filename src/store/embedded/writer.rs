//! The committer's side: loads a batch's state, and turns its changes into records.

use fjall::PersistMode;
use quick_cache::unsync::Cache;
use ringgate_protocol::{Cid, Id, Position, Seq};

use super::engine::{Engine, View};
use super::records::{self, InboxEntry, Meta, SendByCid, encode};
use super::{Embedded, check_not_behind, keys};
use crate::ids::Snowflakes;
use crate::ledger::{Changes, Conversation, ConversationHead, DeviceKey, Source, StoredSend};
use crate::store::{Error, Writer};

/// One process has the store, so its worker number never varies.
const WORKER: u16 = 0;

/// Of each kind, at about 70 and 100 bytes.
const REMEMBERED: usize = 500_000;

/// What recent commits wrote. Nobody else writes, so it stays true, and it spares three of a message's four reads.
pub struct Recent {
    heads: Cache<Id, Seq>,
    last_cids: Cache<DeviceKey, Cid>,
}

impl Recent {
    pub fn new() -> Self {
        Self { heads: Cache::new(REMEMBERED), last_cids: Cache::new(REMEMBERED) }
    }

    fn note(&mut self, changes: &Changes) {
        changes.heads.iter().for_each(|(user, &head)| self.heads.insert(user.clone(), head));
        changes.last_cids.iter().for_each(|(device, &cid)| self.last_cids.insert(device.clone(), cid));
    }
}

impl Embedded {
    fn load<K, V>(&self, keys: &[K], get: impl Fn(&View, &K) -> Result<V, Error>) -> Result<Vec<V>, Error> {
        self.engine.view(|view| keys.iter().map(|key| get(view, key)).collect())
    }
}

impl Source for Embedded {
    type Error = Error;

    fn last_cids(&mut self, devices: &[DeviceKey]) -> Result<Vec<Cid>, Error> {
        self.load(devices, |view, device| {
            self.recent.last_cids.get(device).map_or_else(|| view.last_cid(device), |&cid| Ok(cid))
        })
    }

    fn conversations(&mut self, conversations: &[Conversation]) -> Result<Vec<ConversationHead>, Error> {
        self.load(conversations, |view, conversation| {
            let head: records::ConversationHead = view.get(&keys::conversation_head(conversation))?.unwrap_or_default();
            let read = [head.first_user_read, head.second_user_read].map(Position);
            Ok(ConversationHead { position: Position(head.position), read })
        })
    }

    fn earlier_sends(&mut self, sends: &[(DeviceKey, Cid)]) -> Result<Vec<Option<StoredSend>>, Error> {
        self.load(sends, |view, (device, cid)| {
            Ok(view.get(&keys::send(device, *cid))?.map(
                |SendByCid { id, position, time_ms, digest_high, digest_low }| {
                    let digest = u128::from(digest_high) << 64 | u128::from(digest_low);
                    StoredSend { id, position: Position(position), time_ms, digest }
                },
            ))
        })
    }

    fn heads(&mut self, users: &[Id]) -> Result<Vec<Seq>, Error> {
        self.load(users, |view, user| self.recent.heads.get(user).map_or_else(|| view.head(user), |&head| Ok(head)))
    }
}

impl Writer for Embedded {
    fn ids(&self) -> Snowflakes {
        Snowflakes::resume(WORKER, self.meta.id_ceiling_ms)
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), Error> {
        let meta = Meta { batch: self.meta.batch + 1, id_ceiling_ms: changes.id_ceiling_ms, ..self.meta };
        self.engine.with(|engine| {
            engine.seal_if_full()?;
            // fjall syncs its journal before it lets any read see the batch.
            let mut batch = engine.database.batch().durability(Some(PersistMode::SyncData));
            sorted_records(changes, &meta)
                .into_iter()
                .for_each(|(key, value)| batch.insert(&engine.records, key, value));
            Ok(batch.commit()?)
        })?;
        self.meta = meta;
        self.recent.note(changes);
        Ok(self.witness.note(&meta)?)
    }

    fn reopen(&mut self) -> Result<(), Error> {
        drop(self.engine.replace(None));
        self.recent = Recent::new();
        let engine = Engine::open(&self.path, self.open_files)?;
        let stored = engine.view().get(keys::META)?.unwrap_or_default();
        check_not_behind(stored, self.meta)?;
        self.meta = stored;
        self.engine.replace(Some(engine));
        Ok(())
    }
}

/// fjall applies a batch in this order. Neighbours are cheap to insert together, and a snapshot that sees a synced
/// batch in part, as one taken while a flush ends can, finds all that its records point at.
pub(super) fn sorted_records(changes: &Changes, meta: &Meta) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut records = Vec::with_capacity(changes.messages.len() * 10 + changes.cursors.len() + 1);
    let mut put = |key, value| records.push((key, value));
    let time_ms = changes.time_ms;
    let mut entries = Vec::with_capacity(changes.messages.len());
    for message in &changes.messages {
        let StoredSend { id, position, digest, .. } = message.stored;
        let message_key = keys::message(&message.conversation, position);
        put(message_key.clone(), records::encode_message(&message.encoded));
        let (digest_high, digest_low) = ((digest >> 64) as u64, digest as u64);
        let send = SendByCid { id, position: position.0, time_ms, digest_high, digest_low };
        put(keys::send(&message.sender, message.cid), encode(&send));
        entries.push(encode(&InboxEntry { message_key, time_ms }));
    }
    for entry in &changes.entries {
        put(keys::entry(&entry.user, entry.seq), entries[entry.message].clone());
    }
    for (conversation, head) in &changes.conversations {
        let [first_user_read, second_user_read] = head.read.map(|position| position.0);
        let record =
            records::ConversationHead { position: head.position.0, first_user_read, second_user_read, time_ms };
        put(keys::conversation_head(conversation), encode(&record));
    }
    for conversation in &changes.first_contacts {
        conversation.participants().iter().for_each(|user| put(keys::contact(user, conversation), encode(&())));
    }
    for (user, head) in &changes.heads {
        put(keys::inbox_head(user), encode(&records::InboxHead { seq: head.0 }));
    }
    for (device, cid) in &changes.last_cids {
        put(keys::last_cid(device), encode(&records::LastCid { cid: cid.0, time_ms }));
    }
    for (device, seq) in &changes.cursors {
        put(keys::cursor(device), encode(&records::Cursor { epoch: meta.epoch, seq: seq.0, time_ms }));
    }
    put(keys::META.to_vec(), encode(meta));
    records.sort_unstable();
    records
}
