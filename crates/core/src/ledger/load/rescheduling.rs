//! Reschedules the jobs that were stored while the wall clock was ahead, which would otherwise wait for that wrong time.
//!
//! Such a job shows a `wait_started_ms` in the future. But so does every job while the clock is behind, and a gateway cannot
//! tell the two cases apart. So the job starts its wait again from the present, which is right in the first case, and
//! the move is undone if the clock gets back to where it was, which is right in the second.

use crate::ledger::jobs::{CLOCK_TOLERANCE_MS, DelayedMessage, Job, Work};
use crate::ledger::stored::delayed_message::When;

/// A moved job that is found this much too late is taken to have met another step of the clock.
const OVERDUE_MS: u64 = 60_000;

/// A job as a claim has read it, and as it is to be stored.
pub(crate) struct Rescheduling {
    pub before: Job,
    pub after: Job,
}

impl Rescheduling {
    /// Restarts the wait of a job if that wait starts in the future.
    pub(crate) fn from_future(job: &Job, unix_ms: u64) -> Option<Self> {
        (job.wait_started_ms > unix_ms + CLOCK_TOLERANCE_MS).then(|| Self::wait_again(job, unix_ms))
    }

    /// Corrects a job that is about to run, if it was moved back and the clock has gone forward since.
    pub(crate) fn before_running(job: &Job, unix_ms: u64) -> Option<Self> {
        if job.moved_by_ms == 0 {
            return None;
        }
        let (wait_started_ms, wake_ms) = (job.wait_started_ms + job.moved_by_ms, job.wake_ms + job.moved_by_ms);
        if unix_ms >= wait_started_ms {
            return Some(Self {
                before: job.clone(),
                after: Job { wait_started_ms, wake_ms, moved_by_ms: 0, ..job.clone() },
            });
        }
        let may_be_early = job.wait_ms() > OVERDUE_MS && unix_ms > job.wake_ms + OVERDUE_MS;
        may_be_early.then(|| Self::wait_again(job, unix_ms))
    }

    fn wait_again(job: &Job, unix_ms: u64) -> Self {
        let moved_by_ms = job.wait_started_ms + job.moved_by_ms - unix_ms;
        let mut after = Job { wait_started_ms: unix_ms, wake_ms: unix_ms + job.wait_ms(), moved_by_ms, ..job.clone() };
        match &job.work {
            // The backend named this time itself, so it does not depend on the gateway's clock.
            Some(Work::DelayedMessage(DelayedMessage { when: Some(When::At(_)), .. })) => {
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
        self.wake_ms.saturating_sub(self.wait_started_ms)
    }
}
