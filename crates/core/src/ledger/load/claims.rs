//! Works out what a claim will do: whether this gateway gets the destination's lease, and which jobs it is handed.
//!
//! This happens while the batch is loaded, because a claim has to scan the store. The result is a [`ClaimPlan`], which
//! the batch then carries out.

use std::sync::Arc;

use prost::Message as _;

use super::context::Context;
use super::rescheduling::Rescheduling;
use crate::ledger::jobs::{Claim, Claimed, Destination, Job, LAST_WAKE_MS, NEVER_MS, Place, Scan, claim_through_ms};
use crate::ledger::source::Source;

/// A claim delays the messages of its batch, so it is kept short.
const JOBS_PER_CLAIM: usize = 256;
const BYTES_PER_CLAIM: usize = 1 << 20;
/// How far beyond a claim the next job is looked for. The search is bounded because it may pass over many cancelled
/// jobs.
const NEXT_JOB_SEARCH_MS: u64 = 60_000;

/// What a claim is to do, given what it has read.
pub(crate) enum ClaimPlan {
    /// There is no such destination, or another gateway has it.
    Nothing,
    /// The destination's queue is being deleted, and these jobs are the next to cancel.
    ToCancel(Vec<Job>),
    /// This gateway gets or keeps the lease.
    Due {
        claimed: Claimed,
        next: Place,
        floor_ms: u64,
        /// This and the next field are the destination's new values of the same names.
        search: Option<Place>,
        latest_wait_started_ms: u64,
        moves: Vec<Rescheduling>,
    },
}

impl Claim {
    /// Reads what this claim needs from the store.
    pub(crate) fn plan<S: Source>(
        &self,
        source: &mut S,
        destination: Option<&Destination>,
        Context { worker, store_ms, .. }: Context,
    ) -> Result<ClaimPlan, S::Error> {
        let Some(destination) = destination else {
            return Ok(ClaimPlan::Nothing);
        };
        let mut scan = |from: Place, through_ms, max_jobs, max_bytes| {
            let from = from.max(Place::at(destination.floor_ms));
            if destination.is_empty() || from.wake_ms > through_ms || max_bytes == 0 {
                return Ok(Vec::new());
            }
            source.scan_jobs(&Scan { destination: &self.destination, from, through_ms, max_jobs, max_bytes })
        };
        if destination.is_closing {
            return scan(destination.next.clone(), NEVER_MS, JOBS_PER_CLAIM, BYTES_PER_CLAIM).map(ClaimPlan::ToCancel);
        }
        if destination.lease.is_some_and(|lease| lease.worker != worker && lease.until_store_ms > store_ms) {
            return Ok(ClaimPlan::Nothing);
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
        let search_through_ms = (through_ms + NEXT_JOB_SEARCH_MS).min(LAST_WAKE_MS);
        let floor_ms = match destination.waiting {
            0 => NEVER_MS,
            _ => (scan(Place::default(), search_through_ms, 1, 1)?.first())
                .map_or(destination.floor_ms.max(search_through_ms), |first| first.wake_ms),
        };

        let (mut ready, mut moves) = (Vec::new(), Vec::new());
        for job in jobs {
            match Rescheduling::before_running(&job, self.unix_ms) {
                Some(change) => moves.push(change),
                None => ready.push(Arc::new(job)),
            }
        }
        let (mut search, mut latest_wait_started_ms) = (None, destination.latest_wait_started_ms);
        if let Some(start) = destination.search_start(self.unix_ms) {
            if destination.search.is_none() {
                latest_wait_started_ms = self.unix_ms;
            }
            for job in scan(start, LAST_WAKE_MS, JOBS_PER_CLAIM, BYTES_PER_CLAIM)? {
                search = Some(job.place().successor());
                match Rescheduling::from_future(&job, self.unix_ms) {
                    Some(change) => moves.push(change),
                    None => latest_wait_started_ms = latest_wait_started_ms.max(job.wait_started_ms),
                }
            }
        }
        let is_idle = floor_ms > through_ms && search.is_none();
        let claimed = Claimed { is_new, url: destination.url.clone(), jobs: ready, has_more, is_idle };
        Ok(ClaimPlan::Due { claimed, next, floor_ms, search, latest_wait_started_ms, moves })
    }

    pub(crate) fn through_ms(&self) -> u64 {
        claim_through_ms(&self.destination, self.unix_ms)
    }
}
