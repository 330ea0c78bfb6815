//! The loop of a reader's thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use ringgate_core::ledger::{Outcome, Read};
use ringgate_store::{Error, OutcomeSink, Reader};

use super::handle::{Reads, Status};

/// Failed reads are tried again by every connection that waits, so their log is thinned out.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

pub struct Reading<R> {
    store: R,
    status: Arc<Status>,
    quiet_until: Instant,
}

impl<R: Reader> Reading<R> {
    pub fn new(store: R, status: Arc<Status>) -> Self {
        Self { store, status, quiet_until: Instant::now() }
    }

    /// Answers the reads in `queue`. It joins waiting batches until it has `at_once` reads.
    pub fn run(mut self, queue: &Receiver<Reads>, at_once: usize, sink: &impl OutcomeSink) {
        for first in queue {
            let (mut reads, mut outcomes, now_ms) = (Vec::new(), Vec::new(), self.status.clock.now().ms);
            for waiting in [first].into_iter().chain(queue.try_iter()) {
                self.status.metrics.read_queue.dec_by(waiting.reads.len() as i64);
                if now_ms > waiting.stale_at_ms {
                    outcomes.extend(waiting.reads.iter().map(Read::unavailable));
                } else {
                    reads.extend(waiting.reads);
                }
                if reads.len() + outcomes.len() >= at_once {
                    break;
                }
            }
            if !reads.is_empty() {
                outcomes.extend(self.answer(&reads));
            }
            sink.deliver(outcomes);
            self.store.finish();
        }
    }

    fn answer(&mut self, reads: &[Read]) -> Vec<Outcome> {
        match self.store.read(reads) {
            Ok(outcomes) => outcomes,
            // One user's damaged record must not fail the others' reads.
            Err(Error::Damaged(_)) if reads.len() > 1 => reads.chunks(1).flat_map(|one| self.answer(one)).collect(),
            Err(_) if self.status.is_release_requested.load(SeqCst) => reads.iter().map(Read::unavailable).collect(),
            Err(error) => {
                self.status.metrics.store_failures.inc_by(reads.len() as u64);
                if Instant::now() >= self.quiet_until {
                    tracing::error!(%error, "a read failed");
                    self.quiet_until = Instant::now() + LOG_INTERVAL;
                }
                reads.iter().map(Read::unavailable).collect()
            }
        }
    }
}
