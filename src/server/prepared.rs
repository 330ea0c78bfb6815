//! All that a gateway can make and check before it has its ports and its store. What fails here disturbs nobody.

use std::sync::Arc;

use anyhow::Context;
use ringgate_config::Settings;
use ringgate_config::secret::Secret;
use ringgate_core::clock::Clock;
use ringgate_core::ledger::Epoch;
use ringgate_core::shard::{Shard, ShardConfig, SharedCounters};
use ringgate_ring::{Io, Ring};
use tokio::signal::unix::Signal;

use super::os_resources::OsResources;
use super::rings::{self, Rings};
use super::shard_config;
use super::stores::{self, OpenStore};
use crate::cluster::discovery::{self, Etcd};
use crate::jobs::WebhookClient;
use crate::metrics::Metrics;

pub struct Prepared {
    pub io: Io,
    /// There is one ring, and one CPU, for each shard.
    pub rings: Vec<Ring>,
    pub cpus: Vec<usize>,
    pub store_files: usize,
    pub admin_connections: usize,
    pub callbacks: usize,
    pub clock: Clock,
    pub metrics: Arc<Metrics>,
    pub config: Arc<ShardConfig>,
    pub shared_counters: Arc<SharedCounters>,
    pub api_key: Secret,
    pub webhook_client: WebhookClient,
    pub etcd: Option<Etcd>,
}

/// What a gateway needs beyond [`Prepared`]: taken for the first time, or inherited from a running gateway.
pub struct Acquired {
    pub resources: OsResources,
    pub store: Box<dyn OpenStore>,
    pub shards: Vec<Shard>,
}

impl Prepared {
    pub async fn new(settings: &Settings, hang_up: Signal) -> anyhow::Result<Self> {
        settings.cluster.advertised(settings.listen, settings.tls.is_enabled())?;
        let etcd = discovery::etcd_at(&settings.cluster.etcd)?;
        if etcd.is_some() && !stores::choose(settings).joins_cluster() {
            tracing::warn!("without store.mysql and store.redis, the gateways in cluster.etcd share no messages");
        }
        let folder = settings.data_dir.display();
        settings.create_secrets().with_context(|| format!("cannot keep a secret in {folder}"))?;
        let Rings { io, plan, store_files, admin_connections, callbacks, rings } = rings::make(settings)?;
        if let Some(note) = plan.note {
            tracing::info!("{note}");
        }
        if let Some(shortfall) = plan.shortfall {
            tracing::warn!("{shortfall}");
        }
        let (clock, metrics) = (Clock::start_with_past(), Metrics::new(io.name(), plan.capacity.sessions));
        Ok(Self {
            cpus: rings::cpus(plan.shards)?.take(plan.shards).collect(),
            config: Arc::new(shard_config::make(settings, plan.shards, plan.capacity, hang_up, clock, &metrics).await?),
            shared_counters: Arc::default(),
            api_key: settings.api_key()?,
            webhook_client: WebhookClient::new(&settings.hook_key()?, metrics.clone())?,
            io,
            rings,
            store_files,
            admin_connections,
            callbacks,
            clock,
            metrics,
            etcd,
        })
    }

    /// Makes the shards, which have no connections yet.
    pub fn shards(&self, epoch: Epoch) -> Vec<Shard> {
        let shard =
            |index| Shard::new(index, self.config.clone(), self.shared_counters.clone(), epoch, self.clock.now());
        (0..self.rings.len() as u32).map(shard).collect()
    }
}
