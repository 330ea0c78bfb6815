//! Opens the store that the settings name, and starts its threads.

use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Context, bail, ensure};
use ringgate_config::Settings;
use ringgate_core::clock::Clock;
use ringgate_core::ledger::jobs::{EventKind, WantedEvents};
use ringgate_core::ledger::{Epoch, Retention};
use ringgate_store::{self as store, Writer};
use ringgate_store_embedded::{Embedded, EmbeddedReader};
use ringgate_store_mysql::{ConfigFingerprint, Fence, Marks, Mysql, Server, redis};

use crate::cluster::Member;
use crate::driver::ShardRouter;
use crate::metrics::Metrics;
use crate::store_threads::{self, Status};

/// A store that is open, and whose threads have not started.
pub enum Opened {
    Embedded(Box<Embedded>),
    Mysql(Box<Mysql>, Option<Box<redis::Finder>>),
}

pub struct Started {
    pub running: Running,
    pub threads: Vec<JoinHandle<()>>,
    /// On MySQL with Redis. It has not started.
    pub member: Option<Member>,
}

/// What a hand-over needs of a store whose threads are running.
pub struct Running {
    pub handle: store_threads::Handle,
    kind: Kind,
}

enum Kind {
    Embedded(EmbeddedReader, Epoch),
    Mysql(Arc<Fence>),
}

impl Opened {
    pub fn epoch(&self) -> Epoch {
        match self {
            Self::Embedded(store) => store.epoch(),
            Self::Mysql(store, _) => store.epoch(),
        }
    }

    pub fn retention(&self) -> Retention {
        let recorded = match self {
            Self::Embedded(store) => store.retention(),
            Self::Mysql(store, _) => store.retention(),
        };
        recorded.expect("opening a store records its retention")
    }
}

impl Running {
    pub fn is_on_mysql(&self) -> bool {
        matches!(self.kind, Kind::Mysql(_))
    }

    /// Its epoch, and how far the shards have been told of other gateways' commits. It fails unless the store works.
    pub fn progress(&self) -> anyhow::Result<(Epoch, Marks)> {
        match (&self.kind, self.handle.status().trouble()) {
            (_, Some(trouble)) => bail!(trouble),
            (Kind::Embedded(_, epoch), _) => Ok((*epoch, Marks::new())),
            (Kind::Mysql(fence), _) => {
                Ok(fence.marks().map(|(history, marks)| (history.epoch, marks)).ok_or(store::Error::Closed)?)
            }
        }
    }

    pub fn flush(&self) -> Result<(), store::Error> {
        if let Kind::Embedded(reader, _) = &self.kind { reader.flush() } else { Ok(()) }
    }
}

/// What the store is, for people. It shows no password.
pub fn describe(settings: &Settings) -> String {
    settings
        .store
        .mysql
        .as_ref()
        .map_or_else(|| format!("store in {}", settings.data_dir.display()), ToString::to_string)
}

/// That the settings lead to the store which a running gateway serves in `epoch` and `format`, and that this
/// process can take it over. The running gateway can go on whatever the result.
pub(super) fn check_same(settings: &Settings, epoch: Epoch, format: u32) -> anyhow::Result<()> {
    if format < store::FORMAT {
        settings.store.retention.check_as_first()?;
    }
    if let Some(server) = server(settings)? {
        let stored = Mysql::stored_epoch(&server).with_context(|| cannot_open(settings))?;
        ensure!(stored == Some(epoch), "the {} is not the store that the gateway is serving", describe(settings));
        if format < store::FORMAT {
            Mysql::check_can_migrate(&server, &settings.data_dir).with_context(|| cannot_open(settings))?;
        }
    }
    Ok(())
}

/// The caller holds the data folder's lock. `inherited` comes from the gateway that has lent it.
pub(super) fn open(settings: &Settings, open_files: usize, inherited: Option<Marks>) -> anyhow::Result<Opened> {
    let (folder, retention, cannot) = (&settings.data_dir, settings.store.retention, || cannot_open(settings));
    let Some(server) = server(settings)? else {
        return Ok(Opened::Embedded(Embedded::open(folder, open_files, retention).with_context(cannot)?.into()));
    };
    if Embedded::exists(folder) {
        let folder = folder.display();
        tracing::warn!(
            "store.mysql is set, so the embedded store in {folder} is not used; `ringgate store` can move it"
        );
    }
    let finder = settings.store.redis.as_ref().map(redis::Finder::new).transpose().context("cannot use store.redis")?;
    let fingerprint = ConfigFingerprint { has_redis: finder.is_some(), secrets: settings.secret_digests()? };
    let store = Mysql::open(server, folder, retention, fingerprint, inherited).with_context(cannot)?;
    tracing::info!("message ids are those of worker {}", store.worker());
    Ok(Opened::Mysql(store.into(), finder.map(Box::new)))
}

pub(super) fn start(
    settings: &Settings,
    store: Opened,
    router: ShardRouter,
    clock: Clock,
    metrics: Arc<Metrics>,
) -> anyhow::Result<Started> {
    let status = Status::new(clock, metrics.clone(), settings.store.timeout);
    let (hooks, after_ms) = (&settings.hooks, settings.hooks.undelivered_after.as_millis() as u64);
    let wanted_events = WantedEvents {
        stored: hooks.wants(EventKind::Stored),
        undelivered_after_ms: hooks.wants(EventKind::Undelivered).then_some(after_ms),
    };
    let started = |(handle, threads), kind, member| Started { running: Running { handle, kind }, threads, member };
    let (store, finder) = match store {
        Opened::Embedded(store) => {
            let kind = Kind::Embedded(store.reader(), store.epoch());
            let parts = store.into_parts(ringgate_ring::host::usable_cores());
            return Ok(started(store_threads::start(parts, router, status, wanted_events)?, kind, None));
        }
        Opened::Mysql(store, finder) => (store, finder),
    };
    let (fence, commits, inbox_retention) = (store.fence(), store.commits(), store.inbox_retention());
    let (kind, parts) = (Kind::Mysql(fence.clone()), store.into_parts(metrics.expiry_lag.clone()));
    let Some(finder) = finder else {
        return Ok(started(store_threads::start(parts, router, status, wanted_events)?, kind, None));
    };
    let member = Member::new(commits, fence.clone(), (*finder).clone());
    let post = member.announcing(router, metrics.clone());
    let (hits, misses, up) = (metrics.cache_hits.clone(), metrics.cache_misses.clone(), metrics.cache_up.clone());
    let cached = redis::attach(*finder, parts, post, fence, inbox_retention, redis::CacheMetrics { hits, misses, up })?;
    let mut started =
        started(store_threads::start(cached.parts, cached.post, status, wanted_events)?, kind, Some(member));
    started.threads.push(cached.thread);
    Ok(started)
}

pub(super) fn server(settings: &Settings) -> anyhow::Result<Option<Server>> {
    let server = settings.store.mysql.as_ref().map(|url| Server::new(url, settings.store.timeout));
    server.transpose().context("cannot use store.mysql")
}

pub(super) fn cannot_open(settings: &Settings) -> String {
    format!("cannot open the {}", describe(settings))
}
