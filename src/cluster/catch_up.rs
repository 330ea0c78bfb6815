//! Reads the other gateways' commits every second, whether or not Redis has told of them.

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use ringgate_core::shard::ClusterEvent;
use ringgate_store::Error;
use ringgate_store_mysql::{Commits, Round};

use crate::driver::ShardRouter;
use crate::metrics::Metrics;

const INTERVAL: Duration = Duration::from_secs(1);

/// Follows the commits until `done` is disconnected.
pub fn run(mut commits: Commits, router: &ShardRouter, metrics: &Metrics, done: &Receiver<()>) {
    let (mut due, mut has_warned) = (Instant::now(), false);
    while done.recv_deadline(due) == Err(RecvTimeoutError::Timeout) {
        due = Instant::now() + INTERVAL;
        match commits.follow(|epoch, notices| router.deliver_remote_commit(epoch, notices.into_outcomes())) {
            Ok(Round { peers, has_missed }) => {
                has_warned = false;
                metrics.peers.in_mysql.set(peers as i64);
                if has_missed {
                    tracing::warn!(
                        "other gateways' commits are too long past to catch up with; all clients log in again"
                    );
                    router.send_cluster_events(router.for_all(ClusterEvent::Missed));
                }
            }
            // The committer reports why the store is closed.
            Err(Error::Closed) => {}
            Err(error) => {
                metrics.store_failures.inc();
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(%error, "other gateways' commits cannot be read now");
                }
            }
        }
    }
}
