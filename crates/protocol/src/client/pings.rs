//! The client's heartbeat: a ping each interval, a few more while no pong comes, then a new connection.

use crate::Now;
use crate::wire::Heartbeat;

const DEFAULT_RULES: Heartbeat =
    Heartbeat { interval_ms: 180_000, timeout_ms: 300_000, retry_interval_ms: 20_000, retries: 5 };

pub struct Pings {
    rules: Heartbeat,
    due_ms: u64,
    unanswered: u32,
}

/// What the heartbeat calls for. The variants are in rising order of urgency, so two can be compared.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Due {
    Nothing,
    Ping,
    Reconnect,
}

impl Pings {
    pub fn new(now: Now, rules: Heartbeat) -> Self {
        let usable = rules.interval_ms > 0 && rules.retry_interval_ms > 0;
        let rules = if usable { rules } else { DEFAULT_RULES };
        Self { rules, due_ms: now.ms + u64::from(rules.interval_ms), unanswered: 0 }
    }

    pub fn due_ms(&self) -> u64 {
        self.due_ms
    }

    pub fn handle_pong(&mut self, now: Now) {
        *self = Self::new(now, self.rules);
    }

    pub fn poll(&mut self, now: Now) -> Due {
        if now.ms < self.due_ms {
            return Due::Nothing;
        }
        if self.unanswered > self.rules.retries {
            return Due::Reconnect;
        }
        self.unanswered += 1;
        self.due_ms = now.ms + u64::from(self.rules.retry_interval_ms);
        Due::Ping
    }
}
