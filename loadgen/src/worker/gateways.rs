//! Which gateway a client connects to with `--discover`, and its wait for a list.
//!
//! Invariant: a member is in `Lists::waiting` once while it `awaits_list`, and has no connection meanwhile.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use tokio::sync::mpsc;

use super::{STARTS_PER_TURN, Worker};
use crate::counters::Count;
use crate::discovery::{ASKS_IN_FLIGHT, Answer, Ask, Gateways};
use crate::transport::Route;

/// This many clients share one list. A request for each would cost as much as the logins that are being measured.
const CLIENTS_PER_ANSWER: usize = 8;
/// How long an answer is kept for clients that have yet to ask.
const SHARED_FOR_MS: u64 = 100;

pub struct Lists {
    worker: usize,
    asks: mpsc::Sender<Ask>,
    reply: Sender<Answer>,
    answers: Receiver<Answer>,
    in_flight: usize,
    waiting: VecDeque<usize>,
    latest: Vec<Arc<Route>>,
    /// How many more clients may have `latest`, and until when.
    uses_left: usize,
    until_ms: u64,
    /// Why no list came, and how many of the waiting have yet to be told.
    failure: (String, usize),
}

impl Lists {
    pub fn new(worker: usize, asks: mpsc::Sender<Ask>) -> Self {
        let (reply, answers) = crossbeam_channel::bounded(ASKS_IN_FLIGHT);
        let (in_flight, waiting, latest, uses_left, until_ms, failure) = Default::default();
        Self { worker, asks, reply, answers, in_flight, waiting, latest, uses_left, until_ms, failure }
    }

    fn ask_for_the_waiting(&mut self) {
        while self.in_flight < self.waiting.len().div_ceil(CLIENTS_PER_ANSWER).min(ASKS_IN_FLIGHT) {
            let ask = Ask { worker: self.worker, reply: self.reply.clone() };
            assert!(self.asks.try_send(ask).is_ok(), "there is room for every worker's asks");
            self.in_flight += 1;
        }
    }
}

impl Worker<'_> {
    /// Returns the gateway that the member tries next, or `None` if it now waits for a list.
    pub(super) fn choose_gateway(&mut self, member: usize) -> Option<Arc<Route>> {
        let Some(lists) = &mut self.lists else {
            return Some(self.plan.route.clone());
        };
        let chooser = &mut self.members[member];
        let route = chooser.gateways.take_next(self.now).cloned();
        let has_untried = chooser.gateways.has_untried();
        chooser.client().set_alternative(has_untried);
        if route.is_none() {
            chooser.awaits_list = true;
            lists.waiting.push_back(member);
        }
        route
    }

    /// Takes a member off the waiting list, because its login has run out of time.
    pub(super) fn stop_awaiting_list(&mut self, member: usize) {
        self.members[member].awaits_list = false;
        self.verifier.note(Count::FailedAttempts, "discovery failed: a client's turn did not come in time".into());
        // This member has waited longest, so the search from the front is short.
        let waiting = &mut self.lists.as_mut().expect("it has asked").waiting;
        waiting.remove(waiting.iter().position(|&other| other == member).expect("it waits"));
    }

    /// Gives the lists that have come to the waiting members, and returns when it next has work. An answer wakes the
    /// ring by itself.
    pub(super) fn hand_out_lists(&mut self) -> u64 {
        for _ in 0..STARTS_PER_TURN {
            let Some(lists) = &mut self.lists else {
                return u64::MAX;
            };
            let has_list = lists.uses_left > 0 && self.now.ms <= lists.until_ms;
            if has_list && let Some(member) = lists.waiting.pop_front() {
                lists.uses_left -= 1;
                self.members[member].awaits_list = false;
                self.members[member].gateways.handle_list(self.now, lists.latest.clone());
                self.connect_client(member);
            } else if let Ok(answer) = lists.answers.try_recv() {
                lists.in_flight -= 1;
                match answer {
                    Ok(Gateways { routes, passed_over }) => {
                        passed_over.into_iter().for_each(|why| self.verifier.measures.note(why, 1));
                        (lists.latest, lists.uses_left) = (routes, CLIENTS_PER_ANSWER);
                        (lists.until_ms, lists.failure.1) = (self.now.ms + SHARED_FOR_MS, 0);
                    }
                    // The failure counts for all who wait. If it counted for eight at a time, a crowd would never get
                    // past a server that hangs.
                    Err(failure) => lists.failure = (format!("discovery failed: {}", failure.why), lists.waiting.len()),
                }
            } else if lists.failure.1 > 0
                && let Some(member) = lists.waiting.pop_front()
            {
                lists.failure.1 -= 1;
                self.verifier.note(Count::FailedAttempts, lists.failure.0.clone());
                self.fall_back(member);
            } else {
                lists.failure.1 = 0;
                lists.ask_for_the_waiting();
                // The members that were just served have set timers, so the next one is looked up again.
                return self.timers.first().map_or(u64::MAX, |(due_ms, _)| due_ms * 1_000_000);
            }
        }
        0
    }

    /// The clients that are logged in, by the address that their gateway is listed with.
    pub(super) fn count_by_gateway(&self) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for route in self.members.iter().filter(|member| member.online).filter_map(|member| member.gateways.current()) {
            *counts.entry(route.target.to_string()).or_default() += 1;
        }
        counts
    }

    fn fall_back(&mut self, member: usize) {
        self.members[member].awaits_list = false;
        self.members[member].gateways.handle_no_list();
        let has_untried = self.members[member].gateways.has_untried();
        self.drive(member, |client, now, _| {
            client.set_alternative(has_untried);
            client.handle_disconnected(now);
        });
    }
}
