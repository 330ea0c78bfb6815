//! Values that every shard changes in every turn. Each thread has a copy on a cache line of its own, and a scrape adds the
//! copies up, so shards do not take a line from each other.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use prometheus_client::metrics::counter::{Atomic, Counter};

/// Threads beyond this many share copies, which is slower and still right.
const STRIPES: usize = 64;

pub type ShardCounter = Counter<u64, Striped<AtomicU64>>;

#[derive(Debug)]
pub struct Striped<T>(Box<[Stripe<T>]>);

#[derive(Debug, Default)]
#[repr(align(64))]
struct Stripe<T>(T);

impl<T> Striped<T> {
    /// The calling thread's copy.
    pub fn own(&self) -> &T {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static INDEX: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);
        &self.0[INDEX.with(|index| *index)].0
    }

    pub fn sum(&self, part: impl Fn(&T) -> &AtomicU64) -> u64 {
        self.0.iter().map(|stripe| part(&stripe.0).load(Relaxed)).sum()
    }
}

impl<T: Default> Default for Striped<T> {
    fn default() -> Self {
        Self(std::iter::repeat_with(Stripe::default).take(STRIPES).collect())
    }
}

/// An increment returns the earlier value of the thread's own copy.
impl Atomic<u64> for Striped<AtomicU64> {
    fn inc(&self) -> u64 {
        self.inc_by(1)
    }

    fn inc_by(&self, amount: u64) -> u64 {
        self.own().fetch_add(amount, Relaxed)
    }

    fn get(&self) -> u64 {
        self.sum(|count| count)
    }
}
