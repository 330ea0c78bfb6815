//! Which sockets to check for a reset that their recv has missed.
//!
//! A multishot recv can miss a reset that comes just as it takes the last bytes, and then waits for ever. Any send fails
//! on such a socket, and so does an empty one, which is the check. It is kept for the sockets that then stay
//! silent both ways, which spares a busy ring a request for each message.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::Key;

const SILENCE: Duration = Duration::from_millis(500);
/// An idle ring wakes this much later, and so once for many sockets.
const SLACK: Duration = Duration::from_millis(100);

/// Each socket once, with when to look at it.
#[derive(Default)]
pub struct Doubts(VecDeque<(Key, Instant)>);

/// One socket's. In all but `None` it is among the [`Doubts`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Doubt {
    #[default]
    None,
    Open,
    /// It has been read dry again since.
    Renewed,
    /// A send has gone out since.
    Settled,
}

impl Doubts {
    pub fn note_read_dry(&mut self, key: Key, doubt: &mut Doubt, now: Instant) {
        if *doubt == Doubt::None {
            self.0.push_back((key, now + SILENCE));
        }
        *doubt = if *doubt == Doubt::None { Doubt::Open } else { Doubt::Renewed };
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Key> {
        self.0.pop_front_if(|(_, due)| *due <= now).map(|(key, _)| key)
    }

    /// For a socket that has come due.
    pub fn needs_check(&mut self, key: Key, doubt: &mut Doubt, now: Instant) -> bool {
        let was = std::mem::take(doubt);
        if was == Doubt::Renewed {
            self.note_read_dry(key, doubt, now);
        }
        was == Doubt::Open
    }

    pub fn time_left(&self, now: Instant) -> Duration {
        self.0.front().map_or(Duration::MAX, |(_, due)| (*due + SLACK).saturating_duration_since(now))
    }
}

impl Doubt {
    pub fn note_send(&mut self) {
        if *self != Self::None {
            *self = Self::Settled;
        }
    }
}
