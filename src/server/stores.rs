//! Opens the store that the settings name: to serve from it, or to look after it.

use std::io::{Read, Write};
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Context, ensure};

use super::claims;
use crate::clock::{self, Clock};
use crate::cluster::Member;
use crate::config::Settings;
use crate::driver::PostOffice;
use crate::ledger::Epoch;
use crate::ledger::jobs::{EventKind, Watch};
use crate::metrics::Metrics;
use crate::store::backup::{self, Summary};
use crate::store::embedded::{Embedded, EmbeddedImport, MIN_OPEN_FILES};
use crate::store::mysql::{Mysql, MysqlImport, MysqlSnapshot, Outfit, Server};
use crate::store::{self, Retention, Status, Writer, redis};

/// A store whose threads are running.
pub struct Started {
    pub handle: store::Handle,
    pub threads: Vec<JoinHandle<()>>,
    pub epoch: Epoch,
    /// On MySQL with Redis. It has not started.
    pub member: Option<Member>,
}

/// What the store is, for people. It shows no password.
pub fn describe(settings: &Settings) -> String {
    settings
        .store
        .mysql
        .as_ref()
        .map_or_else(|| format!("store in {}", settings.data_dir.display()), ToString::to_string)
}

/// The caller holds the data folder's lock.
pub(super) fn start(
    settings: &Settings,
    open_files: usize,
    office: PostOffice,
    clock: Clock,
    metrics: Arc<Metrics>,
) -> anyhow::Result<Started> {
    let (folder, retention, cannot) =
        (&settings.data_dir, Retention(settings.store.retention), || cannot_open(settings));
    let status = Status::new(clock, metrics.clone(), settings.store.timeout);
    let (hooks, after_ms) = (&settings.hooks, settings.hooks.undelivered_after.as_millis() as u64);
    let watch = Watch {
        stored: hooks.wants(EventKind::Stored.name()),
        undelivered_after_ms: hooks.wants(EventKind::Undelivered.name()).then_some(after_ms),
    };
    let Some(server) = server(settings)? else {
        let store = Embedded::open(folder, open_files, retention).with_context(cannot)?;
        let (epoch, parts) = (store.epoch(), store.into_parts(ringgate_ring::host::usable_cores()));
        let (handle, threads) = store::start(parts, office, status, watch)?;
        return Ok(Started { handle, threads, epoch, member: None });
    };
    if Embedded::exists(folder) {
        let folder = folder.display();
        tracing::warn!(
            "store.mysql is set, so the embedded store in {folder} is not used; `ringgate store` can move it"
        );
    }
    let outfit = Outfit { has_redis: settings.store.redis.is_some(), secrets: settings.secret_digests()? };
    let store = Mysql::open(server, folder, retention, outfit).with_context(cannot)?;
    tracing::info!("message ids are those of worker {}", store.worker());
    let (epoch, fence, commits) = (store.epoch(), store.fence(), store.commits());
    let parts = store.into_parts(metrics.expiry_lag.clone());
    let Some(url) = &settings.store.redis else {
        let (handle, threads) = store::start(parts, office, status, watch)?;
        return Ok(Started { handle, threads, epoch, member: None });
    };
    let finder = redis::Finder::new(url).context("cannot use store.redis")?;
    let member = Member::new(commits, fence.clone(), finder.clone());
    let cached = redis::attach(finder, parts, member.announcing(office, metrics.clone()), fence, retention, metrics)?;
    let (handle, mut threads) = store::start(cached.parts, cached.post, status, watch)?;
    threads.push(cached.thread);
    Ok(Started { handle, threads, epoch, member: Some(member) })
}

pub fn new_epoch(settings: &Settings) -> anyhow::Result<Epoch> {
    let (folder, now_ms) = (&settings.data_dir, clock::unix_ms());
    let epoch = match server(settings)? {
        Some(server) => Mysql::new_epoch(&server, folder, now_ms),
        None => {
            let _lock = lock_existing(settings)?;
            Embedded::new_epoch(folder, now_ms)
        }
    };
    epoch.with_context(|| cannot_open(settings))
}

pub fn export(settings: &Settings, file: impl Write) -> anyhow::Result<Summary> {
    let cannot = || cannot_open(settings);
    let summary = match server(settings)? {
        Some(server) => backup::export(MysqlSnapshot::take(&server).with_context(cannot)?, file),
        None => {
            let _lock = lock_existing(settings)?;
            backup::export(
                Embedded::open(&settings.data_dir, MIN_OPEN_FILES, Retention::FOREVER).with_context(cannot)?,
                file,
            )
        }
    };
    Ok(summary?)
}

pub fn import(settings: &Settings, file: impl Read, is_move: bool) -> anyhow::Result<Summary> {
    let folder = &settings.data_dir;
    Ok(match server(settings)? {
        Some(server) => backup::import(file, is_move, |origin| MysqlImport::begin(&server, origin))?,
        None => {
            let _lock = claims::lock_folder(folder)?;
            backup::import(file, is_move, |origin| EmbeddedImport::begin(folder, origin))?
        }
    })
}

fn server(settings: &Settings) -> anyhow::Result<Option<Server>> {
    let server = settings.store.mysql.as_ref().map(|url| Server::new(url, settings.store.timeout));
    server.transpose().context("cannot use store.mysql")
}

fn lock_existing(settings: &Settings) -> anyhow::Result<std::fs::File> {
    let folder = &settings.data_dir;
    ensure!(
        Embedded::exists(folder),
        "there is no store in {}; give the gateway's --data-dir or --config",
        folder.display()
    );
    claims::lock_folder(folder)
}

fn cannot_open(settings: &Settings) -> String {
    format!("cannot open the {}", describe(settings))
}
