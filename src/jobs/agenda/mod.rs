//! Decides what to claim, run and settle. It is handed time, outcomes and responses, so the simulation runs it too.
//!
//! Invariants:
//! - A job starts only when it is due by the wall clock, under a lease that still lasts by the monotonic one.
//! - Every request to the store gets one outcome, and outcomes come in the order of their commits.
//! - A destination takes only a share of the calls and the memory that are left, so one that hangs starves no other.

mod track;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use ringgate_protocol::Now;
use ringgate_protocol::wire::{Code, Problem};

use crate::ledger::jobs::*;
use crate::ledger::{Command, Found, Outcome, Query, Read, Reply, Ticket, Write};
use track::{Track, weight};

/// How often the store is asked what other gateways, or earlier runs, have left to do.
const SURVEY_MS: u64 = 1000;
/// Callbacks that end within this time are settled in one commit.
const GATHER_MS: u64 = 10;
const STORE_RETRY_MS: u64 = 250;
const LONGEST_BACKOFF_MS: u64 = 3_600_000;
const ALL_BYTES: usize = 128 << 20;
const DESTINATION_BYTES: usize = 8 << 20;
/// A destination may have one part in so many of what is left.
const SHARES: usize = 4;
/// Of one destination, on their way into a commit.
const MAX_RELEASES: usize = 1024;

pub struct Policy {
    pub calls: usize,
    pub calls_per_destination: usize,
    pub attempts: u32,
    pub backoff_ms: u64,
    pub check_interval_ms: u64,
    pub max_checks: u32,
    /// Without it, events are left to a gateway that has one.
    pub events_url: Option<String>,
}

pub struct Agenda {
    policy: Policy,
    tracks: BTreeMap<String, Track>,
    /// By their tickets' serials.
    asked: BTreeMap<u64, Asked>,
    last_serial: u64,
    /// `None` while one is with the store.
    survey_at_ms: Option<u64>,
    settlements: Vec<Settlement>,
    settle_at_ms: u64,
    /// Keys of jobs that must not start, once for each cancellation that is on its way to the store.
    held: Vec<String>,
    calls: usize,
    calls_by_server: BTreeMap<String, usize>,
    is_stopping: bool,
    effects: Effects,
}

#[derive(Default)]
pub struct Effects {
    pub writes: Vec<Write>,
    pub reads: Vec<Read>,
    pub calls: Vec<Call>,
    /// How late each first attempt was.
    pub lateness_ms: Vec<u64>,
    /// Tasks that are now dead, and transactions that were rolled back for want of an answer.
    pub given_up: Vec<Arc<Job>>,
}

/// One request to the backend. Only events go several jobs at a time.
#[derive(Debug)]
pub struct Call {
    pub url: String,
    pub jobs: Vec<Arc<Job>>,
    /// Of a batch of events. Other jobs count their own, in the store.
    failures: u32,
}

/// A check-back's success is a verdict. An error says why.
pub type Response = Result<Option<Verdict>, String>;

enum Asked {
    Claim { destination: String, asked_ms: u64, rewind: Option<Place> },
    Settle(Settlement),
    Release,
}

struct Settlement {
    job: Arc<Job>,
    ending: Ending,
}

impl Agenda {
    pub fn new(policy: Policy) -> Self {
        let (tracks, asked, settlements, held, calls_by_server, effects) = Default::default();
        let (last_serial, survey_at_ms, settle_at_ms, calls, is_stopping) = (0, Some(0), u64::MAX, 0, false);
        Self {
            policy,
            tracks,
            asked,
            last_serial,
            survey_at_ms,
            settlements,
            settle_at_ms,
            held,
            calls,
            calls_by_server,
            is_stopping,
            effects,
        }
    }

