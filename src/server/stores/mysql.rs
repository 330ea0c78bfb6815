//! MySQL as a [`Backend`]. If `store.redis` is set too, the readers get a cache and the gateway joins a cluster.

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use ringgate_config::urls::{MysqlUrl, RedisUrl};
use ringgate_config::{CurrentSecrets, Settings};
use ringgate_core::ledger::{Epoch, Retention};
use ringgate_store::backup::{self, Summary};
use ringgate_store::{Error, FORMAT, SeenBatches, Writer};
use ringgate_store_embedded::Embedded;
use ringgate_store_mysql::redis::{CacheMetrics, Finder, attach};
use ringgate_store_mysql::{DurableState, Mysql, MysqlImport, MysqlRetention, MysqlSnapshot, Server, SharedSettings};

use super::backend::{Backend, OpenStore, RetentionWork, RunningStore, StartContext, Started};
use super::redis_check;
use crate::cluster::ClusterMember;
use crate::server::finding::Finding;
use crate::store_threads;

/// How long the doctor waits for a server.
const DOCTOR_TIMEOUT: Duration = Duration::from_secs(2);

pub struct MysqlBackend<'a> {
    pub settings: &'a Settings,
    pub url: &'a MysqlUrl,
}

struct OpenMysql {
    store: Mysql,
    redis: Option<Finder>,
}

struct RunningMysql(Arc<DurableState>);

impl Backend for MysqlBackend<'_> {
    fn kind(&self) -> u32 {
        1
    }

    fn describe(&self) -> String {
        self.location()
    }

    fn location(&self) -> String {
        self.url.to_string()
    }

    fn cache_location(&self) -> Option<String> {
        self.redis_url().map(ToString::to_string)
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn joins_cluster(&self) -> bool {
        self.redis_url().is_some()
    }

    fn examine(&self) -> Vec<Finding> {
        let mut findings = vec![examine_mysql(self.url, self.settings.store.readers)];
        findings.extend(self.redis_url().map(redis_check::examine));
        findings
    }

    fn open(
        &self,
        _: usize,
        secrets: &CurrentSecrets,
        inherited: Option<SeenBatches>,
    ) -> anyhow::Result<Box<dyn OpenStore>> {
        let server = self.server()?;
        let folder = &self.settings.data_dir;
        if Embedded::exists(folder) {
            let folder = folder.display();
            tracing::warn!(
                "store.mysql is set, so the embedded store in {folder} is not used; `ringgate store` can move it"
            );
        }
        let redis = self.redis_url().map(Finder::new).transpose().context("cannot use store.redis")?;
        let shared = SharedSettings {
            has_redis: redis.is_some(),
            takes_hs256: self.settings.auth.hs256,
            secrets: secrets.clone(),
        };
        let store = Mysql::open(server, folder, self.settings.store.retention_periods(), shared, inherited)
            .with_context(|| self.cannot_open())?;
        tracing::info!("message ids are those of worker {}", store.worker());
        Ok(Box::new(OpenMysql { store, redis }))
    }

    fn check_can_take_over(&self, epoch: Epoch, format: u32) -> anyhow::Result<()> {
        let server = self.server()?;
        let stored = Mysql::stored_epoch(&server).with_context(|| self.cannot_open())?;
        ensure!(stored == Some(epoch), "the {} is not the store that the gateway is serving", self.describe());
        if format < FORMAT {
            Mysql::check_can_migrate(&server, &self.settings.data_dir).with_context(|| self.cannot_open())?;
        }
        Ok(())
    }

    fn format(&self) -> anyhow::Result<Option<u32>> {
        Mysql::format(&self.server()?).with_context(|| self.cannot_open())
    }

    fn migrate(&self) -> anyhow::Result<()> {
        Mysql::migrate(&self.server()?).with_context(|| self.cannot_open())
    }

    fn new_epoch(&self, unix_ms: u64) -> anyhow::Result<Epoch> {
        Mysql::new_epoch(&self.server()?, &self.settings.data_dir, unix_ms).with_context(|| self.cannot_open())
    }

    fn with_retention(&self, work: RetentionWork) -> anyhow::Result<Retention> {
        let store = MysqlRetention::connect(&self.server()?).with_context(|| self.cannot_open())?;
        work(store.map(|store| Box::new(store) as _))
    }

    fn export(&self, file: &mut (dyn Write + Send)) -> anyhow::Result<Summary> {
        let snapshot = MysqlSnapshot::take(&self.server()?).with_context(|| self.cannot_open())?;
        Ok(backup::export(snapshot, file)?)
    }

    fn import(&self, file: &mut (dyn Read + Send), is_move: bool) -> anyhow::Result<Summary> {
        let server = self.server()?;
        Ok(backup::import(file, is_move, |metadata| MysqlImport::begin(&server, metadata))?)
    }
}

