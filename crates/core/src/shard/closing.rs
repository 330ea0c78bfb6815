//! How connections end.

use std::cmp::Reverse;

use ringgate_protocol::wire::{Code, Problem};

use super::drain::draining;
use super::{Key, Login, Phase, Shard};
use crate::transport::Fault;

const FULL_RETRY_MS: u32 = 1000;
/// How long an evicted connection has to take the send in flight, and the goodbye behind it.
const EVICTION_GRACE_MS: u64 = 100;

impl Shard {
    /// The client has sent its last byte. It still gets the answers to what it sent.
    pub fn handle_ended(&mut self, key: Key) {
        self.touch(key).ended = true;
    }

    pub fn handle_broken(&mut self, key: Key) {
        // A socket that is moving is found broken at home, where its place in the lobby is given up.
        if !self.connections[key as usize].is_leaving() {
            self.close(key);
        }
    }

    /// Frees the key. For a socket that was detached, returns what goes home with it.
    pub fn handle_released(&mut self, key: Key) -> Option<Login> {
        let connection = self.connections.remove(key as usize);
        self.wheel.remove(key);
        self.held_bytes -= connection.counted_bytes as usize;
        let Phase::Moving(mut login) = connection.phase else {
            return None;
        };
        (login.wire, login.client) = (connection.wire, connection.client);
        Some(*login)
    }

    pub(super) fn goodbye(&mut self, key: Key, fault: impl Into<Fault>) {
        let (fault, client) = (fault.into(), self.connections[key as usize].client);
        tracing::debug!(shard = self.index, key, %client, reason = ?fault.problem.to_string(), "goodbye");
        self.effects.tally.goodbyes.push(fault.problem.code());
        self.set_phase(key, Phase::Closing);
        self.touch(key).wire.write_goodbye(fault);
    }

    /// Ends a connection that is leaving, or being drained, once nothing is owed to it.
    pub(super) fn leave_if_done(&mut self, key: Key) {
        let connection = &self.connections[key as usize];
        let busy = match &connection.phase {
            Phase::Closing if connection.ended && !connection.wire.is_sending() => {
                if connection.wire.backlog_bytes() == 0 {
                    self.close(key);
                }
                return;
            }
            Phase::Greeting { queued } => *queued,
            Phase::Session(session) if session.answers.is_empty() && session.requests.is_empty() => {
                let (cursor, head) = (&session.cursor, self.users[session.user].head);
                let can_be_fed = cursor.sent() < head && cursor.room(self.config.window) > 0;
                session.joining.is_some() || session.paused.is_some() || can_be_fed
            }
            _ => return,
        };
        if self.is_being_drained(key) {
            self.goodbye(key, draining());
        } else if connection.ended && !busy {
            if !connection.wire.is_between_frames() {
                return self.goodbye(key, Problem::new(Code::BadFrame, "the stream ended in the middle of a frame"));
            }
            self.end_subscriptions(key, None, |_, _| true);
            let connection = self.touch(key);
            let (is_session, wire) = (connection.session().is_some(), &mut connection.wire);
            // Its answers may take longer to read than a closing connection is given.
            if is_session && (wire.is_sending() || wire.backlog_bytes() > 0) {
                return;
            }
            wire.finish();
            if wire.is_sending() || wire.backlog_bytes() > 0 {
                self.set_phase(key, Phase::Closing);
            } else {
                self.close(key);
            }
        }
    }

    /// Past `limits.buffered`, a shard that holds more than its share ends the connections that hold most.
    pub(super) fn relieve_buffers(&mut self) {
        self.publish_held_bytes();
        let limit = self.config.buffered_bytes;
        let total = self.shared_counters.buffered_bytes.get();
        // Relief goes a tenth below the limit, so that the walk over all connections stays rare.
        let target = limit - limit / 10;
        let share = target / self.config.homes.count();
        if total <= limit || self.held_bytes <= share {
            return;
        }
        let mut excess = (total - target).min(self.held_bytes - share);
        let mut holders: Vec<_> = (self.connections.iter())
            .filter(|(_, connection)| connection.counted_bytes > 0)
            .map(|(key, connection)| (Reverse(connection.counted_bytes as usize), key as Key))
            .collect();
        holders.sort_unstable();
        for (Reverse(bytes), key) in holders {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(bytes);
            self.evict(key);
        }
        self.settle_touched();
        self.publish_held_bytes();
    }

    fn evict(&mut self, key: Key) {
        let connection = &mut self.connections[key as usize];
        match connection.phase {
            // Their memory is about to leave with them.
            _ if connection.is_leaving() => {}
            Phase::Closed => {}
            Phase::Closing if self.now.ms < connection.since_ms + EVICTION_GRACE_MS => {}
            // Its send is stuck, and keeps its bytes until the close.
            Phase::Closing | Phase::Moving(_) => self.close(key),
            Phase::Greeting { .. } | Phase::Session(_) => {
                connection.wire.discard_output();
                self.goodbye(key, full("the gateway's buffers are full, and this connection holds the most"));
            }
        }
    }

    pub(super) fn close(&mut self, key: Key) {
        self.set_phase(key, Phase::Closed);
        self.touch(key).wire.abandon_output();
    }

    fn publish_held_bytes(&mut self) {
        let before = std::mem::replace(&mut self.published_bytes, self.held_bytes);
        if self.held_bytes > before {
            self.shared_counters.buffered_bytes.add(self.held_bytes - before);
        } else if self.held_bytes < before {
            self.shared_counters.buffered_bytes.subtract(before - self.held_bytes);
        }
    }
}

pub(super) fn full(reason: impl Into<String>) -> Problem {
    Problem::new(Code::Full, reason).retry_after(FULL_RETRY_MS)
}
