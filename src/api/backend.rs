//! The handles through which the routes reach the rest of the gateway.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::extract::State;
use ringgate_config::secret::Secret;
use ringgate_core::ledger::{self, ask::ListMembers};
use ringgate_core::shard::{Presence, SharedCounters};
use ringgate_protocol::Id;

use super::failure::Failure;
use crate::driver::{ClusterSender, Control, StoreClient};
use crate::jobs::SchedulerHandle;
use crate::metrics::Metrics;

/// The extractor by which a route gets the [`Backend`].
pub(super) type Shared = State<Arc<Backend>>;

pub struct Backend {
    pub api_key: Secret,
    /// The client port.
    pub listen: SocketAddr,
    pub max_group_members: usize,
    pub first_check_ms: u64,
    pub store_client: StoreClient,
    pub cluster_sender: Option<ClusterSender>,
    pub ids: crate::ids::Service,
    pub scheduler: SchedulerHandle,
    pub metrics: Arc<Metrics>,
    pub shared_counters: Arc<SharedCounters>,
    pub control: Arc<Control>,
    pub in_flight: InFlight,
}

/// Counts the requests that a drain has to wait for.
#[derive(Clone, Default)]
pub struct InFlight(Arc<AtomicUsize>);

/// Counts as one request in flight until it is dropped.
pub(super) struct Entered<'a>(&'a AtomicUsize);

impl InFlight {
    pub fn is_empty(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    pub(super) fn enter(&self) -> Entered<'_> {
        self.0.fetch_add(1, Relaxed);
        Entered(&self.0)
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Backend {
    /// The user's devices that are online on any gateway, sorted by device id.
    pub(super) async fn presence(&self, user: Id) -> Result<Vec<Presence>, Failure> {
        let here = self.store_client.router.presence(user.clone()).await;
        let mut online = here.ok_or_else(|| ledger::unavailable("the user's shard is too busy"))?;
        if let Some(cluster_sender) = &self.cluster_sender {
            let alone = || (self.metrics.peers.in_mysql.get() == 0).then(Vec::new);
            let elsewhere = cluster_sender.presence(user).await.or_else(alone);
            online.extend(elsewhere.ok_or_else(|| ledger::unavailable("Redis cannot say who is on other gateways"))?);
        }
        // A device is on two gateways for the moment in which its connection is being replaced. The newer login is
        // kept.
        online.sort_by_key(|one| (one.device.clone(), std::cmp::Reverse(one.since_unix_ms)));
        online.dedup_by(|later, first| later.device == first.device);
        Ok(online)
    }

    pub(super) async fn members(&self, group: Id) -> Result<Vec<Id>, Failure> {
        let members = self.store_client.ask(ListMembers(group.clone())).await?;
        members.ok_or_else(|| ledger::no_such_group(&group).into())
    }
}
