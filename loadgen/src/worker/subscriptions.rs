//! Keeps the clients of a broadcast subscribed to ringgate's channel.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::SeqCst;

use ringgate_protocol::Address;
use ringgate_protocol::wire::{self, Advice, Problem, client_frame, server_frame::Kind};

use super::{STARTS_PER_TURN, Worker};
use crate::tally::Count;

/// Added to what the gateway asks for, so that a crowd which was refused together does not return together.
const RETRY_PAUSE_MS: RangeInclusive<u64> = 250..=2000;

#[derive(Default)]
pub struct Subscription {
    /// The position that it last asked to follow on from.
    after: u64,
    /// It is asked for or in force, if the client is online.
    is_asked: bool,
    has_begun: bool,
}

impl Worker<'_> {
    /// The channel is new, so the first time too it asks for everything after what it holds.
    pub(super) fn subscribe(&mut self, member: usize) {
        let key = self.members[member].key.expect("it is connected");
        let subscription = &mut self.members[member].subscription;
        (subscription.after, subscription.is_asked) = (self.judge.position(member), true);
        let conversation = Address::Channel(self.plan.names.channel()).to_string();
        let subscribe = wire::Subscribe { conversation, after: Some(subscription.after), after_id: 0 };
        self.sockets.write(key, &client_frame::Kind::Subscribe(subscribe).into());
    }

    /// Returns when it has more to do.
    pub(super) fn subscribe_again(&mut self) -> u64 {
        for _ in 0..STARTS_PER_TURN {
            match self.refused_subscribers.first() {
                None => return u64::MAX,
                Some(&(due_ms, _)) if due_ms > self.now.ms => return due_ms * 1_000_000,
                Some(&(due_ms, member)) => {
                    self.refused_subscribers.remove(&(due_ms, member));
                    if self.members[member].online && !self.members[member].subscription.is_asked {
                        self.subscribe(member);
                    }
                }
            }
        }
        0
    }

    /// False for a frame that is not about the channel. `Subscribe` is the only request that a client makes.
    pub(super) fn handle_channel_frame(&mut self, member: usize, frame: &wire::ServerFrame) -> bool {
        match &frame.kind {
            Some(Kind::Subscribed(subscribed)) => self.handle_subscribed(member, subscribed),
            Some(Kind::Failed(problem) | Kind::Unsubscribed(wire::Unsubscribed { problem: Some(problem), .. })) => {
                self.handle_unsubscribed(member, problem);
            }
            _ => return false,
        }
        true
    }

    fn handle_subscribed(&mut self, member: usize, subscribed: &wire::Subscribed) {
        let subscription = &mut self.members[member].subscription;
        if !std::mem::replace(&mut subscription.has_begun, true) {
            self.counts.add(Count::Joined);
            self.judge.measures.last_ready_ns = self.now_ns;
        }
        if subscribed.after != subscription.after {
            self.judge.note(Count::Faults, "a subscription did not begin where it was asked to".into());
        }
    }

    fn handle_unsubscribed(&mut self, member: usize, problem: &Problem) {
        self.members[member].subscription.is_asked = false;
        if problem.advice() != Advice::Retry {
            return self.judge.note(Count::Stopped, format!("unsubscribed by {problem}"));
        }
        let due_ms = self.now.ms + u64::from(problem.retry_after_ms) + fastrand::u64(RETRY_PAUSE_MS);
        self.refused_subscribers.insert((due_ms, member));
        self.shared.retried_by_ms.fetch_max(due_ms, SeqCst);
        self.judge.measures.note(format!("subscribed again after {problem}"), 1);
    }
}
