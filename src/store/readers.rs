//! Answers logins and pages, beside the committer.

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::{Post, Reader};
use crate::ledger::Read;
use crate::metrics::Metrics;

/// Failed reads are tried again by every connection that waits, so their log is thinned out.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

pub fn run(store: &impl Reader, queue: &Receiver<Vec<Read>>, post: &impl Post, metrics: &Metrics) {
    let mut quiet_until = Instant::now();
    for reads in queue {
        metrics.read_queue.dec_by(reads.len() as i64);
        let outcomes = reads.iter().map(|read| {
            store.read(read).unwrap_or_else(|error| {
                metrics.store_failures.inc();
                if Instant::now() >= quiet_until {
                    tracing::error!(%error, "a read failed");
                    quiet_until = Instant::now() + LOG_INTERVAL;
                }
                read.unavailable()
            })
        });
        post.deliver(outcomes.collect());
    }
}