    pub fn handle_outcome(&mut self, now: Now, outcome: Outcome) {
        match outcome {
            Outcome::Jobs(news) => self.handle_news(news),
            Outcome::Found { result, .. } => {
                self.survey_at_ms = Some(now.ms + SURVEY_MS);
                if let Ok(Found::Destinations(names)) = result {
                    names.iter().for_each(|name| _ = self.track(name).map(Track::want_claim));
                }
            }
            Outcome::Done { ticket, result } => match self.asked.remove(&ticket.serial).expect("it was asked") {
                Asked::Settle(settlement) => self.handle_settled(now, settlement, result),
                Asked::Release => {}
                Asked::Claim { destination, asked_ms, rewind } => {
                    let track = self.tracks.get_mut(&destination).expect("a track waits for its claim");
                    track.is_claiming = false;
                    if let Ok(Reply::Claimed(claimed)) = result {
                        return track.handle_claimed(asked_ms, claimed);
                    }
                    (track.claim_at_ms, track.has_more) = (Some(now.ms + STORE_RETRY_MS), false);
                    rewind.into_iter().for_each(|place| track.rewind_to(place));
                }
            },
            other => unreachable!("the agenda does not ask for {other:?}"),
        }
    }

    pub fn handle_response(&mut self, now: Now, mut call: Call, response: Response) {
        let (first, policy) = (call.jobs[0].clone(), &self.policy);
        let track = self.tracks.get_mut(&first.destination).expect("a track waits for its calls");
        (track.calls, self.calls) = (track.calls - 1, self.calls - 1);
        self.calls_by_server.get_mut(server_of(&call.url)).into_iter().for_each(|calls| *calls -= 1);
        self.calls_by_server.retain(|_, calls| *calls > 0);
        let attempts = first.attempts + call.failures + 1;
        let backoff_ms = policy.backoff_ms.saturating_mul(1 << (attempts - 1).min(32)).min(LONGEST_BACKOFF_MS);
        let ending = match (response, &first.work) {
            (Ok(verdict), _) => verdict.map_or(Ending::Done, Ending::Decided),
            (Err(reason), Some(Work::Transaction(_))) if attempts < policy.max_checks => {
                Ending::Again { reason, pause_ms: policy.check_interval_ms }
            }
            (Err(reason), Some(Work::Task(_) | Work::Confirm(_))) if attempts < policy.attempts => {
                Ending::Again { reason, pause_ms: backoff_ms }
            }
            (Err(_), Some(Work::Events(_))) if attempts < policy.attempts => {
                call.failures += 1;
                return track.retry = Some((now.ms + backoff_ms, call));
            }
            (Err(reason), _) => Ending::GiveUp { reason, attempts },
        };
        // A verdict's messages are waited for.
        let gather_ms = if let Ending::Decided(_) = ending { 0 } else { GATHER_MS };
        self.settle_at_ms = self.settle_at_ms.min(now.ms + gather_ms);
        self.settlements.extend(call.jobs.into_iter().map(|job| Settlement { job, ending: ending.clone() }));
    }

    /// Keeps a job from starting until `let_go`. False if its callback has started. A delayed message is left to
    /// the ledger, where whichever commit comes first decides.
    pub fn hold(&mut self, key: &str) -> bool {
        let mut callbacks = self.tracks.iter().filter(|(name, _)| *name != Destination::LETTERS);
        let has_started = callbacks.any(|(_, track)| track.busy.keys().any(|place| place.key == key));
        self.held.extend((!has_started).then(|| key.into()));
        !has_started
    }

    pub fn let_go(&mut self, key: &str) {
        self.held.iter().position(|held| held == key).map(|index| self.held.swap_remove(index));
    }

    /// Nothing starts from now on, and each lease is given up when its jobs are settled.
    pub fn stop(&mut self) {
        self.tracks.values_mut().for_each(Track::forget);
        self.is_stopping = true;
    }

    /// Whether all that has started is settled.
    pub fn is_settled(&self) -> bool {
        self.calls == 0 && self.settlements.is_empty() && self.asked.is_empty()
    }

    pub fn held_jobs(&self) -> usize {
        self.tracks.values().map(|track| track.waiting.len() + track.busy.len()).sum()
    }

