//! Keeps two compactors from changing the same run.

use std::sync::{Arc, Mutex, MutexGuard};

use super::runs::Run;
use super::tables::Tables;

/// The ids of the runs that are being merged or rewritten.
#[derive(Clone, Default)]
pub struct Claims(Arc<Mutex<Vec<u64>>>);

/// The right to change some runs, and to list one new run. It ends when it is dropped.
pub struct Claim {
    claims: Claims,
    pub inputs: Vec<u64>,
    pub output: u64,
}

impl Claims {
    pub fn contains(&self, run: &Run) -> bool {
        self.ids().contains(&run.id)
    }

    /// Claims `runs`, unless one of them is claimed already or has changed since it was read from `tables`.
    pub fn take(&self, runs: &[Run], tables: &Tables) -> Option<Claim> {
        let mut ids = self.ids();
        let current = tables.runs();
        let is_same = |run: &Run, other: &Run| {
            run.id == other.id && run.tables.iter().map(Arc::as_ptr).eq(other.tables.iter().map(Arc::as_ptr))
        };
        let is_free = |run: &Run| !ids.contains(&run.id) && current.iter().any(|other| is_same(run, other));
        if !runs.iter().all(is_free) {
            return None;
        }
        let (inputs, output): (Vec<_>, _) = (runs.iter().map(|run| run.id).collect(), tables.new_run_id());
        ids.extend(inputs.iter().chain([&output]));
        Some(Claim { claims: self.clone(), inputs, output })
    }

    fn ids(&self) -> MutexGuard<'_, Vec<u64>> {
        self.0.lock().expect("no holder panics")
    }
}

impl Claim {
    pub fn covers(&self, run_id: u64) -> bool {
        run_id == self.output || self.inputs.contains(&run_id)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.claims.ids().retain(|&id| !self.covers(id));
    }
}
