//! The layers that a key passes through: the active memtable, a sealed memtable and the tables. The flusher thread and
//! the compactor thread move keys down them.
//!
//! Each step waits for room in the next, which bounds the memory and what a read must look through.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use lsm_tree::Slice;
use ringgate_store::Error;

use super::journal;
use super::memtable::Memtable;
use super::snapshot::Snapshot;
use super::tables::Tables;

/// The key whose value is the number of the last journal frame in the tables. It sorts after every other key.
pub const FLUSHED: &[u8] = b"~~";
/// A flush waits while this many tables have never been compacted.
const MAX_FRESH_RUNS: usize = 24;
/// How often an idle compactor deletes the files that no snapshot reads any more.
const TIDY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Layers {
    pub tables: Arc<Tables>,
    journal_folder: PathBuf,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    active: Arc<Memtable>,
    /// The memtable that is being flushed, with the number of its last journal frame.
    sealed: Option<(Arc<Memtable>, u64)>,
    flushes: u64,
    /// Why the engine has failed. Once this is set, the threads end and nothing more is written, since what a failed
    /// sync has left on disk is unknown.
    failure: Option<String>,
}

impl Layers {
    pub fn new(tables: Arc<Tables>, journal_folder: PathBuf, active: Memtable) -> Self {
        let state = State { active: Arc::new(active), sealed: None, flushes: 0, failure: None };
        Self { tables, journal_folder, state: Mutex::new(state), changed: Condvar::new() }
    }

    pub fn snapshot(&self) -> Snapshot {
        let state = self.state();
        let memtables = state.sealed.iter().map(|(sealed, _)| sealed).chain([&state.active]);
        Snapshot { memtables: memtables.map(|one| (one.clone(), one.len())).collect(), tables: self.tables.pin() }
    }

    pub fn active(&self) -> Result<Arc<Memtable>, Error> {
        Ok(self.wait_until(|_| true)?.active.clone())
    }

    pub fn flushes(&self) -> u64 {
        self.state().flushes
    }

    /// Hands the active memtable, which ends with frame `last`, over to be flushed.
    pub fn seal(&self, last: u64, next: Memtable) -> Result<(), Error> {
        let mut state = self.wait_until(|state| state.sealed.is_none())?;
        state.sealed = Some((std::mem::replace(&mut state.active, Arc::new(next)), last));
        self.changed.notify_all();
        Ok(())
    }

    pub fn await_flush(&self) -> Result<(), Error> {
        self.wait_until(|state| state.sealed.is_none()).map(drop)
    }

    pub fn fail(&self, why: impl ToString) {
        self.state().failure.get_or_insert_with(|| why.to_string());
        self.tables.close();
        self.changed.notify_all();
    }

    /// The flusher's loop.
    pub fn keep_flushing(&self) -> Result<(), Error> {
        loop {
            let (sealed, last) = self.wait_until(|state| state.sealed.is_some())?.sealed.clone().expect("it waited");
            while self.tables.fresh_runs() >= MAX_FRESH_RUNS {
                self.rest(self.wait_until(|_| true)?);
            }
            let flushed = (Slice::new(FLUSHED), Some(Slice::new(&last.to_be_bytes())));
            self.tables.add(sealed.sorted(usize::MAX).chain([flushed]))?;
            journal::forget_through(&self.journal_folder, last)?;
            let mut state = self.state();
            state.sealed = None;
            state.flushes += 1;
            self.changed.notify_all();
        }
    }

    /// The compactor's loop.
    pub fn keep_compacting(&self) -> Result<(), Error> {
        loop {
            let flushes = self.wait_until(|_| true)?.flushes;
            if self.tables.compact_some()? {
                self.changed.notify_all();
            } else if let state = self.state()
                && state.flushes == flushes
                && state.failure.is_none()
            {
                self.rest(state);
            }
        }
    }

    fn wait_until(&self, is_ready: impl Fn(&State) -> bool) -> Result<MutexGuard<'_, State>, Error> {
        let waited = self.changed.wait_while(self.state(), |state| state.failure.is_none() && !is_ready(state));
        let state = waited.expect("no holder panics");
        match &state.failure {
            Some(why) => Err(io::Error::other(why.clone()).into()),
            None => Ok(state),
        }
    }

    fn rest(&self, state: MutexGuard<'_, State>) {
        drop(self.changed.wait_timeout(state, TIDY_INTERVAL));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }
}
