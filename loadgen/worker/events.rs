//! Judges what arrives in the clients' inboxes, and counts it.

use std::cmp::Ordering;

use ringgate_protocol::Address;
use ringgate_protocol::wire::{self, ServerFrame, event, message, server_frame};

use super::Worker;
use crate::accounts::{Stamp, Verdict};
use crate::plan::Groups;
use crate::tally::Count;

impl Worker<'_> {
    /// The client mends repeats and holes in silence, so they are looked for before it sees the frame.
    pub(super) fn inspect(&mut self, member: usize, frame: &ServerFrame) {
        let Some(server_frame::Kind::Event(event)) = &frame.kind else {
            return;
        };
        let last_seq = &mut self.members[member].last_seq;
        match event.prev_seq.cmp(last_seq) {
            Ordering::Equal => *last_seq = event.seq,
            // The protocol allows it, when acks are late.
            Ordering::Less => self.measures.note("an event came again, and the client dropped it".into(), 1),
            Ordering::Greater => self.note(Count::Faults, "an event came after a hole, and the client pulled".into()),
        }
    }

    pub(super) fn handle_event(&mut self, member: usize, event: wire::Event) {
        let judged = match (event.kind, self.plan.groups) {
            (Some(event::Kind::Message(message)), None) => self.judge_direct(member, &message),
            (Some(event::Kind::Message(message)), Some(groups)) => self.judge_in_group(member, groups, &message),
            (Some(event::Kind::Membership(joining)), Some(groups)) => self.judge_joining(member, groups, &joining),
            _ => None,
        };
        if judged.is_none() {
            self.note(Count::Faults, "an event was not one that this run sent to its user".into());
        }
    }

    /// Like the next two, `None` for an event that does not belong in this inbox.
    fn judge_direct(&mut self, member: usize, message: &wire::Message) -> Option<()> {
        let (user, users) = (self.user(member), self.plan.connections);
        let stamp = self.stamp_of(message).filter(|stamp| stamp.sender == user || stamp.recipient(users) == user)?;
        if stamp.sender == user {
            let verdict = self.members[member].account.receive_own(stamp, &mut self.holes);
            if self.count(verdict) {
                self.counts.add(Count::Echoed);
            }
        }
        if stamp.recipient(users) == user {
            let verdict = self.members[member].account.receive(user, stamp, &mut self.holes);
            if self.count(verdict) {
                self.count_delivery(stamp);
            }
        }
        Some(())
    }

    fn judge_in_group(&mut self, member: usize, groups: Groups, message: &wire::Message) -> Option<()> {
        let user = self.user(member);
        let group = groups.of(user);
        let stamp = self.stamp_of(message).filter(|stamp| groups.members(group).contains(&stamp.sender))?;
        let arrival = self.shared.group(group).receive(user, stamp, message.position);
        if self.count(arrival.verdict) && stamp.sender == user {
            self.counts.add(Count::Echoed);
        }
        if arrival.is_last {
            self.count_delivery(stamp);
        }
        Some(())
    }

    fn judge_joining(&mut self, member: usize, groups: Groups, joining: &wire::Membership) -> Option<()> {
        let user = self.user(member);
        let group = groups.of(user);
        if !joining.member || joining.conversation.parse() != Ok(Address::Group(self.plan.group(group))) {
            return None;
        }
        let verdict = self.shared.group(group).join(user);
        if self.count(verdict) {
            self.counts.add(Count::Joined);
        }
        Some(())
    }

    pub(super) fn stamp_of(&self, message: &wire::Message) -> Option<Stamp> {
        match &message.body {
            Some(message::Body::Data(body)) => Stamp::from_body(body, self.plan.size),
            _ => None,
        }
    }

    /// True for a first arrival.
    pub(super) fn count(&self, verdict: Verdict) -> bool {
        if verdict == Verdict::Reordered {
            self.counts.add(Count::Reordered);
        }
        self.counts.add(if verdict == Verdict::Duplicate { Count::Duplicated } else { Count::Arrivals });
        verdict != Verdict::Duplicate
    }

    fn count_delivery(&mut self, stamp: Stamp) {
        self.counts.add(Count::Delivered);
        self.measures.delivery += self.since_us(stamp.intended_ns);
    }
}
