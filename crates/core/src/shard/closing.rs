//! Decides when a connection ends because its client has finished, the shard drains, or the buffers are full.

use std::cmp::Reverse;

use ringgate_protocol::Now;
use ringgate_protocol::wire::{Code, Problem};

use super::Key;
use super::context::Context;
use super::state::{Connection, Connections, Phase};

const FULL_RETRY_MS: u32 = 1000;
/// How long an evicted connection has to take the send in flight, and the goodbye behind it.
const EVICTION_GRACE_MS: u64 = 100;

/// How a connection is to end. A part returns this, and the shard carries it out.
pub enum Ending {
    /// The client is told why, and has a moment to read that.
    Goodbye(Problem),
    /// The client has finished, so the connection is closed without a goodbye once its output has gone out.
    Finish,
    /// The socket is closed now.
    Close,
    /// The socket is closed now, and the output that it has not been given is dropped.
    Abort,
}

/// How to end a connection whose client has finished, or that is being drained, once nothing is owed to it.
#[inline]
pub fn ending_if_done(connections: &Connections, key: Key, cx: &Context) -> Option<Ending> {
    let connection = &connections[key];
    let is_busy = match &connection.phase {
        Phase::Closing => {
            return (connection.info.ended && !connection.wire.has_unsent_output()).then_some(Ending::Abort);
        }
        Phase::Greeting { queued } => *queued,
        Phase::Session(session) if !session.awaits_answers() => {
            let (cursor, head) = (&session.cursor, connections.users[session.user].head);
            let can_be_fed = cursor.sent() < head && cursor.room(cx.config.window) > 0;
            !session.takes_frames() || can_be_fed
        }
        _ => return None,
    };
    let is_drained = connection.session().map_or(cx.drain.covers_all(), |session| cx.drain.covers(session));
    if is_drained {
        Some(Ending::Goodbye(cx.drain.problem()))
    } else if !connection.info.ended || is_busy {
        None
    } else if connection.wire.is_between_frames() {
        Some(Ending::Finish)
    } else {
        Some(Ending::Goodbye(Problem::new(Code::BadFrame, "the stream ended in the middle of a frame")))
    }
}

/// Counts what a shard's connections buffer, against `limits.buffered`.
#[derive(Default)]
pub struct BufferBudget {
    bytes: usize,
    /// How much of `bytes` the shared counter has been told.
    published_bytes: usize,
}

impl BufferBudget {
    #[inline]
    pub fn recount(&mut self, connection: &mut Connection) {
        self.release(connection);
        connection.info.counted_bytes = connection.buffered_bytes().try_into().unwrap_or(u32::MAX);
        self.bytes += connection.info.counted_bytes as usize;
    }

    #[inline]
    pub fn release(&mut self, connection: &Connection) {
        self.bytes -= connection.info.counted_bytes as usize;
    }

    /// Brings this shard's share of the gateway's total up to date.
    pub fn publish(&mut self, cx: &Context) {
        let before = std::mem::replace(&mut self.published_bytes, self.bytes);
        if self.bytes > before {
            cx.counters.buffered_bytes.add(self.bytes - before);
        } else if self.bytes < before {
            cx.counters.buffered_bytes.subtract(before - self.bytes);
        }
    }

    /// The connections that buffer most, if the gateway is over its limit and this shard is over its share.
    pub fn connections_to_evict(&self, connections: &Connections, cx: &Context) -> Option<Vec<Key>> {
        let limit = cx.config.buffered_bytes;
        let total = cx.counters.buffered_bytes.get();
        // Eviction goes a tenth below the limit, so that the walk over all connections stays rare.
        let target = limit - limit / 10;
        let share = target / cx.config.homes.count();
        if total <= limit || self.bytes <= share {
            return None;
        }
        let mut by_size: Vec<_> = (connections.iter())
            .filter(|(_, connection)| connection.info.counted_bytes > 0)
            .map(|(key, connection)| (Reverse(connection.info.counted_bytes as usize), key))
            .collect();
        by_size.sort_unstable();
        let mut excess = (total - target).min(self.bytes - share);
        let mut largest = Vec::new();
        for (Reverse(bytes), key) in by_size {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(bytes);
            largest.push(key);
        }
        Some(largest)
    }
}

/// Drops the output that a connection can do without, and says how it has to end to free the rest.
pub fn evict(connection: &mut Connection, now: Now) -> Option<Ending> {
    match connection.phase {
        // The memory of these two is about to leave with them.
        _ if connection.is_detaching() => None,
        Phase::Closed => None,
        Phase::Closing if now.ms < connection.info.since_ms + EVICTION_GRACE_MS => None,
        // Its send is stuck, and keeps its bytes until the close.
        Phase::Closing | Phase::Moving(_) => Some(Ending::Abort),
        Phase::Greeting { .. } | Phase::Session(_) => {
            connection.wire.discard_output();
            Some(Ending::Goodbye(full("the gateway's buffers are full, and this connection holds the most")))
        }
    }
}

pub fn full(reason: impl Into<String>) -> Problem {
    Problem::new(Code::Full, reason).retry_after(FULL_RETRY_MS)
}
