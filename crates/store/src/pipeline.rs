//! Commits in three stages, so that three threads can each work on another batch. It has no threads itself, so the
//! simulation runs it too.
//!
//! 1. The committer applies a batch on top of those in flight, and hands off a [`Commit`].
//! 2. The [`SyncStage`] encodes, writes and syncs all the commits that wait, as one.
//! 3. [`Synced::publish`] shows them to the readers, and gives out their outcomes.
//!
//! Invariants:
//! - Commits pass each stage in the order in which they were handed off.
//! - A commit that was built on one which then failed is never written.

use std::sync::Arc;

use ringgate_core::ledger::{Changes, Outcome, Write};

use super::Error;

/// How many batches may be between their hand-off and their publishing.
pub const MOST_IN_FLIGHT: usize = 3;

/// Makes synced batches visible to readers.
pub type Publish = Box<dyn FnOnce() -> Result<(), Error> + Send>;

/// The part of a store's commit that another thread can do, while the [`Writer`](super::Writer) loads the next batch.
pub trait Syncer {
    /// Writes the batches atomically, and returns once they are synced. Errors are as for `Writer::commit`. The results
    /// must be called in the order in which they were returned.
    fn sync(&mut self, batches: &[&Changes]) -> Result<Publish, Error>;
}

/// A batch that has been applied, and is yet to be written.
pub struct Commit {
    pub changes: Arc<Changes>,
    pub outcomes: Vec<Outcome>,
    /// The batch's writes, which are applied again after a conflict.
    pub writes: Vec<Write>,
    /// Whether other batches were in flight when this one was applied.
    pub is_built_on_others: bool,
    /// Earlier batches that are stored. They are only here to be freed on another thread than the committer's.
    pub retired: Vec<Arc<Changes>>,
}

pub struct SyncStage<S> {
    syncer: S,
    /// While the last commits have failed, this is the error for those that were built on them.
    inherited_error: Option<Error>,
}

/// Commits that have passed the sync stage together, for good or ill.
pub struct Synced {
    commits: Vec<Commit>,
    result: Result<Publish, Error>,
}

/// What the committer is told of its oldest commits in flight.
pub enum Finished {
    /// This many are stored, and their outcomes have been given out.
    Stored(usize),
    Failed(Vec<Commit>, Error),
}

impl<S: Syncer> SyncStage<S> {
    pub fn new(syncer: S) -> Self {
        Self { syncer, inherited_error: None }
    }

    /// Syncs the commits, of which there is at least one. After a failure the committer lets the pipeline run empty, so a
    /// commit that is built on no others has been made from what is really stored.
    pub fn sync(&mut self, commits: Vec<Commit>) -> Synced {
        let result = match self.inherited_error.take().filter(|_| commits[0].is_built_on_others) {
            Some(error) => Err(error),
            None => self.syncer.sync(&commits.iter().map(|commit| &*commit.changes).collect::<Vec<_>>()),
        };
        self.inherited_error = result.as_ref().err().map(|error| match error {
            Error::DiskFull => Error::DiskFull,
            Error::Conflict(reason) => Error::Conflict(reason.clone()),
            _ => Error::Closed,
        });
        Synced { commits, result }
    }
}

impl Synced {
    /// Shows the commits to the readers, and then calls `deliver` with each. Those that have failed go back to the
    /// committer instead.
    pub fn publish(self, deliver: impl FnMut(Commit)) -> Finished {
        match self.result.and_then(|publish| publish()) {
            Ok(()) => Finished::Stored(self.commits.into_iter().map(deliver).count()),
            Err(error) => Finished::Failed(self.commits, error),
        }
    }
}

impl<S: Syncer + ?Sized> Syncer for Box<S> {
    fn sync(&mut self, batches: &[&Changes]) -> Result<Publish, Error> {
        S::sync(self, batches)
    }
}
