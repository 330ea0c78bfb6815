//! The committer's side: turns a batch's changes into keys and values.

use std::time::Duration;

use ringgate_core::ledger::*;
use ringgate_core::snowflake::Snowflakes;
use ringgate_protocol::Position;
use ringgate_store::{Error, Space, Writer};

use super::engine::{Batch, Durability, Engine, FreeSpace};
use super::recent::RecentWrites;
use super::records::{self, InboxEntry, Meta, Number, SendByCid, put};
use super::view::View;
use super::{Embedded, caught_up, keys, stored_meta};

/// The worker number in message ids. Only one process has the store, so it never varies.
const WORKER: u16 = 0;
/// The usual size of a record with a short body, for sizing a batch's buffer.
const RECORD_BYTES: usize = 128;
/// The longest pause between commits. While nobody sends, records expire at most this late, and a stop costs the store
/// clock at most this much.
const LONGEST_KEEP_ALIVE: Duration = Duration::from_secs(60);

impl Writer for Embedded {
    fn keep_alive_interval(&self) -> Duration {
        LONGEST_KEEP_ALIVE.min(self.inbox_retention() / 8)
    }

    fn store_ms(&self) -> u64 {
        self.meta.store_ms
    }

    fn epoch(&self) -> Epoch {
        Epoch(self.meta.epoch)
    }

    fn ids(&self) -> Snowflakes {
        Snowflakes::resume(WORKER, self.meta.id_ceiling_ms)
    }

    fn begin(&mut self) -> Result<impl Source<Error = Error>, Error> {
        self.engine.with(|engine| Ok(View { recent: Some(&self.recent), ..self.view(engine) }))
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), Error> {
        let batch = self.meta.batch + u64::from(!changes.records.is_empty());
        let store_ms = self.meta.store_ms.max(changes.store_ms);
        let meta = Meta { batch, id_ceiling_ms: changes.id_ceiling_ms, store_ms, ..self.meta };
        match self.engine.with(|engine| engine.write(&encode(changes, &meta), Durability::Synced)) {
            Ok(pause) => self.throttled += pause,
            Err(Error::DiskFull) => {
                self.advance_clock_on_full_disk(store_ms)?;
                return Err(Error::DiskFull);
            }
            Err(error) => return Err(error),
        }
        self.meta = meta;
        self.config.expiry.set_horizon(meta.horizon());
        changes.records.iter().for_each(|record| self.recent.note(record));
        self.watermarks.note(self.epoch(), batch)?;
        Ok(self.commit_marker.note(&meta)?)
    }

    fn space(&mut self) -> Option<Space> {
        let (store_bytes, FreeSpace { free_bytes, reserve_bytes }) = self.engine.with(Engine::space).ok()?;
        Some(Space { store_bytes, free_bytes, reserve_bytes, throttled: std::mem::take(&mut self.throttled) })
    }

    fn close(&mut self) {
        // The sweeper may be waiting for a flush, and would keep the engine open until that ends.
        _ = self.engine.with(|engine| {
            engine.close();
            Ok(())
        });
        drop(self.engine.replace(None));
    }

    fn reopen(&mut self) -> Result<(), Error> {
        self.close();
        self.recent = RecentWrites::new();
        let (engine, stored) = self.config.open_if(|snapshot| caught_up(stored_meta(snapshot)?, self.meta))?;
        self.meta = stored;
        self.engine.replace(Some(engine));
        Ok(())
    }
}

impl Embedded {
    /// Records must go on expiring on a full disk, since that is what frees it. The store clock is then kept in the commit
    /// marker, which is overwritten in place, so that what has expired does not come back after a restart.
    fn advance_clock_on_full_disk(&mut self, store_ms: u64) -> Result<(), Error> {
        if store_ms > self.meta.store_ms {
            self.meta.store_ms = store_ms;
            self.commit_marker.note(&self.meta)?;
            self.commit_marker.sync()?;
            self.config.expiry.set_horizon(self.meta.horizon());
        }
        Ok(())
    }
}

/// Encodes a commit: its records, and the store's own record.
pub(super) fn encode(changes: &Changes, meta: &Meta) -> Batch {
    let mut batch = encode_records(changes, meta);
    put(&mut batch, &keys::meta(), meta);
    batch
}

pub(super) fn encode_records(changes: &Changes, meta: &Meta) -> Batch {
    let (mut batch, time_ms) = (Batch::with_capacity(changes.records.len() * RECORD_BYTES), changes.time_ms);
    let (out, mut entry) = (&mut batch, InboxEntry::default());
    for record in &changes.records {
        match *record {
            Record::Message(ref stored) => {
                if let Some((device, cid)) = stored.origin() {
                    put(out, &keys::send(&device, cid), &SendByCid::of(stored));
                }
                let key = keys::message(&stored.conversation, Position(stored.message.position));
                records::put_message(out, &key, stored);
            }
            Record::Entry { ref user, seq, stamp, ref item } => {
                entry.message_key.clear();
                entry.note = None;
                (entry.time_ms, entry.lag_ms) = (stamp.unix_ms, stamp.lag_ms());
                match item {
                    Item::Message(to) => {
                        entry.message_key.extend_from_slice(&keys::message(&to.conversation, to.position))
                    }
                    Item::Note(note) => entry.note = Some(note.clone()),
                }
                put(out, &keys::entry(user, seq), &entry);
            }
            Record::Own { ref conversation, ref user, position, count, store_ms } => {
                put(out, &keys::own(conversation, user, position), &records::Own { count, store_ms });
            }
            Record::Inbox { ref user, head, .. } => put(out, &keys::inbox_head(user), &records::InboxHead::from(head)),
            Record::Device { ref device, last_cid, .. } => {
                put(out, &keys::last_cid(device), &records::LastCid { cid: last_cid.0, time_ms });
            }
            Record::Cursor { ref device, seq } => {
                put(
                    out,
                    &keys::cursor(device),
                    &records::Cursor { epoch: meta.epoch, seq: seq.0, store_ms: meta.store_ms },
                );
            }
            Record::Conversation { ref conversation, head, .. } => {
                put(out, &keys::conversation_head(conversation), &records::ConversationHead::from(head));
            }
            Record::Contact { ref user, ref conversation, before, after } => {
                before.inspect(|&rank| out.remove(&keys::contact(user, rank, conversation)));
                after.inspect(|&rank| put(out, &keys::contact(user, rank, conversation), &()));
            }
            Record::Member { ref group, ref user, member } => match member {
                Some(member) => put(out, &keys::member(group, user), &records::Member::from(member)),
                None => out.remove(&keys::member(group, user)),
            },
            Record::Revocation { ref holder, through_s } => {
                put(out, &keys::revocation(holder), &Number { number: through_s })
            }
            Record::Idempotency { ref key, ref record } => put(out, &keys::idempotency(key), record),
            Record::Job { ref before, ref after } => super::jobs::write(out, before.as_deref(), after.as_deref()),
            Record::Destination { ref name, ref destination, .. } => match destination {
                Some(destination) => put(out, &keys::destination(name), destination),
                None => out.remove(&keys::destination(name)),
            },
            Record::Counter { ref name, ref counter, .. } => put(out, &keys::counter(name), counter),
        }
    }
    batch
}
