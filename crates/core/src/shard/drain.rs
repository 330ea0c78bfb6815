//! A drain: first the sessions, evenly over a time, and then all that is left at once.
//!
//! A connection that is being drained gets its outstanding answers, and then `DRAINING`.

use ringgate_protocol::wire::{Code, Problem};

use super::{Key, Shard};

const STEP_MS: u64 = 20;

#[derive(Clone, Copy, Default)]
pub enum Drain {
    #[default]
    No,
    /// Logins are refused. The sessions below `next` are being drained, and the others are served as ever.
    Shedding {
        from_ms: u64,
        until_ms: u64,
        sessions: u64,
        shed: u64,
        next: Key,
    },
    All,
}

impl Shard {
    /// Nothing happens if it has begun already, here and in `drain`.
    pub fn shed_until(&mut self, until_ms: u64) {
        if let Drain::No = self.drain {
            let (from_ms, sessions) = (self.now.ms.min(until_ms), self.sessions as u64);
            self.drain = Drain::Shedding { from_ms, until_ms, sessions, shed: 0, next: 0 };
        }
    }

    pub fn drain(&mut self) {
        if !matches!(std::mem::replace(&mut self.drain, Drain::All), Drain::All) {
            self.keys().into_iter().for_each(|key| _ = self.touch(key));
        }
    }

    pub fn is_drained(&self) -> bool {
        matches!(self.drain, Drain::All) && self.connections.is_empty() && self.saves.is_empty()
    }

    pub(super) fn is_being_drained(&self, key: Key) -> bool {
        match self.drain {
            Drain::No => false,
            Drain::Shedding { next, .. } => key < next && self.connections[key as usize].session().is_some(),
            Drain::All => true,
        }
    }

    pub(super) fn shed_due(&mut self) {
        let Drain::Shedding { from_ms, until_ms, sessions, mut shed, mut next } = self.drain else {
            return;
        };
        let due = (sessions * (self.now.ms - from_ms + 1)).div_ceil(until_ms - from_ms + 1);
        while shed < due && next < self.keys_used {
            if self.connections.get(next as usize).is_some_and(|connection| connection.session().is_some()) {
                self.touch(next);
                shed += 1;
            }
            next += 1;
        }
        self.drain = Drain::Shedding { from_ms, until_ms, sessions, shed, next };
    }

    /// How soon more sessions may be due.
    pub(super) fn shed_check_ms(&self) -> u64 {
        if let Drain::Shedding { .. } = self.drain { STEP_MS } else { u64::MAX }
    }
}

pub(super) fn draining() -> Problem {
    Problem::new(Code::Draining, "the gateway is stopping")
}
