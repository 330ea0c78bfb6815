//! What a batch of writes does to the stored state, and what reads make of it. No I/O: every store applies the same
//! rules.
//!
//! A store loads the [`State`] that a batch touches, calls [`apply`], commits the [`Changes`] whole, and only then
//! gives out the outcomes.
//!
//! Invariants:
//! - A refused write changes nothing, and no write can fail another.
//! - Positions and seqs rise by one, in the order of the batch. Only claims of jobs go ahead of their turn.

pub mod ask;
pub mod counters;
pub mod jobs;
pub mod memory;

mod busy;
mod conversation;
mod groups;
mod lists;
mod messages;
mod notices;
mod outcomes;
mod queries;
mod receipts;
mod records;
mod requests;
mod retention;
mod revocations;
mod shared_frame;
mod stamp;
mod state;
mod table;

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use ringgate_protocol::wire::Problem;
use ringgate_protocol::{Id, Seq};

use crate::snowflake::Snowflakes;
pub use conversation::*;
use jobs::Event;
pub use messages::{check_message, may_not_send};
pub use notices::Notices;
pub use outcomes::*;
pub use queries::{Span, Tail, View, answer, up_to};
pub use records::*;
pub use requests::*;
pub use retention::{Horizon, Period, Periods, Retention, Shorter};
pub use revocations::*;
pub use shared_frame::SharedFrame;
pub use stamp::{Mark, Stamp, first_store_ms};
pub use state::*;

/// Runs `writes` in order against `state`, which must have been loaded for them.
///
/// If a write uses a record that `state` lacks, the whole batch fails, and there is nothing to store or to announce.
pub fn apply(
    state: State,
    writes: &[Write],
    ids: &mut Snowflakes,
    stamp: Stamp,
) -> Result<(Changes, Vec<Outcome>), NotLoaded> {
    if writes.len() != state.fits {
        return Err(NotLoaded("a write"));
    }
    let mut batch = Batch {
        state,
        ids,
        time_ms: stamp.unix_ms,
        store_ms: stamp.store_ms,
        mark: stamp.mark(),
        records: Vec::with_capacity(writes.len() * 7),
        outcomes: Vec::with_capacity(writes.len() * 3),
        cursors: BTreeMap::new(),
        changed_members: BTreeSet::new(),
        events: Vec::new(),
        awaited: Vec::new(),
    };
    let (claims, others) = (writes.iter().filter(|write| write.is_claim()), writes.iter().zip(1..));
    for (write, count) in claims.map(|claim| (claim, 0)).chain(others.filter(|(write, _)| !write.is_claim())) {
        match *write {
            Write::Send(ref send) => batch.send(send),
            Write::SaveCursors { ticket, epoch, ref cursors } => {
                if epoch == batch.state.epoch {
                    cursors.iter().for_each(|(device, seq)| batch.note_ack(&device.user, *seq));
                    batch.cursors.extend(cursors.iter().cloned());
                }
                batch.outcomes.push(Outcome::CursorsSaved { ticket, saved: true });
            }
            Write::Command { ticket, ref command, .. } => {
                let result = batch.command(command, batch.state.oversized.filter(|_| count == writes.len()));
                batch.outcomes.push(Outcome::Done { ticket, result });
            }
        }
    }
    batch.file_events();
    batch.state.check_no_miss()?;
    Ok(batch.finish())
}

struct Batch<'a> {
    state: State,
    ids: &'a mut Snowflakes,
    time_ms: u64,
    store_ms: u64,
    mark: Mark,
    /// Those that are written once. The rest are made at the end, from what has changed in the state.
    records: Vec<Record>,
    outcomes: Vec<Outcome>,
    cursors: BTreeMap<DeviceKey, Seq>,
    /// Each a group and a user.
    changed_members: BTreeSet<(Id, Id)>,
    /// For the hook, and those that are for it unless an ack comes first.
    events: Vec<Event>,
    awaited: Vec<Event>,
}

impl Batch<'_> {
    fn command(&mut self, command: &Command, oversized: Option<usize>) -> Result<Reply, Problem> {
        match command {
            Command::SendMessages { messages, key } => {
                return self.once(key.as_ref(), |batch| batch.post(messages, oversized)).map(Reply::Sent);
            }
            Command::Job(command) => return self.job_command(command, oversized),
            Command::Count(count) => return Ok(Reply::Number(self.count(count))),
            Command::TakeIds(count) => return Ok(Reply::Number(self.ids.take(self.time_ms, *count))),
            Command::MarkRead { user, conversation, position } => self.mark_read(user, conversation, *position)?,
            Command::ChangeGroup { group, change, max_members } => self.change_group(group, change, *max_members)?,
            Command::Revoke(holder) => self.revoke(holder),
        }
        Ok(Reply::Nothing)
    }

    fn stamp(&self) -> Stamp {
        Stamp { unix_ms: self.time_ms, store_ms: self.store_ms }
    }

    fn append(&mut self, user: &Id, item: Item, content: Content) {
        let head = self.state.heads.get_mut(user);
        *head = head.next();
        let seq = *head;
        self.records.push(Record::Entry { user: user.clone(), seq, stamp: self.stamp(), item });
        self.outcomes.push(Outcome::Notification(Notification::Appended {
            user: user.clone(),
            entry: Entry { seq, mark: self.mark, content },
        }));
    }

    fn append_note(&mut self, user: &Id, note: Content) {
        self.append(user, Item::Note(note.clone()), note);
    }

    fn finish(self) -> (Changes, Vec<Outcome>) {
        let Self { state, ids, time_ms, store_ms, mut records, outcomes, cursors, changed_members, .. } = self;
        records.extend(cursors.into_iter().map(|(device, seq)| Record::Cursor { device, seq }));
        for (group, user) in changed_members {
            records.push(Record::Member { member: state.members.get(&group).get(&user).copied(), group, user });
        }
        for (device, last_cid, is_new) in state.last_cids.into_changed() {
            records.push(Record::Device { device, last_cid, is_new });
        }
        for (conversation, head, is_new) in state.conversations.into_changed() {
            records.push(Record::Conversation { conversation, head, is_new });
        }
        for (key, post, _) in state.posts.into_changed() {
            records.extend(post.map(|post| Record::Idempotency { key, record: post }));
        }
        for (holder, through_s, _) in state.revocations.into_changed() {
            records.extend(through_s.map(|through_s| Record::Revocation { holder, through_s }));
        }
        records.extend(state.heads.into_changed().map(|(user, head, is_new)| Record::Inbox { user, head, is_new }));
        records.extend(state.jobs.into_changed());
        for (name, counter, is_new) in state.counters.into_changed() {
            records.push(Record::Counter { name, counter, is_new });
        }
        (Changes { time_ms, store_ms, id_ceiling_ms: ids.ceiling_ms(), records }, outcomes)
    }
}
