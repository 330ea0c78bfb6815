//! Tasks and delayed messages. Each is answered as a `Sent` without a position: its id, and when it is due.

use std::sync::Arc;

use ringgate_protocol::wire::{self, Code, Problem};

use super::*;
use crate::ledger::{BackendMessage, Batch, When};

impl Batch<'_> {
    pub(super) fn add_task(&mut self, task: &Task) -> Result<wire::Sent, Problem> {
        let confirm_url = self.queue(&task.queue)?.confirm_url.clone();
        let (id, job) = self.new_task(task);
        let due_ms = self.file(job).due_ms;
        if let Some(url) = confirm_url {
            let name = Destination::of_confirms(&task.queue);
            self.destination(&name).get_or_insert_with(|| Destination { url, ..Destination::empty() });
            let confirm = Work::Confirm(Confirm { task: id, confirm_id: task.confirm_id.clone() });
            let (_, job) = self.new_job(name, JobState::Unlisted, self.time_ms, confirm);
            self.file(Job { queue: task.queue.clone(), ..job });
        }
        Ok(wire::Sent { id, time_ms: due_ms, ..wire::Sent::default() })
    }

    pub(in crate::ledger) fn add_letter(&mut self, posting: &BackendMessage) -> wire::Sent {
        let (id, job) = self.new_letter(posting);
        wire::Sent { id, time_ms: self.file(job).due_ms, ..wire::Sent::default() }
    }

    pub(super) fn new_task(&mut self, task: &Task) -> (u64, Job) {
        let (destination, due_ms) = (Destination::of_tasks(&task.queue), self.time_ms + task.delay_ms);
        let (id, job) = self.new_job(destination, JobState::Waiting, due_ms, Work::Task(task.clone()));
        (id, Job { queue: task.queue.clone(), ..job })
    }

    pub(super) fn new_letter(&mut self, posting: &BackendMessage) -> (u64, Job) {
        let due_ms = match posting.when {
            Some(When::After(delay_ms)) => self.time_ms + delay_ms,
            Some(When::At(unix_ms)) => unix_ms,
            None => self.time_ms,
        };
        self.new_job(
            Destination::DELAYED_MESSAGES.into(),
            JobState::Waiting,
            due_ms,
            Work::DelayedMessage(posting.into()),
        )
    }

    /// Stores the message in the commit that ends its job.
    pub(super) fn release_letter(&mut self, job: Job, letter: &DelayedMessage, oversized: Option<usize>) -> Arc<Job> {
        let posting = letter.backend_message().ok_or_else(|| Problem::new(Code::Invalid, "the message cannot be read"));
        match posting.and_then(|posting| self.post(&[BackendMessage { when: None, ..posting }], oversized)) {
            Ok(mut sent) => self.finish_job(Job { sent: sent.pop(), ..job }, JobState::Done),
            Err(problem) => self.bury(job, problem.reason),
        }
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
                Ok(self.file(Job { state, wake_ms: self.time_ms, attempts: 0, excused: 0, ..Job::clone(&job) }))
            }
            JobState::Done => Err(Problem::new(Code::Conflict, "the task is done")),
            _ => Err(Problem::new(Code::Conflict, "the task is cancelled")),
        }
    }

    fn task(&mut self, key: &str) -> Result<Arc<Job>, Problem> {
        self.job(key).filter(|job| job.state() != JobState::Unlisted).ok_or_else(|| no_such_job(key))
    }
}

pub(super) fn no_such_job(key: &str) -> Problem {
    let reason = match key.strip_prefix('/') {
        Some(id) => format!("there is no transaction {id:?}"),
        None => format!("there is no task {}", key.parse::<u64>().unwrap_or_default()),
    };
    Problem::new(Code::NotFound, reason)
}
