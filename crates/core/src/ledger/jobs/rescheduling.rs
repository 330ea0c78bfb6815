//! Reschedules the jobs that were stored while the wall clock was ahead, which would otherwise wait for that wrong time.
//!
//! Such a job shows a `filed_ms` in the future. But so does every job while the clock is behind, and a gateway cannot
//! tell the two cases apart. So the job starts its wait again from the present, which is right in the first case, and
//! the move is undone if the clock gets back to where it was, which is right in the second.

use super::loading::Versions;
use super::*;
use crate::ledger::Batch;

/// A job counts as filed in the future only beyond this. It is above `AHEAD_MS`, so such a job is in no claim.
const CLOCK_TOLERANCE_MS: u64 = 5000;
/// A moved job that is found this much too late is taken to have met another step of the clock.
const OVERDUE_MS: u64 = 60_000;

/// A job as a claim has read it, and as it is to be stored.
pub(super) struct Move {
    before: Job,
    after: Job,
}

impl Destination {
    /// Where the search for jobs that were filed in the future goes on, if there may be any.
    pub(super) fn search_start(&self, unix_ms: u64) -> Option<Place> {
        let future_ms = unix_ms + CLOCK_TOLERANCE_MS;
        self.search.clone().or_else(|| (self.latest_filed_ms > future_ms).then(|| Place::at(future_ms)))
    }
}

impl Move {
    /// For any waiting job. `None` unless it was filed in the future.
    pub(super) fn from_future(job: &Job, unix_ms: u64) -> Option<Self> {
        (job.filed_ms > unix_ms + CLOCK_TOLERANCE_MS).then(|| Self::wait_again(job, unix_ms))
    }

    /// For a job that is about to run. `None` unless it was moved, and the clock has gone forward since.
    pub(super) fn before_running(job: &Job, unix_ms: u64) -> Option<Self> {
        if job.moved_by_ms == 0 {
            return None;
        }
        let (filed_ms, wake_ms) = (job.filed_ms + job.moved_by_ms, job.wake_ms + job.moved_by_ms);
        if unix_ms >= filed_ms {
            return Some(Self { before: job.clone(), after: Job { filed_ms, wake_ms, moved_by_ms: 0, ..job.clone() } });
        }
        let may_be_early = job.wait_ms() > OVERDUE_MS && unix_ms > job.wake_ms + OVERDUE_MS;
        may_be_early.then(|| Self::wait_again(job, unix_ms))
    }

    fn wait_again(job: &Job, unix_ms: u64) -> Self {
        let moved_by_ms = job.filed_ms + job.moved_by_ms - unix_ms;
        let mut after = Job { filed_ms: unix_ms, wake_ms: unix_ms + job.wait_ms(), moved_by_ms, ..job.clone() };
        match &job.work {
            // The backend named this time itself, so it does not depend on the gateway's clock.
            Some(Work::DelayedMessage(DelayedMessage { when: Some(crate::ledger::When::At(_)), .. })) => {
                after.wake_ms = job.due_ms.max(unix_ms);
                after.moved_by_ms = 0;
            }
            // A transaction's age counts from its `due_ms`.
            Some(Work::Transaction(_)) => after.due_ms = job.due_ms.min(after.wake_ms),
            _ => {}
        }
        Self { before: job.clone(), after }
    }
}

impl Job {
    fn wait_ms(&self) -> u64 {
        self.wake_ms.saturating_sub(self.filed_ms)
    }
}

impl Batch<'_> {
    pub(super) fn reschedule(&mut self, Move { before, after }: Move) {
        let loaded = || Versions::of(Some(before.clone().into()));
        let found = self.state.jobs.by_key.entry(before.key.clone()).or_insert_with(loaded).now.clone();
        if let Some(found) = found.filter(|found| **found == before) {
            self.tell(JobNews::Withdrawn(found));
            self.store_job(after);
        }
    }
}
