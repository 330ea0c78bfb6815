//! Leases a destination to a gateway, and hands it the jobs of the next seconds.

use std::sync::Arc;

use prost::Message as _;

use super::loading::Versions;
use super::*;
use crate::ledger::{Batch, Source};

/// How far ahead jobs are claimed. A commit may take nearly this long and make none late.
pub const AHEAD_MS: u64 = 3000;
/// How long the jobs of a gateway that has died wait for another.
const LEASE_MS: u64 = 10_000;
/// A claim holds up the messages of its batch, so it is kept short.
const JOBS_PER_CLAIM: usize = 256;
const BYTES_PER_CLAIM: usize = 1 << 20;
/// How far beyond a claim the next job is looked for. The way there may be lined with cancelled ones.
const LOOKOUT_MS: u64 = 60_000;

/// A destination's waiting and dead jobs in their order, ending with the one that reaches either limit.
pub struct Scan<'a> {
    pub destination: &'a str,
    pub from: Place,
    pub through_ms: u64,
    pub max_jobs: usize,
    pub max_bytes: usize,
}

/// What a claim has read.
pub(super) enum Finding {
    /// There is no such destination, or another gateway has it.
    Nothing,
    ToCancel(Vec<Job>),
    Due {
        claimed: Claimed,
        next: Place,
        floor_ms: u64,
    },
}

impl Claim {
    pub(super) fn find<S: Source>(
        &self,
        source: &mut S,
        destination: Option<&Destination>,
        worker: u32,
    ) -> Result<Finding, S::Error> {
        let Some(destination) = destination else {
            return Ok(Finding::Nothing);
        };
        let mut scan = |from: Place, through_ms, max_jobs, max_bytes| {
            let from = from.max(Place::at(destination.floor_ms));
            if destination.is_empty() || from.wake_ms > through_ms || max_bytes == 0 {
                return Ok(Vec::new());
            }
            source.scan_jobs(&Scan { destination: &self.destination, from, through_ms, max_jobs, max_bytes })
        };
        if destination.is_closing {
            return scan(destination.next.clone(), NEVER_MS, JOBS_PER_CLAIM, BYTES_PER_CLAIM).map(Finding::ToCancel);
        }
        let is_new = destination.lease.is_none_or(|lease| lease.worker != worker);
        if is_new && destination.lease.is_some_and(|lease| lease.until_ms > self.unix_ms) {
            return Ok(Finding::Nothing);
        }

        let rewind = if is_new { Some(Place::default()) } else { self.rewind.clone() };
        let from = rewind.into_iter().fold(destination.next.clone(), Place::min);
        let (through_ms, max_bytes) = (self.through_ms(), self.room_bytes.min(BYTES_PER_CLAIM));
        let jobs = scan(from.clone(), through_ms, JOBS_PER_CLAIM, max_bytes)?;
        let has_more = jobs.len() == JOBS_PER_CLAIM || jobs.iter().map(Job::encoded_len).sum::<usize>() >= max_bytes;
        let next = match has_more {
            true => jobs.last().map_or(from, |last| last.place().successor()),
            false => Place::at(through_ms + 1),
        };
        let floor_ms = match destination.waiting {
            0 => NEVER_MS,
            _ => (scan(Place::default(), through_ms + LOOKOUT_MS, 1, 1)?.first())
                .map_or(destination.floor_ms.max(through_ms + LOOKOUT_MS), |first| first.wake_ms),
        };
        let (url, jobs) = (destination.url.clone(), jobs.into_iter().map(Arc::new).collect());
        let claimed = Claimed { is_new, url, jobs, has_more, is_idle: floor_ms > through_ms };
        Ok(Finding::Due { claimed, next, floor_ms })
    }

    fn through_ms(&self) -> u64 {
        self.unix_ms + AHEAD_MS
    }
}

impl Claimed {
    /// One that will not be renewed is short, so that it keeps no other gateway waiting.
    pub fn lease_ms(&self) -> u64 {
        if self.is_idle { AHEAD_MS } else { LEASE_MS }
    }
}

impl Batch<'_> {
    pub(super) fn end_lease(&mut self, name: &String) {
        let worker = self.ids.worker();
        self.destination(name).iter_mut().for_each(|found| _ = found.lease.take_if(|lease| lease.worker == worker));
    }

    /// Before any other write of the batch, since it has read the store as that was. `None` leaves nothing to do.
    pub(super) fn claim(&mut self, claim: &Claim) -> Option<Claimed> {
        let (name, worker) = (&claim.destination, self.ids.worker());
        let claimed = match self.state.jobs.findings.pop_front().expect("each claim has one") {
            Finding::Nothing => return None,
            Finding::ToCancel(jobs) => return self.cancel_some(name, jobs),
            Finding::Due { claimed, next, floor_ms } => {
                let destination = self.destination(name).as_mut()?;
                let held_ms = destination.lease.filter(|_| !claimed.is_new).map_or(0, |lease| lease.through_ms);
                let (until_ms, through_ms) = (claim.unix_ms + claimed.lease_ms(), held_ms.max(claim.through_ms()));
                (destination.next, destination.floor_ms) = (next, floor_ms);
                destination.lease = Some(Lease { worker, until_ms, through_ms });
                claimed
            }
        };
        let is_needless =
            |destination: &mut Destination| destination.is_empty() && Destination::queue_of(name).is_none();
        self.destination(name).take_if(is_needless).is_none().then_some(claimed)
    }

    fn cancel_some(&mut self, name: &String, jobs: Vec<Job>) -> Option<Claimed> {
        let last = jobs.last().map(Job::place);
        for job in jobs {
            let versions = self.state.jobs.by_key.entry(job.key.clone()).or_insert(Versions::of(Some(job.into())));
            if let Some(job) = versions.now.clone().filter(|job| !job.state().is_finished()) {
                self.finish_job(Job::clone(&job), JobState::Cancelled);
            }
        }
        self.destination(name).take_if(|destination| destination.is_empty() || last.is_none());
        self.destination(name).as_mut()?.next = last?.successor();
        Some(Claimed { is_new: true, has_more: true, ..Claimed::default() })
    }
}
