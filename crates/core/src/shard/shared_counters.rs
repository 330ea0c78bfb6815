//! The totals across shards, for limits, metrics and routing. They are all the state that shards share.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::disconnects::EndingLog;
use super::subscriber_index::SubscriberIndex;

#[derive(Default)]
pub struct SharedCounters {
    pub(super) ending_log: EndingLog,
    pub sessions: Count,
    /// Connections that are logging in, on their way home, or closing.
    pub lobby: Count,
    pub buffered_bytes: Count,
    pub subscriptions: Count,
    pub subscribers: SubscriberIndex,
}

/// A counter on a cache line of its own, so that changing one does not slow the readers of another.
#[derive(Default)]
#[repr(align(64))]
pub struct Count(AtomicUsize);

impl Count {
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub(super) fn add(&self, amount: usize) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub(super) fn subtract(&self, amount: usize) {
        self.0.fetch_sub(amount, Relaxed);
    }

    /// Adds one, unless the count has reached `limit`.
    pub(super) fn add_one_below(&self, limit: usize) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1)).is_ok()
    }
}
