//! When to ask the app for a token.
//!
//! The time that a token has left is measured on the gateway's clock, since a phone's may be hours off.

use crate::Now;
use crate::client::backoff::Backoff;

/// The shortest wait between two requests for a token. An app that gives the same token again is asked ever sooner,
/// down to this.
const SOONEST_MS: u64 = 500;

pub struct Renewal {
    expires_unix_ms: Option<u64>,
    /// Both clocks at the last `Welcome`, with the gateway's as the wall clock.
    welcomed: Option<Now>,
    /// The gateway's clock less the device's wall clock, which unlike the monotonic one runs while the device sleeps.
    wall_offset_ms: i64,
    due_ms: Option<u64>,
    backoff: Backoff,
}

impl Renewal {
    pub fn new(seed: u64) -> Self {
        Self { expires_unix_ms: None, welcomed: None, wall_offset_ms: 0, due_ms: None, backoff: Backoff::new(seed) }
    }

    pub fn due_ms(&self) -> Option<u64> {
        self.due_ms
    }

    pub fn has_expired(&self, now: Now) -> bool {
        self.expires_unix_ms.is_some_and(|expires| expires <= now.unix_ms.saturating_add_signed(self.wall_offset_ms))
    }

    pub fn take_due(&mut self, now: Now) -> bool {
        self.due_ms.take_if(|due_ms| now.ms >= *due_ms).is_some()
    }

    pub fn handle_token(&mut self, now: Now, expires_unix_ms: Option<u64>) {
        self.expires_unix_ms = expires_unix_ms;
        self.plan(now);
    }

    pub fn handle_welcome(&mut self, now: Now, gateway_unix_ms: u64) {
        self.welcomed = Some(Now { ms: now.ms, unix_ms: gateway_unix_ms });
        self.wall_offset_ms = gateway_unix_ms.wrapping_sub(now.unix_ms).cast_signed();
        self.handle_success();
        self.plan(now);
    }

    pub fn handle_success(&mut self) {
        self.backoff.reset();
    }

    /// The app gave no token, or the gateway did not take it.
    pub fn handle_failure(&mut self, now: Now, retry_after_ms: u32) {
        self.due_ms = Some(now.ms + u64::from(retry_after_ms) + self.backoff.next_ms());
    }

    /// Plans the next request for when two thirds of the token's remaining time have passed. A token with no time left
    /// is for the gateway to refuse.
    fn plan(&mut self, now: Now) {
        self.due_ms = self.expires_unix_ms.zip(self.welcomed).and_then(|(expires_unix_ms, welcomed)| {
            let left_ms = expires_unix_ms.checked_sub(welcomed.unix_ms.saturating_add(now.ms - welcomed.ms))?;
            Some(now.ms + (left_ms / 3 * 2).max(SOONEST_MS))
        });
    }
}
