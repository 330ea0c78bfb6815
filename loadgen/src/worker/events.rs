//! Judges what arrives in the clients' inboxes on ringgate.

use std::cmp::Ordering;

use ringgate_protocol::Address;
use ringgate_protocol::wire::{self, ServerFrame, event, message, server_frame};

use super::Worker;
use crate::accounts::Stamp;
use crate::counters::Count;
use crate::plan::Groups;

impl Worker<'_> {
    /// Looks for repeats and gaps in a frame before the client sees it, since the client would mend them in silence.
    pub(super) fn inspect(&mut self, member: usize, frame: &ServerFrame) {
        let Some(server_frame::Kind::Event(event)) = &frame.kind else {
            return;
        };
        let last_seq = &mut self.members[member].last_seq;
        match event.prev_seq.cmp(last_seq) {
            Ordering::Equal => *last_seq = event.seq,
            // The protocol allows an event to come again when acks are late, so this is noted and is no fault.
            Ordering::Less => self.verifier.measures.note("an event came again, and the client dropped it".into(), 1),
            Ordering::Greater => {
                self.verifier.note(Count::Faults, "an event came after a hole, and the client pulled".into())
            }
        }
    }

    pub(super) fn handle_event(&mut self, member: usize, event: wire::Event) {
        let judged = match (event.kind, self.plan.groups) {
            (Some(event::Kind::Message(message)), None) => self.verifier.direct(member, body_of(&message)),
            (Some(event::Kind::Message(message)), Some(groups)) => self.check_in_group(member, groups, &message),
            (Some(event::Kind::Membership(joining)), Some(groups)) => self.judge_joining(member, groups, &joining),
            _ => None,
        };
        if judged.is_none() {
            self.verifier.note(Count::Faults, "an event was not one that this run sent to its user".into());
        }
    }

    /// Checks a group's message. Returns `None` if it does not belong in this inbox.
    fn check_in_group(&mut self, member: usize, groups: Groups, message: &wire::Message) -> Option<()> {
        let user = self.user(member);
        let group = groups.of(user);
        let stamp = Stamp::from_body(body_of(message), self.plan.size);
        let stamp = stamp.filter(|stamp| groups.members(group).contains(&stamp.sender))?;
        let arrival = self.shared.group(group).receive(user, stamp, message.position);
        if self.verifier.count(arrival.verdict) && stamp.sender == user {
            self.counts.add(Count::Echoed);
        }
        if arrival.is_last {
            self.verifier.count_delivery(stamp);
        }
        Some(())
    }

    fn judge_joining(&mut self, member: usize, groups: Groups, joining: &wire::Membership) -> Option<()> {
        let user = self.user(member);
        let group = groups.of(user);
        if !joining.member || joining.conversation.parse() != Ok(Address::Group(self.plan.names.group(group))) {
            return None;
        }
        let verdict = self.shared.group(group).join(user);
        if self.verifier.count(verdict) {
            self.counts.add(Count::Joined);
        }
        Some(())
    }
}

fn body_of(message: &wire::Message) -> &[u8] {
    match &message.body {
        Some(message::Body::Data(body)) => body,
        _ => &[],
    }
}
