//! A drain ends a shard's connections: first the sessions, evenly over a time, and then all that is left at once. An
//! operator can also have a part of the sessions ended in that way, while logins go on.
//!
//! A connection that is being drained gets its outstanding answers, and then `DRAINING`.

use ringgate_protocol::Now;
use ringgate_protocol::wire::{Code, Problem};

use super::Key;
use super::state::{Connections, Session};

const STEP_MS: u64 = 20;
const SESSIONS_PER_TURN: u64 = 2048;

#[derive(Default)]
pub struct Drain {
    stage: Stage,
    shedding: Option<Shedding>,
}

#[derive(Default, PartialEq)]
enum Stage {
    #[default]
    Serving,
    RefusingLogins,
    EndingAll,
}

/// A walk that marks so many `sessions` as draining, in the order of their keys.
struct Shedding {
    from_ms: u64,
    until_ms: u64,
    sessions: u64,
    shed: u64,
    next: Key,
}

impl Drain {
    /// Refuses logins from now on, and sheds all `sessions`.
    pub fn start_stopping(&mut self, now: Now, until_ms: u64, sessions: usize) {
        self.start_shedding(now, until_ms, sessions);
        if self.stage == Stage::Serving {
            self.stage = Stage::RefusingLogins;
        }
    }

    /// Sheds so many `sessions` in place of what was asked for before, unless the shard is stopping.
    pub fn start_shedding(&mut self, now: Now, until_ms: u64, sessions: usize) {
        if self.stage == Stage::Serving {
            let (from_ms, sessions) = (now.ms.min(until_ms), sessions as u64);
            self.shedding = Some(Shedding { from_ms, until_ms, sessions, shed: 0, next: 0 });
        }
    }

    pub fn start_draining_all(&mut self, connections: &mut Connections) {
        if !self.covers_all() {
            *self = Self { stage: Stage::EndingAll, shedding: None };
            for key in connections.keys() {
                connections.touch(key);
            }
        }
    }

    pub fn refuses_logins(&self) -> bool {
        self.stage != Stage::Serving
    }

    pub fn covers_all(&self) -> bool {
        self.stage == Stage::EndingAll
    }

    pub fn covers(&self, session: &Session) -> bool {
        session.is_draining || self.covers_all()
    }

    /// Extends the shedding to the sessions that are due by now.
    pub fn advance(&mut self, connections: &mut Connections, now: Now) {
        let Some(Shedding { from_ms, until_ms, sessions, shed, next }) = &mut self.shedding else {
            return;
        };
        let due = (*sessions * (now.ms - *from_ms + 1)).div_ceil(*until_ms - *from_ms + 1);
        let due = due.min(*sessions).min(*shed + SESSIONS_PER_TURN);
        while *shed < due && *next < connections.key_limit() {
            if let Some(mut session) = connections.session(*next) {
                session.state.is_draining = true;
                session.touch();
                *shed += 1;
            }
            *next += 1;
        }
        self.shedding.take_if(|walk| walk.shed == walk.sessions || walk.next == connections.key_limit());
    }

    /// How soon more sessions may be due.
    pub fn next_check_ms(&self) -> u64 {
        if self.shedding.is_some() { STEP_MS } else { u64::MAX }
    }

    /// What a connection that is being drained is told.
    pub fn problem(&self) -> Problem {
        let reason = match self.stage {
            Stage::Serving => "the gateway is sending some of its clients to the others",
            Stage::RefusingLogins | Stage::EndingAll => "the gateway is stopping",
        };
        Problem::new(Code::Draining, reason)
    }
}
