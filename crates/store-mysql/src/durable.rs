//! Tracks which batches are known to be on disk, so that the threads beside the committer show nothing that a crash
//! could undo.
//!
//! InnoDB can show a commit to other sessions before its log is on disk. So a reader notes which batches its snapshot
//! holds, and keeps its answer back. For this gateway's, it waits until the committer has heard them confirmed. For
//! those of other gateways it commits a write of its own, which comes later in the same log.

use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use ringgate_core::ledger::Horizon;
use ringgate_store::{Error, SeenBatches};

use super::connection::SqlConnection;
use super::generation::StoreGeneration;
use super::lease::Lease;

/// What the committer has confirmed to be on disk. Only the committer opens and closes it.
#[derive(Default)]
pub struct DurableState {
    state: Mutex<State>,
    moved: Condvar,
}

#[derive(Default)]
struct State {
    /// The lease as of the last confirmed batch. It is `None` from a failure until the store has been reopened.
    lease: Option<Lease>,
    /// Counts the times that the store has been opened.
    open_count: u64,
    horizon: Horizon,
    /// How far the shards have been told of each worker's commits. It starts at where each worker stood when the store
    /// was opened.
    seen_batches: Option<(StoreGeneration, SeenBatches)>,
}

/// What the cache in Redis needs to know of the store.
#[derive(Clone, Copy)]
pub struct CacheScope {
    pub generation: StoreGeneration,
    /// The cache's id, which changes when the store may have been restored without a new epoch.
    pub id: u64,
    /// The time of the last commit by the store clock.
    pub store_ms: u64,
    pub horizon: Horizon,
}

impl DurableState {
    pub fn cache_scope(&self) -> Option<CacheScope> {
        let State { lease, horizon, .. } = *self.state();
        lease.map(|lease| CacheScope {
            generation: lease.generation(),
            id: lease.cache_id,
            store_ms: lease.store_ms,
            horizon,
        })
    }

    pub(super) fn open_count(&self) -> u64 {
        self.state().open_count
    }

    pub(super) fn horizon(&self) -> Horizon {
        self.state().horizon
    }

    pub(super) fn set_horizon(&self, horizon: Horizon) {
        self.state().horizon = horizon;
    }

    pub fn generation(&self) -> Option<StoreGeneration> {
        self.lease().ok().map(|lease| lease.generation())
    }

    pub(super) fn lease(&self) -> Result<Lease, Error> {
        self.state().lease.ok_or(Error::Closed)
    }

    /// Returns how far the shards have been told of commits, and in which generation. `None` while the store is closed.
    pub fn seen_batches(&self) -> Option<(StoreGeneration, SeenBatches)> {
        let state = self.state();
        state.lease.and(state.seen_batches.clone())
    }

    pub(super) fn set_lease(&self, lease: Option<Lease>) {
        let mut state = self.state();
        state.open_count += u64::from(state.lease.is_none() && lease.is_some());
        state.lease = lease;
        self.moved.notify_all();
    }

    /// Sets the starting point for following other gateways, unless this generation already has one.
    pub(super) fn init_seen_batches(&self, generation: StoreGeneration, seen_batches: SeenBatches) {
        let known = &mut self.state().seen_batches;
        if known.as_ref().is_none_or(|(known, _)| *known != generation) {
            *known = Some((generation, seen_batches));
        }
    }

    pub(super) fn advance_seen_batches(&self, generation: StoreGeneration, seen_batches: SeenBatches) {
        if let Some((_, known)) = self.state().seen_batches.as_mut().filter(|(known, _)| *known == generation) {
            *known = seen_batches;
        }
    }

    /// Waits until `batch` of the worker that `seen` names is confirmed.
    pub(super) fn wait_for_batch(&self, seen: &Lease, batch: u64, timeout: Duration) -> Result<(), Error> {
        let confirmed = |state: &State| state.lease.filter(|now| now.is_same_as(seen)).map(|now| now.batch >= batch);
        let waited = self.moved.wait_timeout_while(self.state(), timeout, |state| confirmed(state) == Some(false));
        if confirmed(&waited.expect("no holder panics").0) == Some(true) { Ok(()) } else { Err(Error::Closed) }
    }

    /// Makes sure that the other gateways' `batches`, which `connection` has seen, are synced. If they are more than `seen`
    /// knows of, it ends the connection's transaction, makes a small write, and returns true.
    pub(super) fn sync_others(
        &self,
        connection: &mut SqlConnection,
        seen: &Lease,
        batches: u64,
    ) -> Result<bool, Error> {
        if batches > seen.other_batches {
            connection.execute(&format!("COMMIT; {}", seen.sync_statement()))?;
            self.note_others(seen, batches);
        }
        Ok(batches > seen.other_batches)
    }

    /// Notes that the workers other than `seen`'s have synced this many `batches`.
    pub(super) fn note_others(&self, seen: &Lease, batches: u64) {
        if let Some(now) = self.state().lease.as_mut().filter(|now| now.is_same_as(seen)) {
            now.other_batches = now.other_batches.max(batches);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }
}
