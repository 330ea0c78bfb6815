//! A histogram of durations on atomics. The library's own takes a lock, which a scrape could hold against a shard.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::registrar::Series;
use super::striped::Striped;

const BOUNDS_US: [u64; 17] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
    5_000_000, 10_000_000, 30_000_000,
];

#[derive(Clone, Debug, Default)]
pub struct Durations(Arc<Striped<Buckets>>);

#[derive(Debug, Default)]
struct Buckets {
    sum_us: AtomicU64,
    /// One count for each bound, and one for all longer durations.
    counts: [AtomicU64; BOUNDS_US.len() + 1],
}

impl Durations {
    pub fn observe(&self, duration: Duration) {
        let (us, buckets) = ((duration.as_nanos() as u64 + 500) / 1000, self.0.own());
        buckets.sum_us.fetch_add(us, Relaxed);
        buckets.counts[BOUNDS_US.partition_point(|bound_us| *bound_us < us)].fetch_add(1, Relaxed);
    }
}

impl Buckets {
    /// The sum, and then each count.
    fn field(&self, index: usize) -> &AtomicU64 {
        if index == 0 { &self.sum_us } else { &self.counts[index - 1] }
    }
}

impl Series for Durations {
    fn counts(&self) -> Vec<u64> {
        (0..BOUNDS_US.len() + 2).map(|index| self.0.sum(|buckets| buckets.field(index))).collect()
    }

    fn add_counts(&self, counts: &[u64]) {
        for (index, count) in counts.iter().enumerate() {
            self.0.own().field(index).fetch_add(*count, Relaxed);
        }
    }
}

impl EncodeMetric for Durations {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let bounds = BOUNDS_US.iter().map(|&bound_us| bound_us as f64 / 1e6).chain([f64::INFINITY]);
        let buckets: Vec<_> = bounds.zip((0..).map(|index| self.0.sum(|buckets| &buckets.counts[index]))).collect();
        let count = buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(
            self.0.sum(|buckets| &buckets.sum_us) as f64 / 1e6,
            count,
            &buckets,
            None,
        )
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
