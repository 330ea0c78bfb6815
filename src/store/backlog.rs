//! The writes that wait for a commit, and which of them go next.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use ringgate_protocol::Id;

use crate::ledger::Write;

/// A batch ends with the write that reaches either cap.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_ROWS: usize = 20_000;

/// Users take turns, so one with much to say delays the others by a single write. Cursor saves count as one user.
#[derive(Default)]
pub struct Backlog {
    queues: HashMap<Option<Id>, VecDeque<Write>>,
    turns: VecDeque<Option<Id>>,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn push(&mut self, write: Write) {
        let user = if let Write::Send(send) = &write { Some(send.sender.user.clone()) } else { None };
        match self.queues.entry(user) {
            Entry::Occupied(queue) => queue.into_mut().push_back(write),
            Entry::Vacant(place) => {
                self.turns.push_back(place.key().clone());
                place.insert(VecDeque::from([write]));
            }
        }
    }

    /// The next batch, and the stale writes that were ahead of it or among it.
    pub fn take_batch(&mut self, now_ms: u64) -> (Vec<Write>, Vec<Write>) {
        let (mut batch, mut stale, mut bytes, mut rows) = (Vec::new(), Vec::new(), 0, 0);
        while bytes < BATCH_BYTES
            && rows < BATCH_ROWS
            && let Some(user) = self.turns.pop_front()
        {
            let queue = self.queues.get_mut(&user).expect("whoever has a turn has a queue");
            let write = queue.pop_front().expect("an empty queue is removed");
            if write.is_stale(now_ms) {
                stale.push(write);
            } else {
                bytes += write.bytes();
                rows += write.rows();
                batch.push(write);
            }
            if queue.is_empty() {
                self.queues.remove(&user);
            } else {
                self.turns.push_back(user);
            }
        }
        (batch, stale)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::SendRequest;
    use crate::ledger::memory::send;

    #[test]
    fn a_heavy_sender_keeps_its_order_and_does_not_hold_up_a_light_one() {
        let mut backlog = Backlog::default();
        (1..=256).for_each(|cid| backlog.push(Write::Send(send("heavy", "d", cid, "user:x", &"x".repeat(65_536)))));
        backlog.push(Write::Send(send("light", "d", 0, "user:x", "hi")));

        let mut cids = Vec::new();
        while !backlog.is_empty() {
            let (batch, _) = backlog.take_batch(0);
            assert!(batch.len() <= 65);
            cids.extend(batch.iter().map(|write| if let Write::Send(send) = write { send.cid.0 } else { panic!() }));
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
