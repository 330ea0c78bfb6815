//! Reads the real clocks. The rules never call this: their callers hand them the time.

use std::time::{Duration, Instant, SystemTime};

use ringgate_protocol::Now;

/// How far from zero a clock with a past starts. It is longer than any deadline.
const PAST: Duration = Duration::from_hours(31 * 24);

/// A monotonic clock. Copies share an origin, so their readings can be compared across threads.
#[derive(Clone, Copy)]
pub struct Clock {
    origin: Instant,
    at_origin: Duration,
}

impl Clock {
    pub fn start() -> Self {
        Self { origin: Instant::now(), at_origin: Duration::ZERO }
    }

    /// Starts a clock well above zero. A connection that is taken over from an earlier process has times from before
    /// this one began, and those must not be negative.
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
    unix_us() / 1000
}

pub fn unix_us() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64)
}
