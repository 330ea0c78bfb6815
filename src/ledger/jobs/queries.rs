//! Reads of jobs and queues.

use prost::Message as _;
use ringgate_protocol::Id;
use ringgate_protocol::wire::Problem;

use super::queues::no_such_queue;
use super::tasks::no_such_job;
use super::*;
use crate::ledger::{Found, View, up_to};

const PAGE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub enum JobQuery {
    Job {
        key: String,
    },
    /// In the order of their keys.
    Jobs {
        states: Vec<JobState>,
        queue: Option<Id>,
        after_key: String,
        limit: usize,
    },
    Queue(Id),
    Queues {
        after: String,
        limit: usize,
    },
    /// Whether anything is left of a queue that has been deleted.
    IsClosing(Id),
    /// The destinations that are worth a claim at this time.
    Due {
        unix_ms: u64,
    },
}

/// Jobs of one state in the order of their keys, ending with the one that reaches either limit.
pub struct Listing<'a> {
    pub state: JobState,
    pub queue: Option<&'a Id>,
    pub after_key: &'a str,
    pub max_jobs: usize,
    pub max_bytes: usize,
}

pub fn find<V: View>(view: &mut V, query: &JobQuery) -> Result<Result<Found, Problem>, V::Error> {
    Ok(Ok(match query {
        JobQuery::Job { key } => match view.jobs(std::slice::from_ref(key))?.remove(0) {
            Some(job) if job.state() != JobState::Unlisted && !job.has_expired(view.horizon()) => {
                Found::Job(Box::new(job))
            }
            _ => return Ok(Err(no_such_job(key))),
        },
        &JobQuery::Jobs { ref states, ref queue, ref after_key, limit } => {
            let mut jobs = Vec::new();
            for &state in states {
                let (queue, max_jobs, max_bytes) = (queue.as_ref(), limit + 1, PAGE_BYTES);
                jobs.extend(view.list_jobs(&Listing { state, queue, after_key, max_jobs, max_bytes })?);
            }
            jobs.sort_unstable_by(|one, other| one.key.cmp(&other.key));
            let has_more = jobs.len() > limit || jobs.iter().map(Job::encoded_len).sum::<usize>() >= PAGE_BYTES;
            Found::Jobs { jobs: up_to(PAGE_BYTES, jobs.into_iter().take(limit), Job::encoded_len).collect(), has_more }
        }
        JobQuery::Queue(queue) => match view.destinations(&[Destination::of_tasks(queue.as_str())])?.remove(0) {
            Some(found) if !found.is_closing => {
                Found::Queues { queues: vec![(queue.to_string(), found)], has_more: false }
            }
            _ => return Ok(Err(no_such_queue(queue.as_str()))),
        },
        JobQuery::Queues { after, limit } => {
            let as_queue = |(name, found): (String, Destination)| {
                let queue =
                    Destination::queue_of(&name).filter(|queue| *queue > after.as_str() && !found.is_closing)?;
                Some((queue.to_owned(), found))
            };
            let mut queues = view.all_destinations()?.into_iter().filter_map(as_queue);
            Found::Queues { queues: queues.by_ref().take(*limit).collect(), has_more: queues.next().is_some() }
        }
        JobQuery::IsClosing(queue) => {
            let names = [Destination::of_confirms(queue.as_str()), Destination::of_tasks(queue.as_str())];
            let closing =
                view.destinations(&names)?.into_iter().map(|found| found.is_some_and(|found| found.is_closing));
            Found::Destinations(names.into_iter().zip(closing).filter_map(|(name, is)| is.then_some(name)).collect())
        }
        JobQuery::Due { unix_ms } => {
            let is_due = |(_, found): &(_, Destination)| found.is_closing || found.floor_ms <= unix_ms + AHEAD_MS;
            Found::Destinations(view.all_destinations()?.into_iter().filter(is_due).map(|(name, _)| name).collect())
        }
    }))
}
