//! Sends one message, and counts its answer. When to send is for `pacing`.

use ringgate_protocol::Address;
use ringgate_protocol::client::MAX_UNSETTLED;
use ringgate_protocol::wire::send::Body;

use super::Worker;
use crate::accounts::{CONTACTS, Stamp};
use crate::counters::Count;
use crate::plan::Plan;
use crate::protocol::{Protocol, Template, mqtt, nats, ringgate};

impl Worker<'_> {
    /// Whether the member can take no more messages. A long outage fills its outbox, and a server that does not read
    /// fills its socket.
    #[inline]
    pub(super) fn is_full(&self, member: usize) -> bool {
        let member = &self.members[member];
        member.unsettled as usize == MAX_UNSETTLED
            || (self.template.is_some() && member.key.is_some_and(|key| self.sockets.is_full(key)))
    }

    /// Whether the member can be given a message now. Only ringgate's client keeps one until it is online.
    pub(super) fn can_send(&self, member: usize) -> bool {
        self.template.is_none() || self.members[member].online
    }

    pub(super) fn send(&mut self, member: usize, intended_ns: u64) {
        let stamp = self.verifier.stamp(member, intended_ns, self.random.u8(..CONTACTS as u8));
        let recipient = self.plan.contacts.of(stamp.sender, stamp.place).expect("the sender is a user");
        self.counts.add(Count::Sent);
        self.verifier.measures.last_send_ns = self.now_ns;
        let Some(template) = &mut self.template else {
            return self.hand_to_client(member, stamp, recipient);
        };
        let sender = &mut self.members[member];
        let Some(key) = sender.key.filter(|_| sender.online) else {
            return self.verifier.measures.note("a message was due while its sender was offline".into(), 1);
        };
        self.sockets.write_encoded(key, template.fill(stamp, recipient));
        if !self.plan.has_signals {
            sender.unsettled += 1;
            sender.peer().unanswered.push_back(intended_ns);
        }
    }

    /// Counts the answer to a send. `answer` is when the message was due, or why it was refused for good.
    pub(super) fn settle(&mut self, member: usize, answer: Result<u64, String>) {
        self.members[member].unsettled -= 1;
        match answer {
            Ok(intended_ns) => {
                self.counts.add(Count::Acked);
                self.verifier.measures.ack += self.verifier.since_us(intended_ns);
            }
            Err(why) => self.verifier.note(Count::Refused, why),
        }
        self.make_room(member);
    }

    fn hand_to_client(&mut self, member: usize, stamp: Stamp, recipient: u32) {
        let names = &self.plan.names;
        let to = match self.plan.groups.map(|groups| groups.of(stamp.sender)) {
            Some(group) => {
                self.shared.group(group).send(stamp);
                Address::Group(names.group(group))
            }
            None if self.plan.is_broadcast() => Address::Channel(names.channel()),
            None => Address::User(names.user(recipient)),
        };
        let body = Body::Data(stamp.to_body(self.plan.size));
        match self.drive(member, |client, now, actions| client.send(now, stamp.intended_ns, &to, body, actions)) {
            Ok(()) => self.members[member].unsettled += 1,
            Err(error) => self.verifier.note(Count::Refused, error.to_string()),
        }
    }
}

/// Returns the template of the run's messages, or `None` for stored messages on ringgate, which the client encodes.
pub fn template(plan: &Plan) -> Option<Template> {
    let Plan { names, size, .. } = plan;
    let to = if plan.is_broadcast() { names.channel() } else { names.user(0) };
    Some(match plan.route.protocol {
        Protocol::Ringgate if !plan.has_signals => return None,
        Protocol::Ringgate if plan.is_broadcast() => ringgate::signal(names, &Address::Channel(to), *size),
        Protocol::Ringgate => ringgate::signal(names, &Address::User(to), *size),
        Protocol::Nats if !plan.has_signals => nats::stored_message(names, *size),
        Protocol::Nats => nats::signal(names, &to, *size),
        Protocol::Mqtt => mqtt::signal(names, &to, *size),
    })
}