    /// The caller carries out and empties the effects. The number is how long it may sleep if nothing happens.
    pub fn poll(&mut self, now: Now) -> (&mut Effects, u64) {
        let mut due_ms = now.ms + SURVEY_MS;
        if self.is_stopping {
            let done = self.tracks.extract_if(.., |_, track| track.busy.is_empty() && !track.is_claiming);
            for name in done.map(|(name, _)| name).collect::<Vec<_>>() {
                self.ask(JobCommand::Release(name), Asked::Release);
            }
        } else {
            let mut tracks = std::mem::take(&mut self.tracks);
            tracks.retain(|_, track| track.is_needed());
            let free_bytes = ALL_BYTES.saturating_sub(tracks.values().map(|track| track.bytes).sum());
            for (name, track) in &mut tracks {
                due_ms = due_ms.min(self.start_due(now, name, track)).min(self.claim(now, name, track, free_bytes));
            }
            self.tracks = tracks;
            if self.survey_at_ms.take_if(|at_ms| *at_ms <= now.ms).is_some() {
                let query = Query::Jobs(JobQuery::Due { unix_ms: now.unix_ms });
                self.effects.reads.push(Read::Query { ticket: ticket(0), query });
            }
            due_ms = due_ms.min(self.survey_at_ms.unwrap_or(u64::MAX));
        }
        if self.settle_at_ms <= now.ms {
            self.settle_at_ms = u64::MAX;
            for settlement in std::mem::take(&mut self.settlements) {
                let (job, ending) = (&settlement.job, settlement.ending.clone());
                self.ask(
                    JobCommand::Settle { place: job.place(), ending, bytes: weight(job) },
                    Asked::Settle(settlement),
                );
            }
        }
        (&mut self.effects, due_ms.min(self.settle_at_ms).saturating_sub(now.ms))
    }

    fn handle_news(&mut self, news: JobNews) {
        match news {
            JobNews::Handed(job) => {
                let free_bytes = ALL_BYTES.saturating_sub(self.tracks.values().map(|track| track.bytes).sum());
                if let Some(track) = self.track(&job.destination) {
                    track.add(job);
                    track.shrink_to(2 * share_of(free_bytes));
                    track.want_claim();
                }
            }
            JobNews::DueSoon(name) => _ = self.track(&name).map(Track::want_claim),
            JobNews::Withdrawn(job) => {
                _ = self.tracks.get_mut(&job.destination).map(|track| track.remove(&job.place()))
            }
            JobNews::Void(name) => _ = self.tracks.get_mut(&name).map(Track::forget),
            JobNews::AllVoid => self.tracks.values_mut().for_each(Track::forget),
        }
    }

    fn handle_settled(&mut self, now: Now, settlement: Settlement, result: Result<Reply, Problem>) {
        match result {
            Err(problem) if problem.code() == Code::Unavailable => {
                self.settle_at_ms = self.settle_at_ms.min(now.ms + STORE_RETRY_MS);
                return self.settlements.push(settlement);
            }
            Ok(Reply::Job(job)) if job.state() == JobState::Dead => self.effects.given_up.push(job),
            Ok(Reply::Job(job)) if job.state() == JobState::RolledBack && !job.reason.is_empty() => {
                self.effects.given_up.push(job);
            }
            _ => {}
        }
        let job = settlement.job;
        self.tracks.get_mut(&job.destination).expect("a track waits for its jobs").finish(&job.place());
    }

