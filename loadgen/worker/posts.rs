//! Keeps the clients of a broadcast subscribed, and judges the posts that reach them.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::SeqCst;

use ringgate_protocol::Address;
use ringgate_protocol::wire::{self, Advice, Problem, client_frame, server_frame::Kind};

use super::{STARTS_PER_TURN, Worker};
use crate::plan::PUBLISHER;
use crate::tally::Count;

/// Added to what the gateway asks for, so that a crowd which was refused together does not return together.
const RETRY_PAUSE_MS: RangeInclusive<u64> = 250..=2000;

#[derive(Default)]
pub struct Subscription {
    /// The highest that it holds.
    position: u64,
    /// It is asked for or in force, if the client is online.
    is_asked: bool,
    has_begun: bool,
}

impl Worker<'_> {
    /// The channel is new, so the first time too it asks for everything after what it holds.
    pub(super) fn subscribe(&mut self, member: usize) {
        let key = self.members[member].key.expect("it is connected");
        let subscription = &mut self.members[member].subscription;
        subscription.is_asked = true;
        let conversation = Address::Channel(self.plan.channel()).to_string();
        let subscribe = wire::Subscribe { conversation, after: Some(subscription.position) };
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
            Some(Kind::Post(post)) => self.judge_post(member, post),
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
        }
        if subscribed.after != subscription.position {
            self.note(Count::Faults, "a subscription did not begin where it was asked to".into());
        }
    }

    fn handle_unsubscribed(&mut self, member: usize, problem: &Problem) {
        self.members[member].subscription.is_asked = false;
        if problem.advice() != Advice::Retry {
            return self.note(Count::Stopped, format!("unsubscribed by {problem}"));
        }
        let due_ms = self.now.ms + u64::from(problem.retry_after_ms) + fastrand::u64(RETRY_PAUSE_MS);
        self.refused_subscribers.insert((due_ms, member));
        self.shared.retried_by_ms.fetch_max(due_ms, SeqCst);
        self.measures.note(format!("subscribed again after {problem}"), 1);
    }

    fn judge_post(&mut self, member: usize, post: &wire::Message) {
        let user = self.user(member);
        let position = &mut self.members[member].subscription.position;
        *position = post.position.max(*position);
        let Some(stamp) = self.stamp_of(post).filter(|stamp| stamp.sender == PUBLISHER) else {
            return self.note(Count::Faults, "a post was not one that this run published".into());
        };
        let verdict = self.members[member].account.receive_post(user, stamp, &mut self.holes);
        if !self.count(verdict) {
            return;
        }
        if post.position != u64::from(stamp.in_all) + 1 {
            self.note(Count::Faults, "a post's position was not its place among those published".into());
        }
        if user == PUBLISHER {
            self.counts.add(Count::Echoed);
        }
        let latency_us = self.since_us(stamp.intended_ns);
        self.measures.single_delivery += latency_us;
        if let Some(slowest_us) = self.shared.channel().receive(stamp.in_all, latency_us) {
            self.counts.add(Count::Delivered);
            self.measures.delivery += slowest_us;
        }
    }
}
