//! `ringgate store`: looks after the store that the settings name, with no gateway around it.

use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use nix::unistd::{Gid, Uid, setfsgid, setfsuid};
use ringgate_config::Settings;
use ringgate_core::clock;
use ringgate_core::ledger::{Epoch, Periods};
use ringgate_store::backup::{self, Summary};
use ringgate_store::{Aging, RetentionChange};
use ringgate_store_embedded::{Embedded, EmbeddedImport};
use ringgate_store_mysql::{Mysql, MysqlAging, MysqlImport, MysqlSnapshot, Server};

use super::claims;
use super::stores::{cannot_open, server};

/// The format of the store, if there is one. It changes nothing, and a gateway may be running.
pub fn format(settings: &Settings) -> anyhow::Result<Option<u32>> {
    match server(settings)? {
        Some(server) => Mysql::format(&server).with_context(|| cannot_open(settings)),
        None => {
            // A folder that cannot be read must not pass for an empty one.
            settings.data_dir.join(claims::LOCK_FILE).try_exists().with_context(|| cannot_open(settings))?;
            Ok(Embedded::format(&settings.data_dir))
        }
    }
}

pub fn migrate(settings: &Settings) -> anyhow::Result<()> {
    on_existing(settings, |server| {
        server
            .map_or_else(|| Embedded::migrate(&settings.data_dir), Mysql::migrate)
            .with_context(|| cannot_open(settings))
    })
}

pub fn new_epoch(settings: &Settings) -> anyhow::Result<Epoch> {
    let (folder, now_ms) = (&settings.data_dir, clock::unix_ms());
    on_existing(settings, |server| {
        let epoch = match server {
            Some(server) => Mysql::new_epoch(server, folder, now_ms),
            None => Embedded::new_epoch(folder, now_ms),
        };
        epoch.with_context(|| cannot_open(settings))
    })
}

/// Works the change out, and makes it if `confirm` returns no error.
pub fn set_retention(
    settings: &Settings,
    asked: Periods,
    confirm: impl FnOnce(&RetentionChange) -> anyhow::Result<()> + Send,
) -> anyhow::Result<RetentionChange> {
    let cannot = || cannot_open(settings);
    on_existing(settings, |server| {
        let store: Option<Box<dyn Aging>> = match server {
            Some(server) => MysqlAging::connect(server).with_context(cannot)?.map(|store| Box::new(store) as _),
            None => {
                let store = Embedded::open_as_it_is(&settings.data_dir).with_context(cannot)?;
                store.is_current().then(|| Box::new(store) as _)
            }
        };
        let Some(mut store) = store else {
            bail!(
                "{}: no gateway of this version has served it; start one first, or run `ringgate store migrate`",
                cannot()
            );
        };
        let change = RetentionChange::plan(&mut *store, asked, clock::unix_ms())?;
        confirm(&change)?;
        store.record(change.after)?;
        Ok(change)
    })
}

pub fn export(settings: &Settings, file: impl Write + Send) -> anyhow::Result<Summary> {
    let cannot = || cannot_open(settings);
    on_existing(settings, |server| {
        Ok(match server {
            Some(server) => backup::export(MysqlSnapshot::take(server).with_context(cannot)?, file)?,
            None => backup::export(Embedded::open_as_it_is(&settings.data_dir).with_context(cannot)?, file)?,
        })
    })
}

pub fn import(settings: &Settings, file: impl Read + Send, is_move: bool) -> anyhow::Result<Summary> {
    let folder = &settings.data_dir;
    match server(settings)? {
        Some(server) => Ok(backup::import(file, is_move, |origin| MysqlImport::begin(&server, origin))?),
        None => as_owner_of(folder, || {
            let _lock = claims::lock_folder(folder)?;
            Ok(backup::import(file, is_move, |origin| EmbeddedImport::begin(folder, origin))?)
        }),
    }
}

/// Runs `work` with the MySQL server, or else with the lock of a data folder that holds a store.
fn on_existing<T: Send>(
    settings: &Settings,
    work: impl FnOnce(Option<&Server>) -> anyhow::Result<T> + Send,
) -> anyhow::Result<T> {
    if let Some(server) = server(settings)? {
        return work(Some(&server));
    }
    let folder = &settings.data_dir;
    ensure!(
        Embedded::exists(folder),
        "there is no store in {}; give the gateway's --data-dir or --config",
        folder.display()
    );
    as_owner_of(folder, || {
        let _lock = claims::lock_folder(folder)?;
        work(None)
    })
}

/// Runs `work` so that the files which it makes belong to the gateway's user, also if root has given the command.
/// Otherwise the gateway could not open them.
fn as_owner_of<T: Send>(folder: &Path, work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
    // The lock file is the gateway's own, while the folder may be a volume of another user.
    let found = folder.join(claims::LOCK_FILE).metadata().or_else(|_| folder.metadata());
    let Some(owner) = found.ok().filter(|_| Uid::effective().is_root()) else {
        return work();
    };
    // The change holds for one thread and those that it starts, so the caller can still write the backup's file.
    let as_owner = || {
        setfsgid(Gid::from_raw(owner.gid()));
        setfsuid(Uid::from_raw(owner.uid()));
        work()
    };
    std::thread::scope(|scope| scope.spawn(as_owner).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
