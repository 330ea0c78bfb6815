//! A drain ends a shard's connections: first the sessions, evenly over a time, and then all that is left at once.
//!
//! A connection that is being drained gets its outstanding answers, and then `DRAINING`.

use ringgate_protocol::Now;
use ringgate_protocol::wire::{Code, Problem};

use super::Key;
use super::state::Connections;

const STEP_MS: u64 = 20;

#[derive(Clone, Copy)]
pub enum Drain {
    No,
    /// Logins are refused. The sessions with keys below `next` are being drained, and the others are served as ever.
    Shedding {
        from_ms: u64,
        until_ms: u64,
        sessions: u64,
        shed: u64,
        next: Key,
    },
    All,
}

impl Drain {
    pub fn start_shedding(&mut self, now: Now, until_ms: u64, sessions: usize) {
        if let Self::No = self {
            let from_ms = now.ms.min(until_ms);
            *self = Self::Shedding { from_ms, until_ms, sessions: sessions as u64, shed: 0, next: 0 };
        }
    }

    pub fn start_draining_all(&mut self, connections: &mut Connections) {
        if !self.covers_all() {
            *self = Self::All;
            for key in connections.keys() {
                connections.touch(key);
            }
        }
    }

    pub fn has_begun(&self) -> bool {
        !matches!(self, Self::No)
    }

    pub fn covers_all(&self) -> bool {
        matches!(self, Self::All)
    }

    /// Whether the session at `key` is being drained.
    pub fn covers_session(&self, key: Key) -> bool {
        match *self {
            Self::No => false,
            Self::Shedding { next, .. } => key < next,
            Self::All => true,
        }
    }

    /// Extends the shedding to the sessions that are due by now.
    pub fn advance(&mut self, connections: &mut Connections, now: Now) {
        let Self::Shedding { from_ms, until_ms, sessions, shed, next } = self else {
            return;
        };
        let due = (*sessions * (now.ms - *from_ms + 1)).div_ceil(*until_ms - *from_ms + 1);
        while *shed < due && *next < connections.key_limit() {
            if let Some(mut session) = connections.session(*next) {
                session.touch();
                *shed += 1;
            }
            *next += 1;
        }
    }

    /// How soon more sessions may be due.
    pub fn next_check_ms(&self) -> u64 {
        if let Self::Shedding { .. } = self { STEP_MS } else { u64::MAX }
    }
}

pub fn draining() -> Problem {
    Problem::new(Code::Draining, "the gateway is stopping")
}
