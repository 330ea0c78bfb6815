//! Limits how many reads a shard has with the store. Logins have their own lane, so a crowd of them delays no delivery.

use std::collections::VecDeque;

use super::Key;
use super::state::{Connections, SessionMut};

/// How many reads one lane may have with the store. Further sessions wait their turn.
const MAX_READS: usize = 128;

/// What a session waits to have read.
#[derive(Clone, Copy)]
pub enum ReadKind {
    LoginState,
    Page,
    Posts,
}

#[derive(Default)]
pub struct ReadQueue {
    /// The lane of pages and posts, and the lane of logins.
    lanes: [Lane; 2],
}

#[derive(Default)]
struct Lane {
    /// The sessions that wait, with their serials.
    waiting: VecDeque<(Key, u64, ReadKind)>,
    in_flight: usize,
}

impl ReadQueue {
    pub const LANES: [usize; 2] = [0, 1];

    pub fn push(&mut self, session: &SessionMut, kind: ReadKind) {
        self.lane_of(kind).waiting.push_back((session.key, session.info.serial, kind));
    }

    /// Takes the lane's next waiting session, unless the lane has its fill of reads with the store.
    pub fn pop(&mut self, lane: usize) -> Option<(Key, u64, ReadKind)> {
        let lane = &mut self.lanes[lane];
        if lane.in_flight < MAX_READS { lane.waiting.pop_front() } else { None }
    }

    pub fn note_issued(&mut self, kind: ReadKind) {
        self.lane_of(kind).in_flight += 1;
    }

    pub fn note_finished(&mut self, kind: ReadKind) {
        self.lane_of(kind).in_flight -= 1;
    }

    /// Drops the entries of ended sessions once they are many. They pile up while the store is stalled.
    pub fn prune(&mut self, session_count: usize, connections: &Connections) {
        for lane in self.lanes.iter_mut().filter(|lane| lane.waiting.len() > 3 * session_count + MAX_READS) {
            lane.waiting.retain(|&(key, serial, _)| {
                connections.session_ref(key).is_some_and(|session| session.info.serial == serial)
            });
        }
    }

    #[cfg(test)]
    pub fn in_flight(&self) -> usize {
        self.lanes.iter().map(|lane| lane.in_flight).sum()
    }

    fn lane_of(&mut self, kind: ReadKind) -> &mut Lane {
        &mut self.lanes[usize::from(matches!(kind, ReadKind::LoginState))]
    }
}
