//! Judges a failed callback: whether it counts against its job, and when it is made again.

use ringgate_protocol::Now;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::failure::{Cause, Failure};
use super::policy::Policy;
use crate::ledger::jobs::{Ending, Job, Work};

/// The longest pause before a task's retry, which is also the most that a `Retry-After` is heeded for.
pub(super) const LONGEST_BACKOFF_MS: u64 = 3_600_000;
/// A transaction's messages wait for its check, so the pause after an outage is kept shorter than a task's.
pub(super) const LONGEST_CHECK_BACKOFF_MS: u64 = 300_000;
/// A pause is lengthened by up to one part in so many, so that jobs which failed together do not come back together.
pub(super) const JITTER_PARTS: u64 = 10;
/// The wall clock counts as stepped when it moves this far against the monotonic clock.
const STEP_MS: u64 = 2000;

/// Notices steps of the wall clock.
#[derive(Default)]
pub(super) struct ClockStepDetector {
    last: Option<Now>,
    /// The wall clock has run evenly from this time on. It may have been stepped before the process began, too.
    steady_since_ms: u64,
}

impl ClockStepDetector {
    pub fn observe(&mut self, now: Now) {
        let is_steady = |last: Now| (now.unix_ms + last.ms).abs_diff(last.unix_ms + now.ms) < STEP_MS;
        if !self.last.replace(now).is_some_and(is_steady) {
            self.steady_since_ms = now.unix_ms;
        }
    }

    /// Whether a step may have shortened the wait before this attempt.
    fn may_be_early(&self, job: &Job) -> bool {
        job.wait_started_ms < self.steady_since_ms
    }
}

impl Policy {
    /// Decides what follows a failed task, confirmation or check: a retry, a retry that does not count, or giving up.
    pub(super) fn judge(&self, job: &Job, failure: Failure, clock: &ClockStepDetector) -> Ending {
        let (counts, limit, backoff_ms) = match (&job.work, failure.cause) {
            (Some(Work::Transaction(_)), Cause::Undecided) => {
                (!clock.may_be_early(job), self.max_checks, self.check_interval_ms)
            }
            // The backend may have committed its own transaction, so its silence must not roll this one back.
            (Some(Work::Transaction(_)), _) => {
                let unanswered = job.attempts - job.counted_attempts();
                (false, self.max_checks, self.backoff_after(unanswered, LONGEST_CHECK_BACKOFF_MS))
            }
            (_, cause) => {
                let is_excused = cause == Cause::ClockSkew || job.attempts > 0 && clock.may_be_early(job);
                (!is_excused, self.attempts, self.backoff_after(job.attempts, LONGEST_BACKOFF_MS))
            }
        };
        let (pause_ms, reason) = (pause_ms(backoff_ms, &failure, job, job.attempts), failure.reason);
        match counts {
            false => Ending::Excused { reason, pause_ms },
            true if job.counted_attempts() + 1 < limit => Ending::Again { reason, pause_ms },
            true => Ending::GiveUp { reason, attempts: job.attempts + 1 },
        }
    }

    pub(super) fn backoff_after(&self, earlier_failures: u32, longest_ms: u64) -> u64 {
        self.backoff_ms.saturating_mul(1 << earlier_failures.min(32)).min(longest_ms)
    }
}

/// The pause before a retry: the backoff or the backend's `Retry-After`, plus jitter. The jitter is a hash of the job
/// and the attempt, so that the simulation can replay it.
pub(super) fn pause_ms(backoff_ms: u64, failure: &Failure, job: &Job, attempt: u32) -> u64 {
    let pause_ms = backoff_ms.max(failure.retry_after_ms.unwrap_or(0).min(LONGEST_BACKOFF_MS));
    pause_ms + xxh3_64_with_seed(job.key.as_bytes(), attempt.into()) % (pause_ms / JITTER_PARTS + 1)
}