    /// Returns when it has more to start, if only time is in the way.
    fn start_due(&mut self, now: Now, name: &str, track: &mut Track) -> u64 {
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

    /// One batch at a time, so that they keep their order, and a backend that is away is tried once for all.
    fn start_events(&mut self, now: Now, track: &mut Track) -> u64 {
        if track.calls > 0 || self.calls == self.policy.calls {
            return u64::MAX;
        }
        match track.retry.take() {
            Some((at_ms, call)) if at_ms > now.ms => return track.retry.insert((at_ms, call)).0,
            Some((_, call)) => self.call(track, call),
            None => {
                let (mut jobs, mut bytes) = (Vec::new(), 0);
                // They were due when they were stored, whatever the clock says now.
                let is_free = |job: &Job| !self.held.contains(&job.key);
                while let Some(next) = track.waiting.values().find(|job| is_free(job)) {
                    bytes += next.events().iter().map(Event::weight).sum::<usize>();
                    if bytes > EVENT_BYTES && !jobs.is_empty() {
                        break;
                    }
                    jobs.extend(track.start(u64::MAX, is_free));
                }
                if let Some(url) = self.policy.events_url.as_ref().filter(|_| !jobs.is_empty()) {
                    self.call(track, Call::new(url, jobs));
                }
            }
        }
        u64::MAX
    }

    /// A part of all calls is kept for those who have none. Of the rest, a server too takes only a share, however many
    /// destinations it has.
    fn has_room_for_call(&self, track: &Track, url: &str) -> bool {
        let free = self.policy.calls - self.calls;
        let spare = free.saturating_sub(self.policy.calls / SHARES);
        let to_server = self.calls_by_server.get(server_of(url)).copied().unwrap_or(0);
        match track.calls {
            0 => free > 0,
            own => own < (spare / SHARES).min(self.policy.calls_per_destination) && to_server < spare,
        }
    }

    fn call(&mut self, track: &mut Track, call: Call) {
        (track.calls, self.calls) = (track.calls + 1, self.calls + 1);
        *self.calls_by_server.entry(server_of(&call.url).into()).or_default() += 1;
        self.effects.calls.push(call);
    }

    /// Returns when the next is due.
    fn claim(&mut self, now: Now, name: &str, track: &mut Track, free_bytes: usize) -> u64 {
        let share = share_of(free_bytes);
        let is_hungry = track.has_more && track.bytes < share / 2;
        match track.claim_at_ms.filter(|_| !track.is_claiming) {
            Some(at_ms) if at_ms <= now.ms || is_hungry => {
                let (rewind, room_bytes) = (track.rewind.take(), share.saturating_sub(track.bytes));
                let claim =
                    Claim { destination: name.into(), unix_ms: now.unix_ms, rewind: rewind.clone(), room_bytes };
                self.ask(JobCommand::Claim(claim), Asked::Claim { destination: name.into(), asked_ms: now.ms, rewind });
                track.is_claiming = true;
                u64::MAX
            }
            later => later.unwrap_or(u64::MAX),
        }
    }

    fn ask(&mut self, command: JobCommand, asked: Asked) {
        self.last_serial += 1;
        self.asked.insert(self.last_serial, asked);
        let (ticket, command) = (ticket(self.last_serial), Command::Job(command));
        self.effects.writes.push(Write::Command { ticket, command, stale_at_ms: u64::MAX });
    }

    fn track(&mut self, name: &str) -> Option<&mut Track> {
        let is_ours = name != Destination::EVENTS || self.policy.events_url.is_some();
        is_ours.then(|| self.tracks.entry(name.into()).or_insert_with(Track::new))
    }
}

impl Call {
    fn new(url: &str, jobs: Vec<Arc<Job>>) -> Self {
        Self { url: url.into(), jobs, failures: 0 }
    }
}

/// `None` unless the job is a callback.
fn url_of<'a>(job: &'a Job, track: &'a Track) -> Option<&'a str> {
    match &job.work {
        Some(Work::Transaction(transaction)) => Some(&transaction.check_url),
        _ => job.is_callback().then_some(&track.url),
    }
}

fn server_of(url: &str) -> &str {
    url.split('/').nth(2).unwrap_or(url)
}

fn share_of(free_bytes: usize) -> usize {
    (free_bytes / SHARES).min(DESTINATION_BYTES)
}

fn ticket(serial: u64) -> Ticket {
    Ticket { shard: Ticket::AGENDA, key: 0, serial }
}
