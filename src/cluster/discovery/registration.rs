//! Keeps this gateway's report in etcd, under a lease that outlives it by a few seconds.

use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use ringgate_core::ranking::Report;
use tokio::sync::watch;

use super::etcd::{Etcd, Lease};

/// A killed gateway is listed this long. It leaves a living one time to find another member of etcd.
const LEASE: Duration = Duration::from_secs(6);
/// A warning needs this many clashes in a row, since a restart or an upgrade finds its key under another lease once or
/// twice.
const CLASHES: u32 = 4;

/// What is reported, and whether it is for the last time.
#[derive(Clone)]
pub struct Status {
    pub report: Report,
    pub is_leaving: bool,
}

/// Writes each new status to etcd, until the gateway has left.
pub async fn run(mut etcd: Etcd, mut statuses: watch::Receiver<Status>, is_up: Gauge) {
    let (mut lease, mut has_warned, mut clashes, mut last_tries) = (None, false, 0, etcd.endpoints());
    loop {
        let status = statuses.borrow_and_update().clone();
        match report(&mut etcd, &mut lease, &status).await {
            Ok(_) if status.is_leaving => return,
            Ok(has_clashed) => {
                clashes = if has_clashed { clashes + 1 } else { 0 };
                if clashes == CLASHES {
                    let address = &status.report.address;
                    tracing::warn!("another gateway is listed as {address} too; give each its own cluster.advertise");
                }
                if is_up.set(1) == 0 {
                    tracing::info!("listed in {} as {}", etcd.url(), status.report.address);
                }
                has_warned = false;
            }
            Err(error) => {
                is_up.set(0);
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("cannot report to {}: {error:#}", etcd.url());
                }
                etcd.turn_to_next();
            }
        }
        if status.is_leaving && last_tries > 0 {
            last_tries -= 1;
        } else if statuses.changed().await.is_err() {
            return;
        }
    }
}

/// Writes one report. Returns true if that replaced another gateway's.
async fn report(
    etcd: &mut Etcd,
    current: &mut Option<Lease>,
    Status { report, is_leaving }: &Status,
) -> anyhow::Result<bool> {
    let lease = match current {
        Some(lease) if etcd.keep_alive(lease).await? => lease,
        _ => current.insert(etcd.grant(LEASE).await?),
    };
    // A gateway that leaves reports too, since for some seconds after an outage a deletion alone is not believed.
    let has_clashed = etcd.put(&report.address, &serde_json::to_vec(report)?, lease).await?;
    if *is_leaving {
        etcd.revoke(lease).await?;
    }
    Ok(has_clashed)
}
