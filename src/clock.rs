//! The time that rules are handed.

use std::time::{Duration, Instant, SystemTime};

use ringgate_protocol::Now;

/// What the clock reads at first. So a time from before this process, of a connection that it has taken over, is no
/// negative number.
const START: Duration = Duration::from_hours(31 * 24);

/// Copies share an origin, so their readings can be compared across threads.
#[derive(Clone, Copy)]
pub struct Clock {
    origin: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { origin: Instant::now() }
    }

    pub fn now(self) -> Now {
        Now { ms: (START + self.origin.elapsed()).as_millis() as u64, unix_ms: unix_ms() }
    }

    pub fn elapsed_ns(self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }
}

pub fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
