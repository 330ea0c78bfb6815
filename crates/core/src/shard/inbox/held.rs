//! Events that wait a moment for their connection's next `Sent`, so that both go out in one packet.
//!
//! A send costs the kernel more than all the rest of a message costs the gateway. Only a connection that has a send with the
//! store is affected, and it waits no longer than that commit takes. So the wait is rare and short on a quiet gateway, and
//! saves most when commits are slow and many clients are waiting.

use std::collections::VecDeque;

use ringgate_protocol::Now;

use crate::shard::Key;
use crate::shard::state::{Connections, SessionMut};

const LONGEST_HOLD_MS: u64 = 20;
/// Output of this size fills a packet anyway.
const MOST_HELD_BYTES: usize = 1400;

/// The connections whose events are held, each with its serial, in the order in which their waits end.
#[derive(Default)]
pub struct HeldEvents(VecDeque<(u64, Key, u64)>);

impl HeldEvents {
    /// Notes an event that has just been written behind `earlier_bytes` of output. Any other output ends the wait.
    pub fn note_event(&mut self, session: &mut SessionMut, earlier_bytes: usize, now: Now) {
        let bytes = session.wire.backlog_bytes();
        let Some(hold) = session.state.answers.hold_mut().filter(|_| bytes < MOST_HELD_BYTES) else {
            return;
        };
        if earlier_bytes == 0 {
            hold.bytes = bytes;
            hold.until_ms = now.ms + LONGEST_HOLD_MS;
            self.0.push_back((hold.until_ms, session.key, session.info.serial));
        } else if hold.bytes == earlier_bytes {
            hold.bytes = bytes;
        }
    }

    pub fn due_ms(&self) -> u64 {
        self.0.front().map_or(u64::MAX, |&(until_ms, ..)| until_ms)
    }

    /// Has the connections whose waits are over send their events in this turn.
    pub fn release_due(&mut self, connections: &mut Connections, now: Now) {
        while let Some((_, key, serial)) = self.0.pop_front_if(|(until_ms, ..)| *until_ms <= now.ms) {
            if let Some(mut session) = connections.session_with_serial(key, serial)
                && session.wire.backlog_bytes() > 0
            {
                session.touch();
            }
        }
    }
}
