//! The time that rules are handed.

use std::time::{Duration, Instant, SystemTime};

use ringgate_protocol::Now;

/// Longer than any deadline.
const PAST: Duration = Duration::from_hours(31 * 24);

/// Copies share an origin, so their readings can be compared across threads.
#[derive(Clone, Copy)]
pub struct Clock {
    origin: Instant,
    at_origin: Duration,
}

impl Clock {
    pub fn start() -> Self {
        Self { origin: Instant::now(), at_origin: Duration::ZERO }
    }

    /// So that a time from before this process, of a connection that it takes over, is no negative number.
    pub fn start_with_past() -> Self {
        Self { at_origin: PAST, ..Self::start() }
    }

    pub fn now(self) -> Now {
        Now { ms: self.reading().as_millis() as u64, unix_ms: unix_ms() }
    }

    pub fn elapsed_ns(self) -> u64 {
        self.reading().as_nanos() as u64
    }

    fn reading(self) -> Duration {
        self.at_origin + self.origin.elapsed()
    }
}

pub fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
