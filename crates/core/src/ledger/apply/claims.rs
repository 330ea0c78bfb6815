//! Carries out the claims that were planned while the batch was loaded, and ends leases.

use super::batch::Batch;
use crate::ledger::jobs::{Claim, Claimed, Destination, Job, JobNews, JobState, Lease};
use crate::ledger::load::{ClaimPlan, Rescheduling, Versions};

impl Batch<'_> {
    pub(super) fn end_lease(&mut self, name: &String) {
        let worker = self.ids.worker();
        if let Some(destination) = self.destination(name) {
            destination.lease.take_if(|lease| lease.worker == worker);
        }
    }

    /// Carries out a claim. It must run before every other write of the batch, since it was planned from the store as
    /// that was before them. `None` means that the scheduler has nothing to do at this destination.
    pub(super) fn claim(&mut self, claim: &Claim) -> Option<Claimed> {
        let (name, worker) = (&claim.destination, self.ids.worker());
        let plan = self.state.jobs.claim_plans.pop_front();
        self.state.jobs.has_missed |= plan.is_none();
        let claimed = match plan? {
            ClaimPlan::Nothing => return None,
            ClaimPlan::ToCancel(jobs) => return self.cancel_some(name, jobs),
            ClaimPlan::Due { claimed, next, floor_ms, search, latest_wait_started_ms, moves } => {
                let destination = self.destination(name).as_mut()?;
                let claimed_through_ms =
                    destination.lease.filter(|_| !claimed.is_new).map_or(0, |lease| lease.through_ms);
                let (until_ms, through_ms) =
                    (claim.unix_ms + claimed.lease_ms(), claimed_through_ms.max(claim.through_ms()));
                destination.next = next;
                destination.floor_ms = floor_ms;
                destination.search = search;
                destination.latest_wait_started_ms = latest_wait_started_ms;
                // While there is no lease, the rescheduled jobs are left to the next claim. A scheduler whose lease is
                // new would drop them if they were handed over now.
                destination.lease = None;
                moves.into_iter().for_each(|change| self.reschedule(change));
                let until_store_ms = self.store_ms + claimed.lease_ms();
                self.destination(name).as_mut()?.lease = Some(Lease { worker, until_ms, through_ms, until_store_ms });
                claimed
            }
        };
        let is_needless =
            |destination: &mut Destination| destination.is_empty() && Destination::queue_of(name).is_none();
        self.destination(name).take_if(is_needless).is_none().then_some(claimed)
    }

    /// Cancels the next jobs of a deleted queue, and removes the destination once it has none.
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

    /// Stores a rescheduled job, unless the batch has changed it since the claim read it.
    fn reschedule(&mut self, Rescheduling { before, after }: Rescheduling) {
        let loaded = || Versions::of(Some(before.clone().into()));
        let found = self.state.jobs.by_key.entry(before.key.clone()).or_insert_with(loaded).now.clone();
        if let Some(found) = found.filter(|found| **found == before) {
            self.notify_scheduler(JobNews::Withdrawn(found));
            self.save_job_as_is(after);
        }
    }
}
