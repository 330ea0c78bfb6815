//! `ringgate store`: looks after the store that the settings name, with no gateway around it.

use std::io::{Read, Write};

use anyhow::{Context, ensure};

use super::claims;
use super::stores::{cannot_open, server};
use crate::clock;
use crate::config::Settings;
use crate::ledger::Epoch;
use crate::store::Retention;
use crate::store::backup::{self, Summary};
use crate::store::embedded::{Embedded, EmbeddedImport, MIN_OPEN_FILES};
use crate::store::mysql::{Mysql, MysqlImport, MysqlSnapshot};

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

fn lock_existing(settings: &Settings) -> anyhow::Result<std::fs::File> {
    let folder = &settings.data_dir;
    ensure!(
        Embedded::exists(folder),
        "there is no store in {}; give the gateway's --data-dir or --config",
        folder.display()
    );
    claims::lock_folder(folder)
}
