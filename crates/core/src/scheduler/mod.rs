//! Decides what to claim, run and settle. It is handed time, outcomes and responses, so the simulation runs it too.
//!
//! Invariants:
//! - A job starts only under a lease that still lasts by the monotonic clock. Except for events, it must also be due by
//!   the wall clock.
//! - Every request to the store gets one outcome, and outcomes come in the order of their commits.
//! - A destination takes only a share of the calls and the memory that are left, so one that hangs starves no other.

pub mod failure;
pub mod suspects;

mod events;
mod retries;
mod running;
mod track;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use ringgate_protocol::Now;
use ringgate_protocol::wire::{Code, Problem};

use crate::ledger::jobs::*;
use crate::ledger::{Command, Found, Outcome, Query, Read, Reply, Ticket, Write};
use retries::ClockWatch;
pub use running::{Call, Response};
use track::{DestinationState, weight};

/// How often the store is asked what other gateways, or earlier runs, have left to do.
const SURVEY_MS: u64 = 1000;
const STORE_RETRY_MS: u64 = 250;
const ALL_BYTES: usize = 128 << 20;
const DESTINATION_BYTES: usize = 8 << 20;
/// A destination may have one part in so many of what is left.
const SHARES: usize = 4;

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

pub struct Scheduler {
    policy: Policy,
    tracks: BTreeMap<String, DestinationState>,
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
    clock: ClockWatch,
    effects: Effects,
}

#[derive(Default)]
pub struct Effects {
    pub writes: Vec<Write>,
    pub reads: Vec<Read>,
    pub calls: Vec<Call>,
    /// How late each first attempt was.
    pub lateness_ms: Vec<u64>,
    /// Tasks that are now dead, and transactions that were rolled back for want of a verdict.
    pub given_up: Vec<Arc<Job>>,
}

enum Asked {
    Claim { destination: String, asked_ms: u64, rewind: Option<Place> },
    Settle(Settlement),
    Release,
}

struct Settlement {
    job: Arc<Job>,
    ending: Ending,
}

impl Scheduler {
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
            clock: ClockWatch::default(),
            effects,
        }
    }

    pub fn handle_outcome(&mut self, now: Now, outcome: Outcome) {
        match outcome {
            Outcome::Jobs(news) => self.handle_news(news),
            Outcome::Found { result, .. } => {
                self.survey_at_ms = Some(now.ms + SURVEY_MS);
                if let Ok(Found::Destinations(names)) = result {
                    names.iter().for_each(|name| _ = self.track(name).map(DestinationState::want_claim));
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
            _ => tracing::error!("the scheduler was sent an outcome that it did not ask for"),
        }
    }

    /// Keeps a job from starting until `unblock`. False if its callback has started. A delayed message is left to
    /// the ledger, where whichever commit comes first decides.
    pub fn block(&mut self, key: &str) -> bool {
        let mut callbacks = self.tracks.iter().filter(|(name, _)| *name != Destination::DELAYED_MESSAGES);
        let has_started = callbacks.any(|(_, track)| track.busy.keys().any(|place| place.key == key));
        self.held.extend((!has_started).then(|| key.into()));
        !has_started
    }

    pub fn unblock(&mut self, key: &str) {
        self.held.iter().position(|held| held == key).map(|index| self.held.swap_remove(index));
    }

    /// Nothing starts from now on, and each lease is given up when its jobs are settled.
    pub fn stop(&mut self) {
        self.tracks.values_mut().for_each(DestinationState::forget);
        self.is_stopping = true;
    }

    /// After `stop`.
    pub fn resume(&mut self) {
        self.is_stopping = false;
    }

    /// Whether all that has started is settled.
    pub fn is_settled(&self) -> bool {
        self.calls == 0 && self.settlements.is_empty() && self.asked.is_empty()
    }

    pub fn jobs_in_memory(&self) -> usize {
        self.tracks.values().map(|track| track.waiting.len() + track.busy.len()).sum()
    }

    /// The caller carries out and empties the effects. The number is how long it may sleep if nothing happens.
    pub fn poll(&mut self, now: Now) -> (&mut Effects, u64) {
        self.clock.observe(now);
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
                    // An event must not overtake earlier ones that are still in the store.
                    if job.destination == Destination::EVENTS && track.has_gap() {
                        track.rewind_to(job.place());
                    } else {
                        track.add(job);
                    }
                    track.shrink_to(2 * share_of(free_bytes));
                    track.want_claim();
                }
            }
            JobNews::DueSoon(name) => _ = self.track(&name).map(DestinationState::want_claim),
            JobNews::Withdrawn(job) => {
                _ = self.tracks.get_mut(&job.destination).map(|track| track.remove(&job.place()))
            }
            JobNews::Void(name) => _ = self.tracks.get_mut(&name).map(DestinationState::forget),
            JobNews::AllVoid => self.tracks.values_mut().for_each(DestinationState::forget),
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

    /// Returns when the next is due.
    fn claim(&mut self, now: Now, name: &str, track: &mut DestinationState, free_bytes: usize) -> u64 {
        let share = share_of(free_bytes);
        let is_hungry = track.has_more && track.bytes < share / 2;
        match track.claim_at_ms.filter(|_| !track.is_claiming) {
            Some(at_ms) if at_ms <= now.ms || is_hungry => {
                let (rewind, room_bytes) = (track.rewind.take(), share.saturating_sub(track.bytes));
                track.has_claimed_rewind = rewind.is_some();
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

    fn track(&mut self, name: &str) -> Option<&mut DestinationState> {
        let is_ours = name != Destination::EVENTS || self.policy.events_url.is_some();
        is_ours.then(|| self.tracks.entry(name.into()).or_insert_with(DestinationState::new))
    }
}

fn share_of(free_bytes: usize) -> usize {
    (free_bytes / SHARES).min(DESTINATION_BYTES)
}

fn ticket(serial: u64) -> Ticket {
    Ticket { shard: Ticket::SCHEDULER, key: 0, serial }
}
