//! Lists the gateways in etcd, and follows what changes. Whatever goes wrong, it lists them again.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::etcd::Etcd;
use super::roster::Roster;

/// Every gateway reports each second, so a watch that is quiet for this long may have lost its link.
const SILENCE: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub async fn run(mut etcd: Etcd, roster: Arc<Roster>) {
    let mut has_failed = false;
    loop {
        if let Err(error) = follow(&mut etcd, &roster, &mut has_failed).await {
            if !std::mem::replace(&mut has_failed, true) {
                tracing::warn!("cannot watch {}, so the last list of gateways is served: {error:#}", etcd.url());
            }
            etcd.turn_to_next();
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// Lists the gateways and follows the changes, until the watch has been quiet for too long.
async fn follow(etcd: &mut Etcd, roster: &Roster, has_failed: &mut bool) -> anyhow::Result<()> {
    let (all, mut watch) = etcd.list_and_watch().await?;
    if std::mem::take(has_failed) {
        tracing::info!("watching {} again", etcd.url());
        roster.doubt_absences();
    }
    roster.replace(all);
    while let Ok(changes) = timeout(SILENCE, etcd.changes(&mut watch)).await {
        roster.change(changes?);
    }
    Ok(())
}
