//! The bounded queues into the store's threads, and what those threads say of themselves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender, bounded};

use super::backlog::Weight;
use crate::clock::Clock;
use crate::ledger::{Outcome, Read, Write};
use crate::metrics::Metrics;

/// Writes waiting for the committer, by [`Write::bytes`]. Beyond it, sends are refused `UNAVAILABLE`.
const QUEUE_BYTES: usize = 128 << 20;
/// Each queue's length in batches, one a shard a turn. Beyond it, requests are `UNAVAILABLE` too.
const QUEUE_BATCHES: usize = 16_384;
const FAILED: &str = "the store has failed and is being reopened";

/// How shards and the API reach the store. Its threads end when the last handle is gone.
#[derive(Clone)]
pub struct Handle {
    writes: Sender<Vec<Write>>,
    reads: Sender<Vec<Read>>,
    queries: Sender<Vec<Read>>,
    _alive: Sender<()>,
    status: Arc<Status>,
}

/// The threads' ends.
pub(super) struct Queues {
    pub writes: Receiver<Vec<Write>>,
    /// Logins and pages.
    pub reads: Receiver<Vec<Read>>,
    /// These can be long, so they have readers of their own and hold up no delivery.
    pub queries: Receiver<Vec<Read>>,
    /// Nothing comes. It ends with the last handle.
    pub alive: Receiver<()>,
}

/// What the store's threads share with the rest.
pub struct Status {
    pub(super) clock: Clock,
    pub(super) metrics: Arc<Metrics>,
    pub(super) failed: AtomicBool,
    /// When the running commit began, or `u64::MAX`.
    pub(super) busy_since_ms: AtomicU64,
    queued_bytes: AtomicUsize,
}

impl Handle {
    pub(super) fn new(clock: Clock, metrics: Arc<Metrics>) -> (Self, Queues) {
        let (queued_bytes, failed, busy_since_ms) = (0.into(), false.into(), u64::MAX.into());
        let status = Arc::new(Status { clock, metrics, queued_bytes, failed, busy_since_ms });
        let (writes, alive) = (bounded(QUEUE_BATCHES), bounded(0));
        let (reads, queries) = (bounded(QUEUE_BATCHES), bounded(QUEUE_BATCHES));
        (
            Self { writes: writes.0, reads: reads.0, queries: queries.0, _alive: alive.0, status },
            Queues { writes: writes.1, reads: reads.1, queries: queries.1, alive: alive.1 },
        )
    }

    pub fn status(&self) -> Arc<Status> {
        self.status.clone()
    }

    /// Queues the writes. If it cannot, it returns their refusals.
    #[must_use]
    pub fn write(&self, writes: Vec<Write>) -> Vec<Outcome> {
        let refuse = |writes: Vec<Write>, reason| writes.iter().map(|write| write.unavailable(reason)).collect();
        if writes.is_empty() || self.status.failed.load(Relaxed) {
            return refuse(writes, FAILED);
        }
        let weight = writes.iter().map(Weight::of).sum();
        let refused = match self.status.enqueued(weight) < QUEUE_BYTES {
            true => self.writes.try_send(writes).err().map(|error| error.into_inner()),
            false => Some(writes),
        };
        refused.map_or_else(Vec::new, |writes| {
            self.status.dequeued(weight);
            refuse(writes, "the store's queue is full")
        })
    }

    /// Queues the reads, and returns the refusals of those for which there is no room.
    #[must_use]
    pub fn read(&self, mut reads: Vec<Read>) -> Vec<Outcome> {
        let queries = reads.extract_if(.., |read| matches!(read, Read::Query { .. })).collect();
        let (depth, mut refusals) = (&self.status.metrics.read_queue, Vec::new());
        for (queue, reads) in [(&self.reads, reads), (&self.queries, queries)] {
            if reads.is_empty() {
                continue;
            }
            depth.inc_by(reads.len() as i64);
            if let Err(refused) = queue.try_send(reads) {
                let reads = refused.into_inner();
                depth.dec_by(reads.len() as i64);
                refusals.extend(reads.iter().map(Read::unavailable));
            }
        }
        refusals
    }
}

impl Status {
    /// Why a message could not be stored within `timeout_ms` now, if it could not.
    pub fn trouble(&self, timeout_ms: u64) -> Option<&'static str> {
        if self.failed.load(Relaxed) {
            return Some(FAILED);
        }
        let busy_ms = self.clock.now().ms.saturating_sub(self.busy_since_ms.load(Relaxed));
        (busy_ms > timeout_ms).then_some("a commit is taking longer than store.timeout")
    }

    pub(super) fn dequeued(&self, weight: Weight) {
        self.metrics.commit_queue.dec_by(weight.writes as i64);
        self.queued_bytes.fetch_sub(weight.bytes, Relaxed);
    }

    /// Returns how many bytes were queued before.
    fn enqueued(&self, weight: Weight) -> usize {
        self.metrics.commit_queue.inc_by(weight.writes as i64);
        self.queued_bytes.fetch_add(weight.bytes, Relaxed)
    }
}
