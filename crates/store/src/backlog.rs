//! The writes that wait for a commit, and which of them go next.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};
use ringgate_core::ledger::{Command, Ticket, Write};
use ringgate_protocol::Id;

/// A batch ends with the write that reaches either cap.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_ROWS: usize = 20_000;

/// The waiting writes, in lanes that take turns. So a user who sends much delays each other user by a single write.
#[derive(Default)]
pub struct Backlog {
    queues: HashMap<Lane, VecDeque<Write>>,
    turns: VecDeque<Lane>,
    /// Whether the last batch had no room for all its writes.
    was_cut: bool,
}

/// A queue whose writes keep their order.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Lane {
    User(Id),
    Saves,
    /// A single request. The backend and the scheduler order their own requests by waiting for the answers.
    Backend(u32, u64),
}

/// The room that writes take in a queue.
#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub writes: usize,
    pub bytes: usize,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn push(&mut self, write: Write) {
        match self.queues.entry(Lane::of(&write)) {
            Entry::Occupied(queue) => queue.into_mut().push_back(write),
            Entry::Vacant(place) => {
                self.turns.push_back(place.key().clone());
                place.insert(VecDeque::from([write]));
            }
        }
    }

    /// Takes back the end of a batch that was too large. Those writes go first in the next batch, after any small ones.
    pub fn put_back(&mut self, writes: Vec<Write>) {
        if writes.is_empty() {
            return;
        }
        self.was_cut = true;
        let mut seen = HashSet::default();
        let first: Vec<Lane> = writes.iter().map(Lane::of).filter(|lane| seen.insert(lane.clone())).collect();
        self.turns.retain(|lane| !seen.contains(lane));
        first.into_iter().rev().for_each(|lane| self.turns.push_front(lane));
        writes.into_iter().rev().for_each(|write| self.queues.entry(Lane::of(&write)).or_default().push_front(write));
    }

    /// Takes the next batch. The second list has the writes that were skipped because their callers have given up.
    pub fn take_batch(&mut self, now_ms: u64) -> (Vec<Write>, Vec<Write>) {
        let (mut batch, mut stale, mut bytes, mut rows) = (Vec::new(), Vec::new(), 0, 0);
        if std::mem::take(&mut self.was_cut) {
            // A wide write, such as a send to a large group, can fill a batch. Small writes go first, since they would
            // otherwise wait for every wide one, and they delay those very little.
            self.turns.make_contiguous().sort_by_cached_key(|lane| self.queues[lane][0].may_be_wide());
        }
        while bytes < BATCH_BYTES
            && rows < BATCH_ROWS
            && let Some(lane) = self.turns.pop_front()
        {
            let queue = self.queues.get_mut(&lane).expect("whoever has a turn has a queue");
            let write = queue.pop_front().expect("an empty queue is removed");
            if write.is_stale(now_ms) {
                stale.push(write);
            } else {
                bytes += write.bytes();
                rows += write.rows();
                batch.push(write);
            }
            if queue.is_empty() {
                self.queues.remove(&lane);
            } else {
                self.turns.push_back(lane);
            }
        }
        (batch, stale)
    }
}

impl Lane {
    fn of(write: &Write) -> Self {
        match write {
            Write::Send(send) => Self::User(send.sender.user.clone()),
            Write::Command { command: Command::MarkRead { user, .. }, .. } => Self::User(user.clone()),
            Write::Command { ticket: Ticket { shard, serial, .. }, .. } => Self::Backend(*shard, *serial),
            Write::SaveCursors { .. } => Self::Saves,
        }
    }
}

impl Weight {
    pub fn of(write: &Write) -> Self {
        Self { writes: 1, bytes: write.bytes() }
    }
}

impl std::iter::Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        weights.fold(Self::default(), |sum, one| Self { writes: sum.writes + one.writes, bytes: sum.bytes + one.bytes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ringgate_core::ledger::SendRequest;
    use ringgate_core::ledger::memory::{backend_message, send};

    fn cids_of(batch: &[Write]) -> Vec<u64> {
        batch.iter().map(|write| if let Write::Send(send) = write { send.cid.0 } else { panic!() }).collect()
    }

    #[test]
    fn what_is_put_back_goes_first_and_keeps_its_order() {
        let mut backlog = Backlog::default();
        let write = |user, cid| Write::Send(send(user, "d", cid, "user:x", ""));
        [("a", 1), ("b", 2), ("a", 3), ("b", 4)].into_iter().for_each(|(user, cid)| backlog.push(write(user, cid)));
        let (mut batch, _) = backlog.take_batch(0);
        [("c", 5), ("a", 6)].into_iter().for_each(|(user, cid)| backlog.push(write(user, cid)));
        backlog.put_back(batch.split_off(1));
        assert_eq!(cids_of(&backlog.take_batch(0).0), [2, 3, 5, 4, 6]);
    }

    #[test]
    fn a_direct_message_does_not_wait_for_a_row_of_wide_posts() {
        let mut backlog = Backlog::default();
        for serial in 0..4 {
            let (ticket, messages) =
                (Ticket { serial, ..Ticket::default() }, vec![backend_message(None, "group:g", "")]);
            backlog.push(Write::Command {
                ticket,
                command: Command::SendMessages { messages, key: None },
                stale_at_ms: 0,
            });
        }
        let (mut batch, _) = backlog.take_batch(0);
        backlog.put_back(batch.split_off(1));
        backlog.push(Write::Send(send("ana", "d", 7, "user:x", "")));
        let (batch, _) = backlog.take_batch(0);
        assert_eq!((cids_of(&batch[..1]), batch.len()), (vec![7], 4));
    }

    #[test]
    fn a_heavy_sender_keeps_its_order_and_does_not_hold_up_a_light_one() {
        let mut backlog = Backlog::default();
        (1..=256).for_each(|cid| backlog.push(Write::Send(send("heavy", "d", cid, "user:x", &"x".repeat(65_536)))));
        backlog.push(Write::Send(send("light", "d", 0, "user:x", "hi")));

        let mut cids = Vec::new();
        while !backlog.is_empty() {
            let (batch, _) = backlog.take_batch(0);
            assert!(batch.len() <= 65);
            cids.extend(cids_of(&batch));
        }
        assert_eq!(cids, [1, 0].into_iter().chain(2..=256).collect::<Vec<_>>());
    }

    #[test]
    fn stale_sends_take_no_room_in_a_batch() {
        let mut backlog = Backlog::default();
        for cid in 0..5000 {
            backlog.push(Write::Send(SendRequest { stale_at_ms: cid, ..send("ana", "d", cid, "user:x", "") }));
        }
        let (batch, stale) = backlog.take_batch(4990);
        assert_eq!((batch.len(), stale.len()), (10, 4990));
    }
}
