//! Checks what reaches a worker's clients, and counts it. It works on borrowed bytes, and is the same for all servers.

use foldhash::HashMap;

use crate::accounts::{Account, Holes, Stamp, Verdict};
use crate::counters::{Count, Counts, Measures, Shared};
use crate::plan::{PUBLISHER, Plan};

pub struct Verifier<'a> {
    plan: &'a Plan,
    shared: &'a Shared,
    counts: &'a Counts,
    worker: usize,
    /// What each member has received. This is kept apart from the sessions, so that all that a fan-out touches fits the
    /// cache.
    received: Vec<Received>,
    holes: Holes,
    /// This turn's first arrivals at subscribers, by the number and the time of their post.
    posts: HashMap<(u32, u64), u32>,
    pub measures: Measures,
    pub now_ns: u64,
    /// Signals from before this have been written off, and are not counted if they still come.
    pub counts_from_ns: u64,
}

#[derive(Default)]
struct Received {
    account: Account,
    /// The highest position of the channel that the member has received.
    position: u64,
}

impl<'a> Verifier<'a> {
    pub fn new(plan: &'a Plan, shared: &'a Shared, worker: usize) -> Self {
        let (counts, received) = (&shared.counts[worker], Vec::with_capacity(plan.layout.ring.sockets));
        let (holes, posts, measures) = Default::default();
        Self { plan, shared, counts, worker, received, holes, posts, measures, now_ns: 0, counts_from_ns: 0 }
    }

    pub fn add_member(&mut self) {
        self.received.push(Received::default());
    }

    pub fn user(&self, member: usize) -> u32 {
        (member * self.plan.layout.threads + self.worker) as u32
    }

    pub fn position(&self, member: usize) -> u64 {
        self.received[member].position
    }

    #[inline]
    pub fn stamp(&mut self, member: usize, intended_ns: u64, place: u8) -> Stamp {
        let user = self.user(member);
        self.received[member].account.stamp(intended_ns, user, place)
    }

    /// Checks a signal from ringgate, or any message from another server.
    #[inline]
    pub fn message(&mut self, member: usize, body: &[u8]) {
        let judged =
            if self.plan.is_broadcast() { self.broadcast(member, body, None) } else { self.direct(member, body) };
        if judged.is_none() {
            self.note(Count::Faults, "a message was not one that this run sent to its user".into());
        }
    }

    pub fn post(&mut self, member: usize, position: u64, body: &[u8]) {
        let held = &mut self.received[member].position;
        *held = position.max(*held);
        if self.broadcast(member, body, Some(position)).is_none() {
            self.note(Count::Faults, "a post was not one that this run published".into());
        }
    }

    /// Checks a direct message. Returns `None` if it does not belong to this member.
    pub fn direct(&mut self, member: usize, body: &[u8]) -> Option<()> {
        let (user, stamp) = (self.user(member), Stamp::from_body(body, self.plan.size)?);
        let is_echo = stamp.sender == user && self.plan.has_echoes();
        if is_echo {
            let verdict = self.received[member].account.receive_own(stamp, &mut self.holes);
            if self.count(verdict) {
                self.counts.add(Count::Echoed);
            }
        }
        if self.plan.contacts.of(stamp.sender, stamp.place) != Some(user) {
            return is_echo.then_some(());
        }
        let verdict = self.received[member].account.receive(user, stamp, &mut self.holes);
        if self.count(verdict) && stamp.intended_ns >= self.counts_from_ns {
            self.count_delivery(stamp);
        }
        Some(())
    }

    /// Adds the turn's arrivals to those of the other workers, under one lock.
    pub fn end_turn(&mut self) {
        if self.posts.is_empty() {
            return;
        }
        let mut channel = self.shared.channel();
        let reached = channel.reached;
        for ((number, intended_ns), arrivals) in self.posts.drain() {
            let latency_us = self.now_ns.saturating_sub(intended_ns) / 1000;
            self.measures.single_delivery.record_n(latency_us, arrivals.into()).expect("the histogram grows");
            if let Some(slowest_us) = channel.receive(number, arrivals, latency_us) {
                self.counts.add(Count::Delivered);
                self.measures.delivery += slowest_us;
            }
        }
        self.measures.last_delivery_ns = self.now_ns;
        if channel.reached > reached && self.user(0) != PUBLISHER {
            // In a closed loop, the publisher sends its next post only when this one has reached everybody.
            self.shared.wakers[PUBLISHER as usize].wake();
        }
    }

    /// Counts a verdict, and returns true if it is a first arrival.
    pub fn count(&self, verdict: Verdict) -> bool {
        if verdict == Verdict::Reordered {
            self.counts.add(Count::Reordered);
        }
        self.counts.add(if verdict == Verdict::Duplicate { Count::Duplicated } else { Count::Arrivals });
        verdict != Verdict::Duplicate
    }

    pub fn count_delivery(&mut self, stamp: Stamp) {
        self.counts.add(Count::Delivered);
        self.measures.delivery += self.since_us(stamp.intended_ns);
        self.measures.last_delivery_ns = self.now_ns;
    }

    pub fn note(&mut self, count: Count, what: String) {
        self.counts.add(count);
        self.measures.note(what, 1);
    }

    pub fn since_us(&self, then_ns: u64) -> u64 {
        self.now_ns.saturating_sub(then_ns) / 1000
    }

    /// Checks a message from the channel. `position` is `None` for a signal.
    fn broadcast(&mut self, member: usize, body: &[u8], position: Option<u64>) -> Option<()> {
        let user = self.user(member);
        let is_for_it = user != PUBLISHER || self.plan.has_echoes();
        let stamp = Stamp::from_body(body, self.plan.size).filter(|stamp| stamp.sender == PUBLISHER && is_for_it)?;
        let verdict = self.received[member].account.receive_post(user, stamp, &mut self.holes);
        if !self.count(verdict) {
            return Some(());
        }
        if position.is_some_and(|position| position != u64::from(stamp.in_all) + 1) {
            self.note(Count::Faults, "a post's position was not its place among those published".into());
        }
        if user == PUBLISHER {
            self.counts.add(Count::Echoed);
        }
        *self.posts.entry((stamp.in_all, stamp.intended_ns)).or_default() += 1;
        Some(())
    }
}
