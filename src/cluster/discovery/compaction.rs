//! Keeps the gateways' reports from filling etcd. By default it keeps every revision, and refuses all writes once its
//! quota of 2 GB is used up.

use std::time::Duration;

use tokio::time::sleep;

use super::etcd::Etcd;

/// A watch begins at the revision that has just been listed, so it needs only moments of history.
const KEPT_REVISIONS: i64 = 1000;
/// The pauses double from the first to the longest, so a gateway that restarts often gets to compact too.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);

pub async fn run(mut etcd: Etcd) {
    let mut pause = FIRST_PAUSE;
    loop {
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
        // The user may lack the right to see all keys, or somebody else has compacted further.
        if let Err(error) = etcd.compact_if_unshared(KEPT_REVISIONS).await {
            tracing::debug!("the history of {} was not compacted: {error:#}", etcd.url());
            etcd.turn_to_next();
        }
    }
}
