//! Bounds how often one kind of line is logged, so that whoever can cause it cannot flood the log.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A token bucket that threads share. It admits `BURST` lines at once, and then `PER_SECOND`.
#[derive(Default)]
pub struct LogLimit<const PER_SECOND: u64, const BURST: u64> {
    full_at_ms: AtomicU64,
    skipped: AtomicU64,
}

/// Leave to log a line.
pub struct Admitted {
    /// How many lines were left out since the last. It is `None` for 0, so that the line has no such field.
    pub skipped: Option<u64>,
}

impl<const PER_SECOND: u64, const BURST: u64> LogLimit<PER_SECOND, BURST> {
    pub fn admit(&self, now_ms: u64) -> Option<Admitted> {
        let line_ms = 1000 / PER_SECOND;
        let take =
            |full_at_ms: u64| Some(full_at_ms.max(now_ms) + line_ms).filter(|ms| *ms <= now_ms + BURST * line_ms);
        if self.full_at_ms.fetch_update(Relaxed, Relaxed, take).is_err() {
            self.skipped.fetch_add(1, Relaxed);
            return None;
        }
        Some(Admitted { skipped: Some(self.skipped.swap(0, Relaxed)).filter(|skipped| *skipped > 0) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_the_next_line_counts_what_was_left_out() {
        let limit = LogLimit::<2, 3>::default();
        assert_eq!((0..10).filter_map(|_| limit.admit(1000)).count(), 3);
        assert!(limit.admit(1499).is_none());
        assert_eq!(limit.admit(1500).unwrap().skipped, Some(8));
    }
}
