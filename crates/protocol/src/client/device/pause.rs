//! The wait after a request was refused for now.

use crate::Now;
use crate::client::backoff::Backoff;
use crate::wire::Problem;

pub struct Pause {
    backoff: Backoff,
    until_ms: Option<u64>,
}

impl Pause {
    pub fn new(seed: u64) -> Self {
        Self { backoff: Backoff::new(seed), until_ms: None }
    }

    pub fn until_ms(&self) -> Option<u64> {
        self.until_ms
    }

    pub fn handle_refusal(&mut self, now: Now, problem: &Problem) {
        // Refusals that come together back off once.
        let backoff_ms = if self.until_ms.is_none() { self.backoff.next_ms() } else { 0 };
        self.until_ms = self.until_ms.max(Some(now.ms + u64::from(problem.retry_after_ms) + backoff_ms));
    }

    pub fn handle_success(&mut self) {
        self.backoff.reset();
    }

    pub fn is_over(&mut self, now: Now) -> bool {
        self.until_ms.take_if(|until_ms| now.ms >= *until_ms);
        self.until_ms.is_none()
    }
}
