//! The default store, in the data folder. The caller holds the folder's lock.

mod aging;
mod engine;
mod expiry;
mod jobs;
mod keys;
mod migration;
mod recent;
mod records;
mod transfer;
mod view;
mod writer;

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use ringgate_core::clock;
use ringgate_core::ledger::{self, Changes, Epoch, Outcome, Periods, Read, Record, Retention, counters};
use ringgate_core::snowflake;
use ringgate_store::{CommitMarker, EpochWatermarks, Error, FORMAT, Parts, Reader, Writer, random};

use engine::{Engine, Expiry, Place};
use expiry::EmbeddedSweeper;
use recent::Recent;
use records::Meta;
pub use transfer::EmbeddedImport;
use view::View;

const STORE_FOLDER: &str = "store";
const COMMIT_MARKER_FILE: &str = "last-batch";
/// With fewer, one read could close the tables that it needs next.
pub const MIN_OPEN_FILES: usize = 10;

pub struct Embedded {
    place: Place,
    engine: Shared,
    commit_marker: CommitMarker,
    watermarks: EpochWatermarks,
    /// As of the last batch known to be committed.
    meta: Meta,
    recent: Recent,
}

#[derive(Clone)]
pub struct EmbeddedReader {
    engine: Shared,
    epoch: Epoch,
    expiry: Expiry,
}

/// Empty from a failure until the store has been reopened.
#[derive(Clone)]
struct Shared(Arc<RwLock<Option<Engine>>>);

impl Embedded {
    /// Opens the store in `data_dir` for a gateway, and makes or migrates it if need be. It keeps up to `open_files`
    /// table files open.
    pub fn open(data_dir: &Path, open_files: usize, asked: Periods) -> Result<Self, Error> {
        let mut store = Self::open_checked(data_dir, open_files)?;
        if store.meta.retention.is_none() && store.meta.batch > 0 {
            asked.check_as_first()?;
        }
        if !store.is_current() {
            store.bring_up_to_date()?;
        }
        store.meta.retention = Some(Retention::settle(store.meta.retention, asked, store.meta.store_ms)?);
        store.write_meta(store.meta.id_ceiling_ms, Vec::new())?;
        Ok(store)
    }

    /// Opens it for a command, in the format that it has.
    pub fn open_as_it_is(data_dir: &Path) -> Result<Self, Error> {
        Self::open_checked(data_dir, MIN_OPEN_FILES)
    }

    pub fn migrate(data_dir: &Path) -> Result<(), Error> {
        Self::open_as_it_is(data_dir)?.bring_up_to_date()
    }

    /// Starts a new history from what the store in `data_dir` now holds.
    pub fn new_epoch(data_dir: &Path, unix_ms: u64) -> Result<Epoch, Error> {
        let (mut store, marked) = Self::open_unchecked(data_dir, MIN_OPEN_FILES)?;
        let known_ms = store.meta.id_ceiling_ms.max(marked.unwrap_or_default().id_ceiling_ms);
        let mut records = store.start_clock()?;
        store.meta.epoch = random()?;
        let id_ceiling_ms = snowflake::raised_ceiling_ms(known_ms, unix_ms);
        records.push(counters::raised_floor(id_ceiling_ms));
        store.write_meta(id_ceiling_ms, records)?;
        Ok(store.epoch())
    }

    /// The format of the store in `data_dir`, if there is one. A gateway may have it open, so this goes by the witness.
    pub fn format(data_dir: &Path) -> Option<u32> {
        let is_current =
            CommitMarker::peek::<Meta>(&data_dir.join(COMMIT_MARKER_FILE)).is_some_and(|meta| meta.store_ms > 0);
        Self::exists(data_dir).then_some(if is_current { FORMAT } else { 1 })
    }

    pub fn is_current(&self) -> bool {
        self.meta.store_ms > 0
    }

    pub fn retention(&self) -> Option<Retention> {
        self.meta.retention
    }

