//! Which sockets to check for a reset that their recv has missed.
//!
//! A multishot recv can miss a reset that comes just as it takes the last bytes, and then waits for ever. Any send fails
//! on such a socket, and so does an empty one, which is the check. It is kept for the sockets that then stay
//! silent both ways, which spares a busy ring a request for each message.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::Key;

const SILENCE: Duration = Duration::from_millis(500);
/// An idle ring wakes this much later than a check is due, so that one wake-up serves many sockets.
const SLACK: Duration = Duration::from_millis(100);

/// The sockets that may need a check, each listed once with the time at which it is due.
#[derive(Default)]
pub struct ResetChecks(VecDeque<(Key, Instant)>);

/// Whether one socket needs a check. In every state but `None`, the socket is in [`ResetChecks`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ResetCheck {
    #[default]
    None,
    Open,
    /// The socket has been read dry again since it was listed, so its silence begins anew.
    Renewed,
    /// A send has gone out since the socket was listed, and would have found a reset.
    Settled,
}

impl ResetChecks {
    pub fn note_read_dry(&mut self, key: Key, reset_check: &mut ResetCheck, now: Instant) {
        if *reset_check == ResetCheck::None {
            self.0.push_back((key, now + SILENCE));
        }
        *reset_check = if *reset_check == ResetCheck::None { ResetCheck::Open } else { ResetCheck::Renewed };
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Key> {
        self.0.pop_front_if(|(_, due)| *due <= now).map(|(key, _)| key)
    }

    /// Decides whether a socket that has come due is checked now. One that was read again is listed anew.
    pub fn needs_check(&mut self, key: Key, reset_check: &mut ResetCheck, now: Instant) -> bool {
        let was = std::mem::take(reset_check);
        if was == ResetCheck::Renewed {
            self.note_read_dry(key, reset_check, now);
        }
        was == ResetCheck::Open
    }

    pub fn time_left(&self, now: Instant) -> Duration {
        self.0.front().map_or(Duration::MAX, |(_, due)| (*due + SLACK).saturating_duration_since(now))
    }
}

impl ResetCheck {
    pub fn note_send(&mut self) {
        if *self != Self::None {
            *self = Self::Settled;
        }
    }
}