impl MysqlBackend<'_> {
    fn server(&self) -> anyhow::Result<Server> {
        Server::new(self.url, self.settings.store.timeout).context("cannot use store.mysql")
    }

    fn redis_url(&self) -> Option<&RedisUrl> {
        self.settings.store.redis.as_ref()
    }
}

impl OpenStore for OpenMysql {
    fn epoch(&self) -> Epoch {
        self.store.epoch()
    }

    fn retention(&self) -> Retention {
        self.store.retention().expect("opening a store records its retention")
    }

    fn start(self: Box<Self>, cx: StartContext) -> anyhow::Result<Started> {
        let Self { store, redis } = *self;
        let StartContext { router, metrics, status, wanted_events, readers } = cx;
        let durable = store.durable();
        let commits = store.commits();
        let inbox_retention = store.inbox_retention();
        let running = Box::new(RunningMysql(durable.clone()));
        let parts = store.into_parts(readers, metrics.expiry_lag.clone());
        let Some(finder) = redis else {
            let (handle, threads) = store_threads::start(parts, router, status, wanted_events)?;
            return Ok(Started { handle, running, threads, member: None });
        };

        // A commit's outcomes then go to the other gateways and into the cache, as well as to the shards.
        let member = ClusterMember::new(commits, durable.clone(), finder.clone());
        let sink = member.announcing_sink(router, metrics.clone());
        let cache_metrics = CacheMetrics {
            hits: metrics.cache_hits.clone(),
            misses: metrics.cache_misses.clone(),
            up: metrics.cache_up.clone(),
        };
        let cached = attach(finder, parts, sink, durable, inbox_retention, cache_metrics)?;
        let (handle, mut threads) = store_threads::start(cached.parts, cached.sink, status, wanted_events)?;
        threads.push(cached.thread);
        Ok(Started { handle, running, threads, member: Some(member) })
    }
}

impl RunningStore for RunningMysql {
    fn progress(&self) -> Result<(Epoch, SeenBatches), Error> {
        let (generation, seen_batches) = self.0.seen_batches().ok_or(Error::Closed)?;
        Ok((generation.epoch, seen_batches))
    }
}

fn examine_mysql(url: &MysqlUrl, readers: Option<usize>) -> Finding {
    let finding = |found: String| Finding::new("MySQL", format!("{url}{found}"), "a server that syncs every commit");
    let ask = |server: Server| Ok((Mysql::examine(&server)?, Mysql::count_connections(&server, readers)?));
    match Server::new(url, DOCTOR_TIMEOUT).and_then(ask) {
        Ok(((version, risks), (needed, allowed))) => {
            let crowded = format!(
                "each gateway opens up to {needed} connections, and the server takes {allowed}; raise its max_connections, or \
                 lower store.readers"
            );
            let durability = if risks.is_empty() { "durable" } else { "a crash can lose acknowledged messages" };
            finding(format!(", version {version}; {durability}"))
                .warn_if(!risks.is_empty(), risks.join(". And "))
                // That leaves room for a small fleet, or for the two processes of an upgrade.
                .warn_if(3 * needed > allowed, crowded)
        }
        Err(error) => finding(format!(": {error}")).fail_if(true, "mend that, or store.mysql"),
    }
}
