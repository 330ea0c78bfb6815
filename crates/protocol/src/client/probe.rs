//! Finds a connection that has died in silence, as when a phone changes networks, long before the heartbeat would.
//!
//! A client that waits for an answer and hears nothing sends a ping. If it still hears nothing, it gives up.

use super::Down;
use super::pings::Due;
use crate::Now;

const QUIET_MS: u64 = 4000;
/// How long a ping is given.
pub const PATIENCE_MS: u64 = 8000;
const LONGEST_PATIENCE_MS: u64 = 128_000;

pub struct Probe {
    /// Since when an answer is owed and nothing has been heard.
    quiet_since_ms: Option<u64>,
    gives_up_at_ms: Option<u64>,
    owes_pong: bool,
    /// How long silence is borne. It doubles with each connection given up, or a large frame could never cross a very
    /// slow link.
    patience_ms: u64,
}

impl Probe {
    pub fn new() -> Self {
        Self { quiet_since_ms: None, gives_up_at_ms: None, owes_pong: false, patience_ms: PATIENCE_MS }
    }

    pub fn due_ms(&self) -> Option<u64> {
        self.gives_up_at_ms.or(self.quiet_since_ms.map(|since_ms| since_ms + QUIET_MS))
    }

    /// Records that the gateway now owes an answer.
    pub fn expect(&mut self, now: Now) {
        self.quiet_since_ms.get_or_insert(now.ms);
    }

    /// Asks for a ping now, unless one is being waited for.
    pub fn test(&mut self, now: Now) -> Due {
        if self.gives_up_at_ms.is_some() {
            return Due::Nothing;
        }
        self.expect(now);
        self.gives_up_at_ms = Some(now.ms + self.patience_ms);
        self.owes_pong = true;
        Due::Ping
    }

    pub fn handle_welcome(&mut self) {
        *self = Self { patience_ms: self.patience_ms, ..Self::new() };
    }

    pub fn handle_frame(&mut self, now: Now, kind: &Down) {
        let was_prompt = self.quiet_since_ms.is_some_and(|since_ms| now.ms < since_ms + QUIET_MS);
        if was_prompt && matches!(kind, Down::Pong(_) | Down::Sent(_)) {
            self.patience_ms = PATIENCE_MS;
        }
        // Only a pong proves that the link lives. Any other frame may have waited in a buffer since before it died.
        self.owes_pong &= !matches!(kind, Down::Pong(_));
        self.quiet_since_ms = self.owes_pong.then_some(now.ms);
        self.gives_up_at_ms = None;
    }

    pub fn poll(&mut self, now: Now) -> Due {
        if self.due_ms().is_none_or(|due_ms| now.ms < due_ms) {
            return Due::Nothing;
        }
        if self.gives_up_at_ms.is_none() {
            return self.test(now);
        }
        self.patience_ms = (self.patience_ms * 2).min(LONGEST_PATIENCE_MS);
        Due::Reconnect
    }
}
