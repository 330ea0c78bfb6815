//! What the committer knows to be synced, for the threads beside it.
//!
//! InnoDB can show a commit to other sessions before its log is on disk. So a reader notes which batches its snapshot
//! holds, and keeps its answer back. For this gateway's, it waits until the committer has heard them confirmed. For
//! those of other gateways it commits a write of its own, which comes later in the same log.

use std::fmt;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use ringgate_core::ledger::{Epoch, Horizon};
use ringgate_store::Error;

use super::commits::Marks;
use super::lease::Lease;
use super::link::Link;
use super::schema::TAKES_WRITES;

#[derive(Default)]
pub struct Fence {
    state: Mutex<State>,
    moved: Condvar,
}

#[derive(Default)]
struct State {
    /// `None` from a failure until the store has been reopened.
    lease: Option<Lease>,
    /// Counts the times that the store has been opened.
    generation: u64,
    horizon: Horizon,
    /// How far the shards have been told of each worker's commits. At first, where each stood before anything was served.
    marks: Option<(StoreGeneration, Marks)>,
}

/// Names the entries that are being served: the same seq under the same name is the same entry for ever.
#[derive(Clone, Copy, PartialEq)]
pub struct StoreGeneration {
    pub epoch: Epoch,
    pub(super) store_id: u64,
}

/// What the cache in Redis needs to know of the store.
#[derive(Clone, Copy)]
pub struct CacheScope {
    pub history: StoreGeneration,
    /// It changes when the store may have been restored without a new epoch.
    pub id: u64,
    /// The time of the last commit by the store clock.
    pub store_ms: u64,
    pub horizon: Horizon,
}

impl Fence {
    pub fn cache_scope(&self) -> Option<CacheScope> {
        let State { lease, horizon, .. } = *self.state();
        lease.map(|lease| CacheScope {
            history: lease.history(),
            id: lease.cache_id,
            store_ms: lease.store_ms,
            horizon,
        })
    }

    pub(super) fn generation(&self) -> u64 {
        self.state().generation
    }

    pub(super) fn horizon(&self) -> Horizon {
        self.state().horizon
    }

    pub(super) fn set_horizon(&self, horizon: Horizon) {
        self.state().horizon = horizon;
    }

    pub fn history(&self) -> Option<StoreGeneration> {
        self.get().ok().map(|lease| lease.history())
    }

    pub(super) fn get(&self) -> Result<Lease, Error> {
        self.state().lease.ok_or(Error::Closed)
    }

    /// With the history that they are of. `None` while the store is closed.
    pub fn marks(&self) -> Option<(StoreGeneration, Marks)> {
        let state = self.state();
        state.lease.and(state.marks.clone())
    }

    pub(super) fn set(&self, lease: Option<Lease>) {
        let mut state = self.state();
        state.generation += u64::from(state.lease.is_none() && lease.is_some());
        state.lease = lease;
        self.moved.notify_all();
    }

    /// They count only if they are the first of their history.
    pub(super) fn offer_marks(&self, history: StoreGeneration, marks: Marks) {
        let known = &mut self.state().marks;
        if known.as_ref().is_none_or(|(known, _)| *known != history) {
            *known = Some((history, marks));
        }
    }

    pub(super) fn advance_marks(&self, history: StoreGeneration, marks: Marks) {
        if let Some((_, known)) = self.state().marks.as_mut().filter(|(known, _)| *known == history) {
            *known = marks;
        }
    }

    /// Waits until `batch` of the worker that `seen` names is confirmed.
    pub(super) fn pass(&self, seen: &Lease, batch: u64, timeout: Duration) -> Result<(), Error> {
        let confirmed = |state: &State| state.lease.filter(|now| now.is_same_as(seen)).map(|now| now.batch >= batch);
        let waited = self.moved.wait_timeout_while(self.state(), timeout, |state| confirmed(state) == Some(false));
        if confirmed(&waited.expect("no holder panics").0) == Some(true) { Ok(()) } else { Err(Error::Closed) }
    }

    /// Returns once the `batches` that `link` has seen beside those of `seen` are synced. It is in no transaction.
    pub(super) fn sync_others(&self, link: &mut Link, seen: &Lease, batches: u64) -> Result<(), Error> {
        if batches > seen.other_batches {
            link.execute(&seen.sync_statement())?;
            if let Some(now) = self.state().lease.as_mut().filter(|now| now.is_same_as(seen)) {
                now.other_batches = now.other_batches.max(batches);
            }
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }
}

impl StoreGeneration {
    /// A condition on `im_store`, which holds only on the primary.
    pub(super) fn is_served(self) -> String {
        let Self { epoch: Epoch(epoch), store_id } = self;
        format!("id = 1 AND epoch = {epoch} AND store_id = {store_id} AND state = 'serving' AND {TAKES_WRITES}")
    }
}

impl fmt::Display for StoreGeneration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:016x}", self.epoch, self.store_id)
    }
}
