//! Runs the commands, and keeps every destination true to its jobs.

use std::sync::Arc;

use ringgate_protocol::wire::{Code, Problem};

use super::claims::horizon_ms;
use super::*;
use crate::ledger::{Batch, Outcome, Reply};

impl Batch<'_> {
    pub(in crate::ledger) fn job_command(
        &mut self,
        command: &JobCommand,
        oversized: Option<usize>,
    ) -> Result<Reply, Problem> {
        Ok(match command {
            JobCommand::PutQueue { queue, url, confirm_url } => {
                Reply::Queue(self.put_queue(queue, url, confirm_url)?)
            }
            JobCommand::DeleteQueue(queue) => Reply::Queue(self.delete_queue(queue)?),
            JobCommand::AddTask { task, key } => {
                Reply::Sent(self.once(key.as_ref(), |batch| Ok(vec![batch.add_task(task)?]))?)
            }
            JobCommand::Cancel { key } => Reply::Job(self.cancel(key)?),
            JobCommand::Retry { key } => Reply::Job(self.retry(key)?),
            JobCommand::Prepare { key, destination, transaction, first_check_ms } => {
                Reply::Job(self.prepare(key, destination, transaction, *first_check_ms, oversized)?)
            }
            JobCommand::Decide { key, verdict } => Reply::Job(self.decide(key, *verdict, oversized)?),
            JobCommand::Announce(events) => {
                self.events.extend_from_slice(events);
                Reply::Nothing
            }
            JobCommand::Claim(claim) => Reply::Claimed(self.claim(claim)),
            JobCommand::Release(name) => {
                self.end_lease(name);
                Reply::Nothing
            }
            JobCommand::Settle { place, ending, .. } => Reply::Job(self.settle(place, ending, oversized)?),
        })
    }

    pub(super) fn job(&mut self, key: &str) -> Option<Arc<Job>> {
        let versions = self.state.jobs.by_key.get(key);
        self.state.jobs.has_missed |= versions.is_none();
        versions?.now.clone()
    }

    pub(super) fn destination(&mut self, name: &String) -> &mut Option<Destination> {
        self.state.jobs.destinations.get_mut(name)
    }

    /// With a new id, which comes back too. It is not filed yet.
    pub(super) fn new_job(&mut self, destination: String, state: JobState, due_ms: u64, work: Work) -> (u64, Job) {
        let (id, state, work) = (self.ids.next(self.time_ms), state.into(), Some(work));
        (
            id,
            Job {
                key: task_key(id),
                destination,
                state,
                due_ms,
                wake_ms: due_ms.max(self.time_ms),
                work,
                ..Job::default()
            },
        )
    }

    /// Stores a job that is new or has changed. If it is waiting, its wait begins now.
    pub(super) fn file(&mut self, mut job: Job) -> Arc<Job> {
        job.filed_ms = 0;
        job.moved_by_ms = 0;
        if job.state().is_waiting() && job.destination == Destination::EVENTS {
            let destination = self.destination(&job.destination).get_or_insert_with(Destination::empty);
            job.wake_ms = job.wake_ms.max(destination.last_event_ms + 1);
            destination.last_event_ms = job.wake_ms;
        } else if job.state().is_waiting() {
            job.filed_ms = self.time_ms;
        }
        self.store_job(job)
    }

    pub(super) fn store_job(&mut self, job: Job) -> Arc<Job> {
        let (state, job) = (job.state(), Arc::new(job));
        self.replace(&job.key, Some(job.clone()));
        let (worker, soon_ms) = (self.ids.worker(), horizon_ms(&job.destination, self.time_ms));
        let destination = self.destination(&job.destination);
        if state.is_finished() {
            destination.iter_mut().for_each(|destination| *destination.count_of(state) += 1);
            return job;
        }
        let destination = destination.get_or_insert_with(Destination::empty);
        *destination.count_of(state) += 1;
        destination.floor_ms = destination.floor_ms.min(job.wake_ms);
        destination.latest_filed_ms = destination.latest_filed_ms.max(job.filed_ms);
        let is_behind_claim = job.place() < destination.next;
        if is_behind_claim && destination.lease.is_some_and(|lease| lease.worker == worker) {
            self.tell(JobNews::Handed(job.clone()));
            return job;
        }
        if is_behind_claim {
            destination.next = job.place();
        }
        if job.wake_ms <= soon_ms {
            self.tell(JobNews::DueSoon(job.destination.clone()));
        }
        job
    }

    pub(super) fn finish_job(&mut self, mut job: Job, state: JobState) -> Arc<Job> {
        let was_unlisted = job.state() == JobState::Unlisted;
        job.set_state(state);
        job.finished_ms = Some(self.time_ms);
        job.finish_lag_ms = self.stamp().lag_ms();
        job.work.iter_mut().for_each(Work::drop_bodies);
        if !was_unlisted {
            return self.file(job);
        }
        self.replace(&job.key, None);
        job.into()
    }

    pub(super) fn bury(&mut self, job: Job, reason: String) -> Arc<Job> {
        self.file(Job { state: JobState::Dead.into(), wake_ms: NEVER_MS, reason, ..job })
    }

    /// Takes a job out of its holder's memory. False if that is another gateway's, which cannot be told in time.
    pub(super) fn withdraw(&mut self, job: &Arc<Job>) -> bool {
        let (worker, time_ms) = (self.ids.worker(), self.time_ms);
        let Some(destination) = self.destination(&job.destination) else {
            return true;
        };
        match destination.lease.filter(|lease| job.wake_ms <= lease.through_ms) {
            Some(lease) if lease.worker == worker => self.tell(JobNews::Withdrawn(job.clone())),
            Some(lease) if lease.until_ms > time_ms => return false,
            // Should that gateway come back, it finds that it has to start again.
            Some(_) => destination.lease = None,
            None => {}
        }
        true
    }

    pub(super) fn tell(&mut self, news: JobNews) {
        self.outcomes.push(Outcome::Jobs(news));
    }

    fn replace(&mut self, key: &str, job: Option<Arc<Job>>) {
        let versions = self.state.jobs.by_key.entry(key.into()).or_default();
        if let Some(before) = std::mem::replace(&mut versions.now, job)
            && let Some(destination) = self.destination(&before.destination)
        {
            let count = destination.count_of(before.state());
            *count = count.saturating_sub(1);
        }
    }

    fn settle(&mut self, place: &Place, ending: &Ending, oversized: Option<usize>) -> Result<Arc<Job>, Problem> {
        let found = self.job(&place.key).filter(|job| job.state().is_waiting() && job.wake_ms == place.wake_ms);
        let found = found.ok_or_else(|| Problem::new(Code::Conflict, "the job has changed meanwhile"))?;
        let excused = found.attempts - found.counted_attempts() + u32::from(matches!(ending, Ending::Excused { .. }));
        let job = Job { attempts: found.attempts + 1, excused, reason: String::new(), ..Job::clone(&found) };
        let is_closing = self.destination(&job.destination).as_ref().is_some_and(|found| found.is_closing);
        Ok(match (ending.clone(), &found.work) {
            (Ending::Done, Some(Work::DelayedMessage(letter))) => self.release_letter(job, letter, oversized),
            (Ending::Done, Some(Work::Undelivered(events))) => {
                self.report_undelivered(events);
                self.finish_job(job, JobState::Done)
            }
            (Ending::Done, _) => self.finish_job(job, JobState::Done),
            (Ending::Decided(verdict), _) => self.conclude(job, verdict, oversized),
            _ if is_closing => self.finish_job(job, JobState::Cancelled),
            (Ending::Again { reason, pause_ms } | Ending::Excused { reason, pause_ms }, _) => {
                // Under another place, so that its holder can tell it from the attempt that is being settled.
                let wake_ms = self.time_ms + pause_ms;
                self.file(Job { wake_ms: wake_ms + u64::from(wake_ms == job.wake_ms), reason, ..job })
            }
            (Ending::GiveUp { reason, .. }, Some(Work::Transaction(_))) => {
                self.conclude(Job { reason, ..job }, Verdict::RollBack, None)
            }
            (Ending::GiveUp { reason, attempts }, _) => self.bury(Job { attempts, ..job }, reason),
        })
    }
}
