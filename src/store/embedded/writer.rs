//! The committer's side: turns a batch's changes into keys and values.

use fjall::PersistMode;
use ringgate_protocol::Position;

use super::recent::Recent;
use super::records::{self, InboxEntry, Meta, Number, SendByCid, encode};
use super::view::View;
use super::{Embedded, check_not_behind, keys};
use crate::ids::Snowflakes;
use crate::ledger::*;
use crate::store::{Error, Writer};

/// One process has the store, so its worker number never varies.
const WORKER: u16 = 0;

impl Writer for Embedded {
    fn epoch(&self) -> Epoch {
        Epoch(self.meta.epoch)
    }

    fn ids(&self) -> Snowflakes {
        Snowflakes::resume(WORKER, self.meta.id_ceiling_ms)
    }

    fn begin(&mut self) -> Result<impl Source<Error = Error>, Error> {
        self.engine.with(|engine| Ok(View { recent: Some(&self.recent), ..engine.view(self.epoch()) }))
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), Error> {
        let batch = self.meta.batch + u64::from(!changes.records.is_empty());
        let meta = Meta { batch, id_ceiling_ms: changes.id_ceiling_ms, ..self.meta };
        self.engine.with(|engine| engine.write(sorted_records(changes, &meta), PersistMode::SyncData))?;
        self.meta = meta;
        changes.records.iter().for_each(|record| self.recent.note(record));
        self.served.note(self.epoch(), batch)?;
        Ok(self.witness.note(&meta)?)
    }

    fn reopen(&mut self) -> Result<(), Error> {
        drop(self.engine.replace(None));
        self.recent = Recent::new();
        let engine = self.place.open()?;
        let stored = engine.meta()?;
        check_not_behind(stored, self.meta)?;
        self.meta = stored;
        self.engine.replace(Some(engine));
        Ok(())
    }
}

/// A key without a value is removed.
///
/// fjall applies a batch in this order. Neighbours are cheap to insert together, and a snapshot that sees a synced
/// batch in part, as one taken while a flush ends can, finds all that its records point at.
pub(super) fn sorted_records(changes: &Changes, meta: &Meta) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
    let mut records = Vec::with_capacity(changes.records.len() * 3 / 2 + 1);
    let mut put = |key, value| records.push((key, value));
    let time_ms = changes.time_ms;
    for record in &changes.records {
        let (key, value) = match *record {
            Record::Message(ref stored) => {
                if let Some((device, cid)) = stored.origin() {
                    put(keys::send(&device, cid), Some(encode(&SendByCid::from(stored.as_send()))));
                }
                (keys::message(&stored.conversation, Position(stored.message.position)), records::wrap(&stored.encoded))
            }
            Record::Entry { ref user, seq, time_ms, ref item } => {
                let (message_key, note) = match item {
                    Item::Message(pointer) => (keys::message(&pointer.conversation, pointer.position), None),
                    Item::Note(note) => (Vec::new(), Some(note.clone())),
                };
                (keys::entry(user, seq), encode(&InboxEntry { message_key, time_ms, note }))
            }
            Record::Inbox { ref user, head, .. } => (keys::inbox_head(user), encode(&Number { number: head.0 })),
            Record::Device { ref device, last_cid, .. } => {
                (keys::last_cid(device), encode(&records::LastCid { cid: last_cid.0, time_ms }))
            }
            Record::Cursor { ref device, seq } => {
                (keys::cursor(device), encode(&records::Cursor { epoch: meta.epoch, seq: seq.0, time_ms }))
            }
            Record::Conversation { ref conversation, head, is_new } => {
                for user in conversation.participants().iter().filter(|_| is_new) {
                    put(keys::contact(user, conversation), Some(encode(&())));
                }
                (keys::conversation_head(conversation), encode(&records::ConversationHead::from(head)))
            }
            Record::Member { ref group, ref user, member } => {
                put(keys::contact(user, &Conversation::Group(group.clone())), member.map(|_| encode(&())));
                put(keys::member(group, user), member.map(|member| encode(&records::Member::from(member))));
                continue;
            }
            Record::Revocation { ref holder, through_s } => {
                (keys::revocation(holder), encode(&Number { number: through_s }))
            }
            Record::Post { ref key, ref post } => (keys::post(key), encode(post)),
        };
        put(key, Some(value));
    }
    put(keys::META.to_vec(), Some(encode(meta)));
    records.sort_unstable();
    records
}
