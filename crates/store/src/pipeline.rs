//! Commits in three stages, so that three threads can each work on another batch. It has no threads itself, so the
//! simulation runs it too.
//!
//! 1. The committer applies a batch on top of those in flight, and hands off a [`Commit`].
//! 2. The [`SyncStage`] encodes, writes and syncs all the commits that wait, as one.
//! 3. The [`PublishStage`] shows them to the readers, and gives out their outcomes.
//!
//! Invariants:
//! - Commits pass each stage in the order in which they were handed off.
//! - A commit that was built on one which then failed is never written.

use std::sync::Arc;

use ringgate_core::ledger::{Changes, Outcome, Write};

use super::Error;

/// How many batches may be between their hand-off and their publishing.
pub const MOST_IN_FLIGHT: usize = 3;

/// Makes synced batches visible to readers. A store may leave the end of the commit to this too. It then writes nothing if
/// this is dropped, or returns a conflict.
pub type Publish = Box<dyn FnOnce() -> Result<(), Error> + Send>;

/// The part of a store's commit that another thread can do, while the [`Writer`](super::Writer) loads the next batch.
pub trait Syncer {
    /// Writes the batches atomically. They are synced once the result has been called, and results must be called in the
    /// order in which they were returned. Errors of either are as for `Writer::commit`.
    fn sync(&mut self, batches: &[Arc<Changes>]) -> Result<Publish, Error>;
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
    last_error: LastError,
}

#[derive(Default)]
pub struct PublishStage {
    last_error: LastError,
}

/// While a stage's last commits have failed, this is the error for those that were built on them.
#[derive(Default)]
struct LastError(Option<Error>);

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
        Self { syncer, last_error: LastError::default() }
    }

    /// Syncs the commits, of which there is at least one.
    pub fn sync(&mut self, commits: Vec<Commit>) -> Synced {
        let batches: Vec<_> = commits.iter().map(|commit| commit.changes.clone()).collect();
        let result = self.last_error.run_unless_inherited(&commits, || self.syncer.sync(&batches));
        Synced { commits, result }
    }
}

impl PublishStage {
    /// Shows the commits to the readers, and then calls `deliver` with each. Those that have failed go back to the
    /// committer instead.
    pub fn publish(&mut self, Synced { commits, result }: Synced, deliver: impl FnMut(Commit)) -> Finished {
        match result.and_then(|publish| self.last_error.run_unless_inherited(&commits, publish)) {
            Ok(()) => Finished::Stored(commits.into_iter().map(deliver).count()),
            Err(error) => Finished::Failed(commits, error),
        }
    }
}

impl LastError {
    /// After a failure the committer lets the pipeline run empty, so a commit that is built on no others has been made
    /// from what is really stored.
    fn run_unless_inherited<T>(
        &mut self,
        commits: &[Commit],
        run: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let result = self.0.take().filter(|_| commits[0].is_built_on_others).map_or_else(run, Err);
        self.0 = result.as_ref().err().map(|error| match error {
            Error::DiskFull => Error::DiskFull,
            Error::Conflict(reason) => Error::Conflict(reason.clone()),
            _ => Error::Closed,
        });
        result
    }
}

impl<S: Syncer + ?Sized> Syncer for Box<S> {
    fn sync(&mut self, batches: &[Arc<Changes>]) -> Result<Publish, Error> {
        S::sync(self, batches)
    }
}
