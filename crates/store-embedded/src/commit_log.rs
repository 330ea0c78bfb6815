//! Writes commits to the engine, and keeps the record of how far they have come. The committer's thread and the
//! pipeline's share it, and only one of them writes at a time.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ringgate_core::ledger::{Changes, Epoch};
use ringgate_store::{CommitMarker, EpochWatermarks, Error, Publish, Syncer};

use super::encoding::encode;
use super::engine::{Durability, Expiry};
use super::records::Meta;
use super::shared_engine::SharedEngine;

#[derive(Clone)]
pub struct CommitLog {
    engine: SharedEngine,
    expiry: Expiry,
    shared: Arc<Shared>,
}

struct Shared {
    /// The store's metadata as of the last batch that is known to be synced.
    meta: Mutex<Meta>,
    markers: Mutex<(CommitMarker, EpochWatermarks)>,
    /// How long commits have been held back since that was last reported.
    throttled: Mutex<Duration>,
}

impl CommitLog {
    pub fn new(engine: SharedEngine, expiry: Expiry, meta: Meta, markers: (CommitMarker, EpochWatermarks)) -> Self {
        let shared = Shared { meta: meta.into(), markers: markers.into(), throttled: Mutex::default() };
        Self { engine, expiry, shared: Arc::new(shared) }
    }

    pub fn meta(&self) -> Meta {
        *lock(&self.shared.meta)
    }

    /// Changes the metadata in memory. The next commit stores it.
    pub fn change_meta(&self, change: impl FnOnce(&mut Meta)) {
        change(&mut lock(&self.shared.meta));
    }

    pub fn take_throttled(&self) -> Duration {
        std::mem::take(&mut lock(&self.shared.throttled))
    }

    pub fn sync_marker(&self) -> Result<(), Error> {
        Ok(lock(&self.shared.markers).0.sync()?)
    }

    /// Records in the marker files that `meta` is synced.
    fn confirm(&self, meta: Meta) -> Result<(), Error> {
        self.change_meta(|confirmed| *confirmed = meta);
        self.expiry.set_horizon(meta.horizon());
        let (commit_marker, watermarks) = &mut *lock(&self.shared.markers);
        watermarks.note(Epoch(meta.epoch), meta.batch)?;
        Ok(commit_marker.note(&meta)?)
    }

    /// Records must go on expiring on a full disk, since that is what frees it. The store clock is then kept in the commit
    /// marker, which is overwritten in place, so that what has expired does not come back after a restart.
    fn advance_clock_on_full_disk(&self, store_ms: u64) -> Result<(), Error> {
        if store_ms > self.meta().store_ms {
            self.change_meta(|meta| meta.store_ms = store_ms);
            lock(&self.shared.markers).0.note(&self.meta())?;
            self.sync_marker()?;
            self.expiry.set_horizon(self.meta().horizon());
        }
        Ok(())
    }
}

impl Syncer for CommitLog {
    fn sync(&mut self, batches: &[Arc<Changes>]) -> Result<Publish, Error> {
        self.append(&batches.iter().map(Arc::as_ref).collect::<Vec<_>>())
    }
}

impl CommitLog {
    /// Writes the batches as one frame of the journal, and syncs that.
    pub fn append(&mut self, batches: &[&Changes]) -> Result<Publish, Error> {
        let meta = batches.iter().fold(self.meta(), |meta, changes| meta.after(changes));
        let batch = encode(batches, &meta);
        match self.engine.with(|engine| engine.append(&batch, Durability::Synced)) {
            Ok(pause) => *lock(&self.shared.throttled) += pause,
            Err(Error::DiskFull) => return self.advance_clock_on_full_disk(meta.store_ms).and(Err(Error::DiskFull)),
            Err(error) => return Err(error),
        }
        let engine = self.engine.clone();
        // The engine cannot go on with a batch that is never published.
        self.confirm(meta).inspect_err(|_| engine.fail())?;
        Ok(Box::new(move || engine.with(|engine| engine.publish(&batch))))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}
