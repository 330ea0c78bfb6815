//! The default store, in the data folder. The caller holds the folder's lock.

mod engine;
mod expiry;
mod jobs;
mod keys;
mod recent;
mod records;
mod transfer;
mod view;
mod writer;

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};

use super::served::Served;
use super::witness::Witness;
use super::{Error, Parts, Reader, Retention, Writer, random};
use crate::ledger::{self, Changes, Epoch, Outcome, Read, Record, counters};
use crate::snowflake;
use engine::{Engine, Expiry, Place};
use expiry::EmbeddedSweeper;
use recent::Recent;
pub use records::FORMAT;
use records::Meta;
pub use transfer::EmbeddedImport;
use view::View;

const STORE_FOLDER: &str = "store";
const WITNESS_FILE: &str = "last-batch";
/// With fewer, one read could close the tables that it needs next.
pub const MIN_OPEN_FILES: usize = 10;

pub struct Embedded {
    place: Place,
    engine: Shared,
    witness: Witness,
    served: Served,
    /// As of the last batch known to be committed.
    meta: Meta,
    recent: Recent,
}

#[derive(Clone)]
pub struct EmbeddedReader {
    engine: Shared,
    epoch: Epoch,
    retention: Retention,
}

/// Empty from a failure until the store has been reopened.
#[derive(Clone)]
struct Shared(Arc<RwLock<Option<Engine>>>);

impl Embedded {
    /// Opens the store in `data_dir`, or makes it. It keeps up to `open_files` table files open.
    pub fn open(data_dir: &Path, open_files: usize, retention: Retention) -> Result<Self, Error> {
        let (mut store, witnessed) = Self::open_unchecked(data_dir, open_files, retention)?;
        if let Some(witnessed) = witnessed {
            check_not_behind(store.meta, witnessed)?;
        }
        if let Some(loss) = store.served.loss(store.epoch(), store.meta.batch) {
            return Err(Error::Behind(loss));
        }
        if store.meta.epoch == 0 {
            store.meta.epoch = random()?;
        }
        // A batch that only raises the ceiling has no number, so its loss would not have been noticed.
        let id_ceiling_ms = store.meta.id_ceiling_ms.max(witnessed.unwrap_or_default().id_ceiling_ms);
        store.write_meta(id_ceiling_ms, Vec::new())?;
        Ok(store)
    }

    /// Starts a new history from what the store in `data_dir` now holds.
    pub fn new_epoch(data_dir: &Path, unix_ms: u64) -> Result<Epoch, Error> {
        let (mut store, witnessed) = Self::open_unchecked(data_dir, MIN_OPEN_FILES, Retention::FOREVER)?;
        let known_ms = store.meta.id_ceiling_ms.max(witnessed.unwrap_or_default().id_ceiling_ms);
        store.meta.epoch = random()?;
        let id_ceiling_ms = snowflake::raised_ceiling_ms(known_ms, unix_ms);
        store.write_meta(id_ceiling_ms, vec![counters::raised_floor(id_ceiling_ms)])?;
        Ok(store.epoch())
    }

    pub fn exists(data_dir: &Path) -> bool {
        [STORE_FOLDER, WITNESS_FILE].iter().any(|name| data_dir.join(name).exists())
    }

    pub fn into_parts(self, cores: usize) -> Parts<Self, EmbeddedReader, EmbeddedSweeper> {
        let readers = vec![self.reader(); (cores / 2).clamp(1, 4)];
        let sweeper = EmbeddedSweeper::new(self.engine.clone(), self.place.expiry.retention);
        Parts { readers: std::array::repeat(readers), sweeper, writer: self }
    }

    pub fn reader(&self) -> EmbeddedReader {
        EmbeddedReader { engine: self.engine.clone(), epoch: self.epoch(), retention: self.place.expiry.retention }
    }

    fn view(&self, engine: &Engine) -> View<'static> {
        View::new(engine, self.epoch(), self.place.expiry.retention)
    }

    fn open_unchecked(data_dir: &Path, open_files: usize, retention: Retention) -> Result<(Self, Option<Meta>), Error> {
        let (witness, witnessed) = Witness::open(&data_dir.join(WITNESS_FILE))?;
        let place = place(data_dir.join(STORE_FOLDER), open_files, retention);
        let engine = place.open()?;
        let meta = stored_meta(&engine)?;
        let engine = Shared(Arc::new(RwLock::new(Some(engine))));
        Ok((Self { place, engine, witness, served: Served::open(data_dir)?, meta, recent: Recent::new() }, witnessed))
    }

    fn write_meta(&mut self, id_ceiling_ms: u64, records: Vec<Record>) -> Result<(), Error> {
        self.commit(&Changes { id_ceiling_ms, records, ..Changes::default() })?;
        Ok(self.witness.sync()?)
    }
}

impl EmbeddedReader {
    /// Empties the journal beside the traffic, so that the next opening has little to replay.
    pub fn flush(&self) -> Result<(), Error> {
        self.engine.with(Engine::flush)
    }
}

impl Reader for EmbeddedReader {
    fn read(&mut self, reads: &[Read]) -> Result<Vec<Outcome>, Error> {
        self.engine.with(|engine| ledger::answer(&mut View::new(engine, self.epoch, self.retention), reads))
    }
}

impl Shared {
    fn with<T>(&self, work: impl FnOnce(&Engine) -> Result<T, Error>) -> Result<T, Error> {
        work(self.0.read().expect("no holder panics").as_ref().ok_or(Error::Closed)?)
    }

    fn replace(&self, engine: Option<Engine>) -> Option<Engine> {
        std::mem::replace(&mut self.0.write().expect("no holder panics"), engine)
    }
}

fn place(path: PathBuf, open_files: usize, retention: Retention) -> Place {
    Place { path, open_files, expiry: Expiry { retention, has_expired: expiry::has_expired } }
}

fn stored_meta(engine: &Engine) -> Result<Meta, Error> {
    engine.snapshot().get(&keys::meta())?.map_or_else(|| Ok(Meta::default()), |value| records::decode(&value))
}

fn check_not_behind(stored: Meta, known: Meta) -> Result<(), Error> {
    if stored.epoch != 0 && stored.epoch != known.epoch {
        let (stored, known) = (Epoch(stored.epoch), Epoch(known.epoch));
        return Err(Error::Behind(format!("it holds epoch {stored}, but epoch {known} was last served")));
    }
    if stored.batch < known.batch {
        return Err(Error::Behind(format!(
            "it ends at batch {}, but batch {} was committed",
            stored.batch, known.batch
        )));
    }
    Ok(())
}
