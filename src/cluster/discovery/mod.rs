//! Which gateways exist, and how busy each is. Every gateway keeps one key in etcd, and watches all of them.

mod compaction;
mod etcd;
mod registration;
mod roster;
mod watcher;

use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus_client::metrics::gauge::Gauge;
use ringgate_config::urls::EtcdUrl;
use ringgate_core::ranking::{Ranking, Report};
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::metrics::Metrics;
pub use etcd::Etcd;
use registration::Status;
use roster::Roster;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// A drain waits this long for etcd. Without it, the lease runs out by itself.
const LEAVE_PATIENCE: Duration = Duration::from_secs(1);

/// This gateway's entry in the list of gateways, and the tasks that keep it up to date.
pub struct Listing {
    leave: Arc<Notify>,
    registration: Option<JoinHandle<()>>,
}

impl Listing {
    /// Starts reporting, and keeps `ranking` up to date. Without etcd, that lists this gateway alone. `measure` makes a
    /// report, whose traffic is filled in here.
    pub fn start(
        etcd: Option<Etcd>,
        ranking: Arc<Ranking>,
        metrics: Arc<Metrics>,
        measure: impl Fn() -> Report + Send + 'static,
    ) -> Self {
        let roster = Arc::new(Roster::new(ranking, metrics.peers.in_etcd.clone()));
        let (status, statuses) = watch::channel(Status { report: measure(), is_leaving: false });
        roster.note_own(statuses.borrow().report.clone());
        let registration = etcd.map(|etcd| {
            tokio::spawn(watcher::run(etcd.clone(), roster.clone()));
            tokio::spawn(compaction::run(etcd.clone()));
            tokio::spawn(registration::run(etcd, statuses, metrics.etcd_up.clone()))
        });
        let leave = Arc::<Notify>::default();
        let leaving = leave.clone();
        tokio::spawn(async move {
            let traffic = || (metrics.received_bytes.get() + metrics.sent_bytes.get(), Instant::now());
            let (mut before, mut is_leaving) = (traffic(), false);
            while !is_leaving {
                is_leaving = timeout(REPORT_INTERVAL, leaving.notified()).await.is_ok();
                let ((bytes, since), measured) = (std::mem::replace(&mut before, traffic()), measure());
                let bytes_per_second = ((before.0 - bytes) as f64 / since.elapsed().as_secs_f64()) as u64;
                let report = Report { bytes_per_second, ready: measured.ready && !is_leaving, ..measured };
                roster.note_own(report.clone());
                status.send_replace(Status { report, is_leaving });
            }
        });
        Self { leave, registration }
    }

    /// Stops reporting, and leaves the key to a successor.
    pub fn abandon(&self) {
        self.registration.iter().for_each(JoinHandle::abort);
    }

    pub async fn leave(&mut self) {
        self.leave.notify_one();
        if let Some(registration) = self.registration.take() {
            _ = timeout(LEAVE_PATIENCE, registration).await;
        }
    }
}

/// Makes a client, or returns `None` if there are no `endpoints`.
pub fn etcd_at(endpoints: &[EtcdUrl]) -> anyhow::Result<Option<Etcd>> {
    (!endpoints.is_empty()).then(|| Etcd::new(endpoints)).transpose()
}

/// Keeps `ranking` up to date, for a process that is no gateway itself.
pub async fn follow(etcd: Etcd, ranking: Arc<Ranking>) {
    watcher::run(etcd, Arc::new(Roster::new(ranking, Gauge::default()))).await;
}
