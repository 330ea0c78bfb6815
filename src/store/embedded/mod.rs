//! The default store: fjall, in the data folder. The caller holds the folder's lock.

mod engine;
mod keys;
mod reader;
mod records;
mod witness;
mod writer;

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};

use super::Error;
use crate::ids;
use crate::ledger::{Changes, Epoch};
use engine::{Engine, View};
pub use reader::EmbeddedReader;
use records::Meta;
use witness::Witness;
use writer::Recent;

const STORE_FOLDER: &str = "store";
const WITNESS_FILE: &str = "last-batch";
/// The fewest files that fjall agrees to keep open.
pub const MIN_OPEN_FILES: usize = 10;

pub struct Embedded {
    path: PathBuf,
    open_files: usize,
    engine: Shared,
    witness: Witness,
    /// As of the last batch known to be committed.
    meta: Meta,
    recent: Recent,
}

/// Empty from a failure until the store has been reopened.
#[derive(Clone)]
struct Shared(Arc<RwLock<Option<Engine>>>);

impl Embedded {
    /// Opens the store in `data_dir`, or makes it. It keeps up to `open_files` table files open.
    pub fn open(data_dir: &Path, open_files: usize) -> Result<Self, Error> {
        let (mut store, witnessed) = Self::open_unchecked(data_dir, open_files)?;
        if let Some(witnessed) = witnessed {
            check_not_behind(store.meta, witnessed)?;
        }
        if store.meta.batch == 0 {
            store.meta.epoch = random_epoch()?;
        }
        store.write_meta(store.meta.id_ceiling_ms)?;
        Ok(store)
    }

    /// Starts a new history from what the store in `data_dir` now holds.
    pub fn new_epoch(data_dir: &Path, unix_ms: u64) -> Result<Epoch, Error> {
        let (mut store, witnessed) = Self::open_unchecked(data_dir, MIN_OPEN_FILES)?;
        let known_ms = store.meta.id_ceiling_ms.max(witnessed.unwrap_or_default().id_ceiling_ms);
        store.meta.epoch = random_epoch()?;
        store.write_meta(ids::raised_ceiling_ms(known_ms, unix_ms))?;
        Ok(store.epoch())
    }

    pub fn exists(data_dir: &Path) -> bool {
        [STORE_FOLDER, WITNESS_FILE].iter().any(|name| data_dir.join(name).exists())
    }

    pub fn epoch(&self) -> Epoch {
        Epoch(self.meta.epoch)
    }

    pub fn reader(&self) -> EmbeddedReader {
        EmbeddedReader { engine: self.engine.clone(), epoch: self.epoch() }
    }

    fn open_unchecked(data_dir: &Path, open_files: usize) -> Result<(Self, Option<Meta>), Error> {
        let (witness, witnessed) = Witness::open(&data_dir.join(WITNESS_FILE))?;
        let path = data_dir.join(STORE_FOLDER);
        let engine = Engine::open(&path, open_files)?;
        let meta = engine.view().get(keys::META)?.unwrap_or_default();
        let engine = Shared(Arc::new(RwLock::new(Some(engine))));
        Ok((Self { path, open_files, engine, witness, meta, recent: Recent::new() }, witnessed))
    }

    fn write_meta(&mut self, id_ceiling_ms: u64) -> Result<(), Error> {
        super::Writer::commit(self, &Changes { id_ceiling_ms, ..Changes::default() })?;
        Ok(self.witness.sync()?)
    }
}

impl Shared {
    fn with<T>(&self, work: impl FnOnce(&Engine) -> Result<T, Error>) -> Result<T, Error> {
        work(self.0.read().expect("no holder panics").as_ref().ok_or(Error::Closed)?)
    }

    fn view<T>(&self, read: impl FnOnce(&View) -> Result<T, Error>) -> Result<T, Error> {
        self.with(|engine| read(&engine.view()))
    }

    fn replace(&self, engine: Option<Engine>) -> Option<Engine> {
        std::mem::replace(&mut self.0.write().expect("no holder panics"), engine)
    }
}

fn check_not_behind(stored: Meta, known: Meta) -> Result<(), Error> {
    if stored.batch > 0 && stored.epoch != known.epoch {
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

fn random_epoch() -> Result<u64, Error> {
    getrandom::u64().map_err(|error| std::io::Error::other(error.to_string()).into())
}
