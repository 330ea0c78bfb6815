//! Making, changing and deleting queues.

use ringgate_protocol::Id;
use ringgate_protocol::wire::{Code, Problem};

use super::batch::Batch;
use crate::ledger::counters;
use crate::ledger::jobs::{Destination, JobNews, Place, no_such_queue};

/// The number of queues is limited because every gateway reads them all once a second.
const MAX_QUEUES: u64 = 1000;

impl Batch<'_> {
    pub(super) fn put_queue(
        &mut self,
        queue: &Id,
        url: &String,
        confirm_url: &Option<String>,
    ) -> Result<Box<Destination>, Problem> {
        let names @ [tasks, confirms] = &names_of(queue);
        if names.iter().any(|name| self.destination(name).as_ref().is_some_and(|found| found.is_closing)) {
            return Err(Problem::new(Code::Conflict, "this queue is still being deleted; try again shortly"));
        }
        if self.destination(tasks).is_none() {
            let count = self.counter(counters::QUEUES);
            if *count >= MAX_QUEUES {
                return Err(Problem::new(Code::Full, format!("there are {MAX_QUEUES} queues, which is the most")));
            }
            *count += 1;
            *self.destination(tasks) = Some(Destination { url: url.clone(), ..Destination::empty() });
        }
        // Without a new URL, the confirmations that are still owed go to the old one.
        for (name, url) in [(tasks, Some(url)), (confirms, confirm_url.as_ref())] {
            if let Some((destination, url)) = self.destination(name).as_mut().zip(url)
                && std::mem::replace(&mut destination.url, url.clone()) != *url
            {
                self.notify_scheduler(JobNews::Void(name.clone()));
            }
        }
        let destination = self.destination(tasks).as_mut().expect("it was made above");
        destination.confirm_url = confirm_url.clone();
        Ok(Box::new(destination.clone()))
    }

    /// Marks a queue as closing. From then on claims cancel its jobs, a few hundred in each commit. The reply has the
    /// counts that the queue will end with.
    pub(super) fn delete_queue(&mut self, queue: &Id) -> Result<Box<Destination>, Problem> {
        let last = self.queue(queue.as_str())?.clone();
        let count = self.counter(counters::QUEUES);
        *count = count.saturating_sub(1);
        for name in names_of(queue) {
            self.destination(&name).take_if(|destination| destination.is_empty());
            if let Some(destination) = self.destination(&name) {
                destination.is_closing = true;
                destination.next = Place::default();
                self.notify_scheduler(JobNews::DueSoon(name.clone()));
            }
            self.notify_scheduler(JobNews::Void(name));
        }
        Ok(Box::new(Destination { waiting: 0, dead: 0, cancelled: last.cancelled + last.waiting + last.dead, ..last }))
    }

    pub(super) fn queue(&mut self, queue: &str) -> Result<&Destination, Problem> {
        let found = self.destination(&Destination::of_tasks(queue)).as_ref();
        found.filter(|found| !found.is_closing).ok_or_else(|| no_such_queue(queue))
    }
}

fn names_of(queue: &Id) -> [String; 2] {
    [Destination::of_tasks(queue.as_str()), Destination::of_confirms(queue.as_str())]
}
