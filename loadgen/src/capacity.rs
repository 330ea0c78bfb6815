//! The search for the highest rate: double until a step fails, then halve the gap.

use crate::plan::MAX_RATE;

/// The search ends once the gap between a passing and a failing rate is below the rate divided by this.
const PARTS: u64 = 25;

pub struct Search {
    first: u64,
    passed: u64,
    failed: Option<u64>,
}

impl Search {
    pub fn from(first: u64) -> Self {
        Self { first, passed: 0, failed: None }
    }

    pub fn next_rate(&self) -> Option<u64> {
        match (self.passed, self.failed) {
            (0, None) => Some(self.first),
            (passed, None) => (passed < MAX_RATE).then(|| (passed * 2).min(MAX_RATE)),
            (passed, Some(failed)) => (failed - passed > (passed / PARTS).max(1)).then(|| passed.midpoint(failed)),
        }
    }

    pub fn record(&mut self, rate: u64, passed: bool) {
        if passed {
            self.passed = rate;
        } else {
            self.failed = Some(rate);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_ends_within_four_percent_below_the_limit() {
        for limit in [0, 1, 7, 999, 1000, 37_123, MAX_RATE] {
            let (mut search, mut steps) = (Search::from(1000), 0);
            while let Some(rate) = search.next_rate() {
                search.record(rate, rate <= limit);
                steps += 1;
            }
            assert!((limit - limit / PARTS..=limit).contains(&search.passed) && steps < 20, "{limit}");
        }
    }
}
