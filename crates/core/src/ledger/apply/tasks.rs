//! Adds, cancels and retries tasks and delayed messages. A new one is answered with a `Sent` that has no position, only
//! its id and when it is due.

use std::sync::Arc;

use ringgate_protocol::wire::{self, Code, Problem};

use super::batch::Batch;
use crate::ledger::jobs::{Confirm, Destination, Job, JobState, Task, Work, no_such_job};
use crate::ledger::messages::BackendMessage;
use crate::ledger::stored::delayed_message::When;

impl Batch<'_> {
    pub(super) fn add_task(&mut self, task: &Task) -> Result<wire::Sent, Problem> {
        let confirm_url = self.queue(&task.queue)?.confirm_url.clone();
        let (id, job) = self.new_task(task);
        let due_ms = self.save_job(job).due_ms;
        if let Some(url) = confirm_url {
            let name = Destination::of_confirms(&task.queue);
            self.destination(&name).get_or_insert_with(|| Destination { url, ..Destination::empty() });
            let confirm = Work::Confirm(Confirm { task: id, confirm_id: task.confirm_id.clone() });
            let (_, job) = self.new_job(name, JobState::Unlisted, self.time_ms, confirm);
            self.save_job(Job { queue: task.queue.clone(), ..job });
        }
        Ok(wire::Sent { id, time_ms: due_ms, ..wire::Sent::default() })
    }

    pub(super) fn add_delayed_message(&mut self, message: &BackendMessage) -> wire::Sent {
        let (id, job) = self.new_delayed_message(message);
        wire::Sent { id, time_ms: self.save_job(job).due_ms, ..wire::Sent::default() }
    }

    pub(super) fn new_task(&mut self, task: &Task) -> (u64, Job) {
        let (destination, due_ms) = (Destination::of_tasks(&task.queue), self.time_ms + task.delay_ms);
        let (id, job) = self.new_job(destination, JobState::Waiting, due_ms, Work::Task(task.clone()));
        (id, Job { queue: task.queue.clone(), ..job })
    }

    pub(super) fn new_delayed_message(&mut self, message: &BackendMessage) -> (u64, Job) {
        let due_ms = match message.when {
            Some(When::After(delay_ms)) => self.time_ms + delay_ms,
            Some(When::At(unix_ms)) => unix_ms,
            None => self.time_ms,
        };
        self.new_job(
            Destination::DELAYED_MESSAGES.into(),
            JobState::Waiting,
            due_ms,
            Work::DelayedMessage(message.into()),
        )
    }

    pub(super) fn cancel(&mut self, key: &str) -> Result<Arc<Job>, Problem> {
        let (job, too_late) = (self.task(key)?, |why| Problem::new(Code::Conflict, format!("it is too late: {why}")));
        match job.state() {
            JobState::Cancelled => Ok(job),
            JobState::Done => Err(too_late("the task is done")),
            _ if !self.withdraw(&job) && job.is_callback() => Err(too_late("another gateway is about to run the task")),
            _ => Ok(self.finish_job(Job::clone(&job), JobState::Cancelled)),
        }
    }

    pub(super) fn retry(&mut self, key: &str) -> Result<Arc<Job>, Problem> {
        let job = self.task(key)?;
        let is_closing = self.destination(&job.destination).as_ref().is_some_and(|found| found.is_closing);
        match job.state() {
            JobState::Waiting if !is_closing => Ok(job),
            JobState::Dead if !is_closing => {
                let state = JobState::Waiting.into();
                Ok(self.save_job(Job { state, wake_ms: self.time_ms, attempts: 0, excused: 0, ..Job::clone(&job) }))
            }
            JobState::Done => Err(Problem::new(Code::Conflict, "the task is done")),
            _ => Err(Problem::new(Code::Conflict, "the task is cancelled")),
        }
    }

    fn task(&mut self, key: &str) -> Result<Arc<Job>, Problem> {
        self.job(key).filter(|job| job.state() != JobState::Unlisted).ok_or_else(|| no_such_job(key))
    }
}
