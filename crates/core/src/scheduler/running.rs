//! Starts the jobs that are due, as far as there are calls for them, and judges how each attempt went.

use std::sync::Arc;

use ringgate_protocol::Now;

use super::{DestinationState, SHARES, Scheduler, Settlement};
use crate::ledger::jobs::*;
use crate::scheduler::failure::Failure;

/// Callbacks that end within this time are settled in one commit.
pub(super) const GATHER_MS: u64 = 10;
/// Of one destination, on their way into a commit.
const MAX_RELEASES: usize = 1024;

/// One request to the backend. Only events go several jobs at a time.
#[derive(Debug)]
pub struct Call {
    pub url: String,
    pub jobs: Vec<Arc<Job>>,
    /// Of a batch of events. Other jobs count their own, in the store.
    pub(super) failures: u32,
    /// The failures in which the backend objected to the content.
    pub(super) rejections: u32,
}

/// A check-back's success is a verdict.
pub type Response = Result<Option<Verdict>, Failure>;

impl Scheduler {
    pub fn handle_response(&mut self, now: Now, call: Call, response: Response) {
        self.clock.observe(now);
        let (first, policy) = (call.jobs[0].clone(), &self.policy);
        let track = self.tracks.get_mut(&first.destination).expect("a track waits for its calls");
        (track.calls, self.calls) = (track.calls - 1, self.calls - 1);
        self.calls_by_server.get_mut(server_of(&call.url)).into_iter().for_each(|calls| *calls -= 1);
        self.calls_by_server.retain(|_, calls| *calls > 0);
        let (ending, call) = match response {
            Ok(verdict) => {
                track.failing_since_ms = None;
                (verdict.map_or(Ending::Done, Ending::Decided), call)
            }
            Err(failure) if first.destination == Destination::EVENTS => {
                let Some(rejected) = track.retry_events(now.ms, call, &failure, policy) else { return };
                (Ending::GiveUp { reason: failure.reason, attempts: rejected.failures }, rejected)
            }
            Err(failure) => (policy.judge(&first, failure, &self.clock), call),
        };
        // A verdict's messages are waited for.
        let gather_ms = if let Ending::Decided(_) = ending { 0 } else { GATHER_MS };
        self.settle_at_ms = self.settle_at_ms.min(now.ms + gather_ms);
        self.settlements.extend(call.jobs.into_iter().map(|job| Settlement { job, ending: ending.clone() }));
    }

    /// Returns when it has more to start, if only time is in the way.
    pub(super) fn start_due(&mut self, now: Now, name: &str, track: &mut DestinationState) -> u64 {
        if !track.is_leased(now.ms) {
            return u64::MAX;
        }
        if name == Destination::EVENTS {
            return self.start_events(now, track);
        }
        while let Some((_, first)) = track.waiting.first_key_value()
            && url_of(first, track).map_or(track.busy.len() < MAX_RELEASES, |url| self.has_room_for_call(track, url))
        {
            let Some(job) = track.start(now.unix_ms, |job| !self.held.contains(&job.key)) else {
                let next = track.waiting.range(Place::at(now.unix_ms + 1)..).next();
                return next.map_or(u64::MAX, |(place, _)| now.ms + (place.wake_ms - now.unix_ms));
            };
            self.effects.lateness_ms.extend((job.attempts == 0).then(|| now.unix_ms - job.wake_ms));
            match url_of(&job, track).map(String::from) {
                Some(url) => self.call(track, Call::new(&url, vec![job])),
                None => {
                    self.settlements.push(Settlement { job, ending: Ending::Done });
                    self.settle_at_ms = 0;
                }
            }
        }
        u64::MAX
    }

    /// A part of all calls is kept for those who have none. Of the rest, a server too takes only a share, however many
    /// destinations it has.
    fn has_room_for_call(&self, track: &DestinationState, url: &str) -> bool {
        let free = self.policy.calls - self.calls;
        let spare = free.saturating_sub(self.policy.calls / SHARES);
        let to_server = self.calls_by_server.get(server_of(url)).copied().unwrap_or(0);
        match track.calls {
            0 => free > 0,
            own => own < (spare / SHARES).min(self.policy.calls_per_destination) && to_server < spare,
        }
    }

    pub(super) fn call(&mut self, track: &mut DestinationState, call: Call) {
        (track.calls, self.calls) = (track.calls + 1, self.calls + 1);
        *self.calls_by_server.entry(server_of(&call.url).into()).or_default() += 1;
        self.effects.calls.push(call);
    }
}

impl Call {
    pub(super) fn new(url: &str, jobs: Vec<Arc<Job>>) -> Self {
        Self { url: url.into(), jobs, failures: 0, rejections: 0 }
    }
}

/// `None` unless the job is a callback.
fn url_of<'a>(job: &'a Job, track: &'a DestinationState) -> Option<&'a str> {
    match &job.work {
        Some(Work::Transaction(transaction)) => Some(&transaction.check_url),
        _ => job.is_callback().then_some(&track.url),
    }
}

fn server_of(url: &str) -> &str {
    url.split('/').nth(2).unwrap_or(url)
}