    pub fn exists(data_dir: &Path) -> bool {
        [STORE_FOLDER, COMMIT_MARKER_FILE].iter().any(|name| data_dir.join(name).exists())
    }

    pub fn into_parts(self, cores: usize) -> Parts<Self, EmbeddedReader, EmbeddedSweeper> {
        let readers = vec![self.reader(); (cores / 2).clamp(1, 4)];
        let sweeper = EmbeddedSweeper::new(self.engine.clone(), self.place.expiry.clone(), self.inbox_retention());
        Parts { readers: std::array::repeat(readers), sweeper, writer: self }
    }

    pub fn reader(&self) -> EmbeddedReader {
        EmbeddedReader { engine: self.engine.clone(), epoch: self.epoch(), expiry: self.place.expiry.clone() }
    }

    fn view(&self, engine: &Engine) -> View<'static> {
        View::new(engine, self.epoch(), self.meta.horizon())
    }

    fn inbox_retention(&self) -> Duration {
        self.meta.retention.map_or(Duration::MAX, |retention| retention.inbox().duration())
    }

    fn open_checked(data_dir: &Path, open_files: usize) -> Result<Self, Error> {
        let (mut store, marked) = Self::open_unchecked(data_dir, open_files)?;
        if let Some(marked) = marked {
            check_not_behind(store.meta, marked)?;
        }
        if let Some(loss) = store.watermarks.loss(store.epoch(), store.meta.batch) {
            return Err(Error::Behind(loss));
        }
        // A batch that only raises the ceiling has no number, so its loss would not have been noticed.
        store.meta.id_ceiling_ms = store.meta.id_ceiling_ms.max(marked.unwrap_or_default().id_ceiling_ms);
        Ok(store)
    }

    /// Makes a new store one of this format, and migrates an older one.
    fn bring_up_to_date(&mut self) -> Result<(), Error> {
        let (was_format_1, records) = (self.meta.epoch != 0 && !self.is_current(), self.start_clock()?);
        if self.meta.epoch == 0 {
            self.meta.epoch = random()?;
        }
        self.write_meta(self.meta.id_ceiling_ms, records)?;
        if was_format_1 {
            tracing::info!("the store is now in format {FORMAT}");
        }
        Ok(())
    }

    /// Gives the store a clock if it has none. Returns the records that must be committed with it.
    fn start_clock(&mut self) -> Result<Vec<Record>, Error> {
        if self.is_current() {
            return Ok(Vec::new());
        }
        self.meta.store_ms = ledger::first_store_ms(clock::unix_ms(), self.meta.id_ceiling_ms);
        if self.meta.epoch == 0 { Ok(Vec::new()) } else { self.engine.with(migration::missing_records) }
    }

    fn open_unchecked(data_dir: &Path, open_files: usize) -> Result<(Self, Option<Meta>), Error> {
        let (commit_marker, marked) = CommitMarker::open(&data_dir.join(COMMIT_MARKER_FILE))?;
        let place = place(data_dir.join(STORE_FOLDER), open_files);
        let engine = place.open()?;
        let meta = stored_meta(&engine)?;
        let engine = Shared(Arc::new(RwLock::new(Some(engine))));
        Ok((
            Self {
                place,
                engine,
                commit_marker,
                watermarks: EpochWatermarks::open(data_dir)?,
                meta,
                recent: Recent::new(),
            },
            marked,
        ))
    }

    fn write_meta(&mut self, id_ceiling_ms: u64, records: Vec<Record>) -> Result<(), Error> {
        self.commit(&Changes { id_ceiling_ms, records, ..Changes::default() })?;
        Ok(self.commit_marker.sync()?)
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
        self.engine.with(|engine| ledger::answer(&mut View::new(engine, self.epoch, self.expiry.horizon()), reads))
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

fn place(path: PathBuf, open_files: usize) -> Place {
    Place { path, open_files, expiry: Expiry::new(expiry::has_expired) }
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
