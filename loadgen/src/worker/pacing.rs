//! When to send, and from whom: by a schedule, or as earlier messages are done.

use std::collections::VecDeque;

use super::{STARTS_PER_TURN, Worker};
use crate::counters::{Count, Totals};
use crate::plan::{self, PUBLISHER, Pace, Round};

/// The most signals sent in one turn. It is high because each costs little, and only many to a connection make a large
/// write.
const SIGNALS_PER_TURN: usize = 4096;
const FULL_PAUSE_NS: u64 = 10_000_000;
/// A send that begins this long after it was due, with nothing in its way, is late by the load generator's fault.
const LATE_NS: u64 = 5_000_000;
/// Once a closed loop has seen no signal for this long, it takes those under way for dropped.
const DROPPED_AFTER_NS: u64 = 1_000_000_000;

pub struct Pacing {
    round: Round,
    /// With a rate: the index of this worker's next message, and when a full sender last held one up.
    next_message: u64,
    held_ns: u64,
    /// In a closed loop of stored messages: members with room for more. Each entry stands for an answer or a login.
    have_room: VecDeque<usize>,
    /// In a closed loop of signals or posts: how many of this worker's it no longer waits for.
    given_up: u64,
    /// The count that shows that signals still come, and when it last moved.
    arrivals: u64,
    arrived_ns: u64,
    /// Whose turn it is to signal, and how many it has sent in this turn of its own.
    sender: usize,
    in_run: u64,
}

impl Worker<'_> {
    pub(super) fn begin(&mut self, round: Round) {
        self.pacing = (!self.plan.is_broadcast() || self.user(0) == PUBLISHER).then(|| Pacing {
            round,
            next_message: self.user(0).into(),
            held_ns: 0,
            have_room: (0..if self.is_closed_chat() { self.members.len() } else { 0 }).collect(),
            given_up: 0,
            arrivals: 0,
            arrived_ns: round.start_ns,
            sender: 0,
            in_run: 0,
        });
    }

    pub(super) fn make_room(&mut self, member: usize) {
        if self.is_closed_chat()
            && let Some(pacing) = &mut self.pacing
        {
            pacing.have_room.push_back(member);
        }
    }

    /// Sends what the round's pace calls for, and returns when it next has work. So do the functions for each pace
    /// below.
    pub(super) fn send_messages(&mut self) -> u64 {
        let Some(mut pacing) = self.pacing.take() else {
            return u64::MAX;
        };
        let due_ns = match pacing.round.pace {
            Pace::Rate(rate) => self.keep_rate(&mut pacing, rate),
            Pace::InFlight(_) if self.now_ns >= pacing.round.end_ns() => return u64::MAX,
            Pace::InFlight(most) if self.plan.is_broadcast() => self.keep_posts_in_flight(&mut pacing, most),
            Pace::InFlight(each) if self.plan.has_signals => self.keep_signals_in_flight(&mut pacing, each),
            Pace::InFlight(each) => self.keep_sends_in_flight(&mut pacing, each),
        };
        self.pacing = Some(pacing);
        due_ns
    }

    /// Open loop: a message is queued when it is due, whatever became of the earlier ones.
    fn keep_rate(&mut self, pacing: &mut Pacing, rate: u64) -> u64 {
        let (plan, messages) = (self.plan, pacing.round.messages());
        for _ in 0..if plan.has_signals { SIGNALS_PER_TURN } else { STARTS_PER_TURN } {
            if pacing.next_message >= messages {
                return u64::MAX;
            }
            let first_of_burst = pacing.next_message - pacing.next_message % plan.burst;
            let intended_ns = pacing.round.start_ns + plan::due_ns(first_of_burst, rate);
            if intended_ns > self.now_ns {
                return intended_ns;
            }
            let (member, step) = if plan.is_broadcast() {
                (0, 1)
            } else {
                (self.random.usize(..self.members.len()), plan.layout.threads)
            };
            // A full sender holds the message up here, and that wait counts towards its latency.
            if self.is_full(member) {
                pacing.held_ns = self.now_ns + FULL_PAUSE_NS;
                return pacing.held_ns;
            }
            if self.now_ns - intended_ns > LATE_NS && intended_ns > pacing.held_ns {
                self.counts.add(Count::Late);
            }
            pacing.next_message += step as u64;
            self.send(member, intended_ns);
        }
        0
    }

    fn keep_sends_in_flight(&mut self, pacing: &mut Pacing, each: u64) -> u64 {
        for _ in 0..STARTS_PER_TURN {
            let Some(&member) = pacing.have_room.front() else {
                return u64::MAX;
            };
            let room = if self.can_send(member) { each - u64::from(self.members[member].unsettled) } else { 0 };
            if room > 0 {
                self.send(member, self.now_ns);
            }
            if room <= 1 {
                pacing.have_room.pop_front();
            }
        }
        0
    }

    /// A signal that arrives here lets this worker send one, whoever sent it. So the number under way stays the same
    /// with no word between workers. Members take turns of `each` signals, which go out in one write.
    fn keep_signals_in_flight(&mut self, pacing: &mut Pacing, each: u64) -> u64 {
        let (sent, delivered) = (self.counts.get(Count::Sent), self.counts.get(Count::Delivered));
        if pacing.has_stalled(delivered, self.now_ns) {
            pacing.given_up = sent.saturating_sub(delivered);
        }
        let room = (each * self.members.len() as u64 + delivered + pacing.given_up).saturating_sub(sent);
        for _ in 0..room.min(SIGNALS_PER_TURN as u64) {
            let mut passed_over = 0;
            while pacing.in_run == each || !self.can_send(pacing.sender) || self.is_full(pacing.sender) {
                (pacing.sender, pacing.in_run) = ((pacing.sender + 1) % self.members.len(), 0);
                passed_over += 1;
                if passed_over > self.members.len() {
                    return self.now_ns + FULL_PAUSE_NS;
                }
            }
            pacing.in_run += 1;
            self.send(pacing.sender, self.now_ns);
        }
        if room > SIGNALS_PER_TURN as u64 { 0 } else { pacing.arrived_ns + DROPPED_AFTER_NS }
    }

    fn keep_posts_in_flight(&mut self, pacing: &mut Pacing, most: u64) -> u64 {
        let (sent, burst) = (self.counts.get(Count::Sent), self.plan.burst);
        let arrivals = Totals::of(&self.shared.counts).get(Count::Arrivals);
        if pacing.has_stalled(arrivals, self.now_ns) && self.plan.has_signals {
            pacing.given_up = sent;
        }
        let room = most - sent.saturating_sub(self.shared.channel().reached.max(pacing.given_up));
        for _ in 0..room / burst {
            if !self.can_send(0) || self.is_full(0) {
                return self.now_ns + FULL_PAUSE_NS;
            }
            (0..burst).for_each(|_| self.send(0, self.now_ns));
        }
        pacing.arrived_ns + DROPPED_AFTER_NS
    }

    fn is_closed_chat(&self) -> bool {
        matches!(self.plan.pace, Pace::InFlight(_)) && !self.plan.has_signals && !self.plan.is_broadcast()
    }
}

impl Pacing {
    /// True once for each `DROPPED_AFTER_NS` in which `arrivals` has not moved.
    fn has_stalled(&mut self, arrivals: u64, now_ns: u64) -> bool {
        let has_moved = std::mem::replace(&mut self.arrivals, arrivals) != arrivals;
        let has_stalled = !has_moved && now_ns >= self.arrived_ns + DROPPED_AFTER_NS;
        if has_moved || has_stalled {
            self.arrived_ns = now_ns;
        }
        has_stalled
    }
}
