//! How long to wait before trying again.

const FIRST_MS: u64 = 250;
const LONGEST_MS: u64 = 20_000;

/// Waits drawn from a range that doubles, so that a crowd which failed together does not return together.
pub struct Backoff {
    rng: fastrand::Rng,
    range_ms: u64,
}

impl Backoff {
    pub fn new(seed: u64) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed), range_ms: FIRST_MS }
    }

    pub fn next_ms(&mut self) -> u64 {
        let wait_ms = self.rng.u64(self.range_ms / 8..=self.range_ms);
        self.range_ms = (self.range_ms * 2).min(LONGEST_MS);
        wait_ms
    }

    /// Returns a wait as short as the first one, and does not widen the range.
    pub fn short_ms(&mut self) -> u64 {
        self.rng.u64(FIRST_MS / 8..=FIRST_MS)
    }

    pub fn reset(&mut self) {
        self.range_ms = FIRST_MS;
    }
}
