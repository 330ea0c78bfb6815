//! Leases a destination to a gateway, and hands it the jobs of the next seconds.

use std::sync::Arc;

use prost::Message as _;

use super::loading::Versions;
use super::rescheduling::Move;
use super::*;
use crate::ledger::{Batch, Source};

/// How far ahead jobs are claimed. A commit may take nearly this long and make none late.
pub const AHEAD_MS: u64 = 3000;
/// How long the jobs of a gateway that has died wait for another.
const LEASE_MS: u64 = 10_000;
/// Gateways' clocks may differ by this much, and a lease still be one's alone.
pub const CLOCK_MARGIN_MS: u64 = 2000;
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
    /// Another gateway's lease ends too far ahead. Either that gateway renews it, or it counts as ended in `LEASE_MS`.
    Doubt,
    ToCancel(Vec<Job>),
    Due {
        claimed: Claimed,
        next: Place,
        floor_ms: u64,
        /// These two are the destination's new fields of the same names.
        search: Option<Place>,
        latest_filed_ms: u64,
        moves: Vec<Move>,
    },
}

/// The latest `wake_ms` that a claim takes. Events wait for no time, so a wrong clock cannot hold them up.
pub(super) fn horizon_ms(destination: &str, unix_ms: u64) -> u64 {
    if destination == Destination::EVENTS { LAST_WAKE_MS } else { unix_ms + AHEAD_MS }
}

impl Destination {
    pub(super) fn is_worth_a_claim(&self, name: &str, unix_ms: u64) -> bool {
        self.is_closing
            || self.floor_ms <= horizon_ms(name, unix_ms)
            || self.lease.is_some_and(|lease| lease.is_from_future(unix_ms))
            || self.search_start(unix_ms).is_some()
    }
}

impl Lease {
    /// Whether it was taken by a clock that was ahead of this one.
    fn is_from_future(self, unix_ms: u64) -> bool {
        self.until_ms > unix_ms + LEASE_MS + CLOCK_MARGIN_MS
    }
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
        if let Some(finding) =
            destination.lease.filter(|lease| lease.worker != worker).and_then(|lease| self.yield_to(lease))
        {
            return Ok(finding);
        }
        let is_new = destination.lease.is_none_or(|lease| lease.worker != worker || lease.is_from_future(self.unix_ms));

        let rewind = if is_new { Some(Place::default()) } else { self.rewind.clone() };
        let from = rewind.into_iter().fold(destination.next.clone(), Place::min);
        let (through_ms, max_bytes) = (self.through_ms(), self.room_bytes.min(BYTES_PER_CLAIM));
        let jobs = scan(from.clone(), through_ms, JOBS_PER_CLAIM, max_bytes)?;
        let has_more = jobs.len() == JOBS_PER_CLAIM || jobs.iter().map(Job::encoded_len).sum::<usize>() >= max_bytes;
        let next = match has_more {
            true => jobs.last().map_or(from, |last| last.place().successor()),
            false => Place::at(through_ms + 1),
        };
        let lookout_ms = (through_ms + LOOKOUT_MS).min(LAST_WAKE_MS);
        let floor_ms = match destination.waiting {
            0 => NEVER_MS,
            _ => (scan(Place::default(), lookout_ms, 1, 1)?.first())
                .map_or(destination.floor_ms.max(lookout_ms), |first| first.wake_ms),
        };

        let (mut ready, mut moves) = (Vec::new(), Vec::new());
        for job in jobs {
            match Move::before_running(&job, self.unix_ms) {
                Some(change) => moves.push(change),
                None => ready.push(Arc::new(job)),
            }
        }
        let (mut search, mut latest_filed_ms) = (None, destination.latest_filed_ms);
        if let Some(start) = destination.search_start(self.unix_ms) {
            if destination.search.is_none() {
                latest_filed_ms = self.unix_ms;
            }
            for job in scan(start, LAST_WAKE_MS, JOBS_PER_CLAIM, BYTES_PER_CLAIM)? {
                search = Some(job.place().successor());
                match Move::from_future(&job, self.unix_ms) {
                    Some(change) => moves.push(change),
                    None => latest_filed_ms = latest_filed_ms.max(job.filed_ms),
                }
            }
        }
        let is_idle = floor_ms > through_ms && search.is_none();
        let claimed = Claimed { is_new, url: destination.url.clone(), jobs: ready, has_more, is_idle };
        Ok(Finding::Due { claimed, next, floor_ms, search, latest_filed_ms, moves })
    }

    /// What another gateway's lease leaves this claim to do. `None` if that lease has ended.
    fn yield_to(&self, lease: Lease) -> Option<Finding> {
        if !lease.is_from_future(self.unix_ms) {
            return (lease.until_ms > self.unix_ms).then_some(Finding::Nothing);
        }
        match lease.doubted_ms.filter(|doubted_ms| *doubted_ms <= self.unix_ms + CLOCK_MARGIN_MS) {
            Some(doubted_ms) => (doubted_ms + LEASE_MS > self.unix_ms).then_some(Finding::Nothing),
            None => Some(Finding::Doubt),
        }
    }

    fn through_ms(&self) -> u64 {
        horizon_ms(&self.destination, self.unix_ms)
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
        let finding = self.state.jobs.findings.pop_front();
        self.state.jobs.has_missed |= finding.is_none();
        let claimed = match finding? {
            Finding::Nothing => return None,
            Finding::Doubt => {
                self.destination(name).as_mut()?.lease.as_mut()?.doubted_ms = Some(claim.unix_ms);
                return None;
            }
            Finding::ToCancel(jobs) => return self.cancel_some(name, jobs),
            Finding::Due { claimed, next, floor_ms, search, latest_filed_ms, moves } => {
                let destination = self.destination(name).as_mut()?;
                let held_ms = destination.lease.filter(|_| !claimed.is_new).map_or(0, |lease| lease.through_ms);
                let (until_ms, through_ms) = (claim.unix_ms + claimed.lease_ms(), held_ms.max(claim.through_ms()));
                (destination.next, destination.floor_ms) = (next, floor_ms);
                destination.search = search;
                destination.latest_filed_ms = latest_filed_ms;
                // Without a lease the moved jobs are left to the next claim. A holder whose lease is new would drop them
                // if they were handed over now.
                destination.lease = None;
                moves.into_iter().for_each(|change| self.reschedule(change));
                self.destination(name).as_mut()?.lease = Some(Lease { worker, until_ms, through_ms, doubted_ms: None });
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
