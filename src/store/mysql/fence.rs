//! What the committer knows to be synced, for the threads beside it.
//!
//! InnoDB can show a commit to other sessions before its log is on disk. So a reader notes which of this gateway's
//! batches its snapshot holds, and keeps its answer back until the committer has heard that batch confirmed.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use super::lease::Lease;
use crate::ledger::Epoch;
use crate::store::Error;

#[derive(Default)]
pub struct Fence {
    /// `None` from a failure until the store has been reopened.
    lease: Mutex<Option<Lease>>,
    moved: Condvar,
}

impl Fence {
    /// Names the entries that are being served: the same seq under the same name is the same entry for ever.
    pub fn history(&self) -> Option<String> {
        self.get().ok().map(|lease| format!("{}:{:016x}", Epoch(lease.epoch), lease.store_id))
    }

    pub(super) fn get(&self) -> Result<Lease, Error> {
        self.lease.lock().expect("no holder panics").ok_or(Error::Closed)
    }

    pub(super) fn set(&self, lease: Option<Lease>) {
        *self.lease.lock().expect("no holder panics") = lease;
        self.moved.notify_all();
    }

    /// Waits until `batch` of the worker that `seen` names is confirmed.
    pub(super) fn pass(&self, seen: &Lease, batch: u64, timeout: Duration) -> Result<(), Error> {
        let confirmed = |lease: &Option<Lease>| {
            lease.filter(|now| (now.epoch, now.worker) == (seen.epoch, seen.worker)).map(|now| now.batch >= batch)
        };
        let lease = self.lease.lock().expect("no holder panics");
        let waited = self.moved.wait_timeout_while(lease, timeout, |lease| confirmed(lease) == Some(false));
        if confirmed(&waited.expect("no holder panics").0) == Some(true) { Ok(()) } else { Err(Error::Closed) }
    }
}
