//! Sessions on NATS and MQTT. A login connects, subscribes, and waits for the answer that confirms both.
//!
//! A client whose connection ends logs in again, and sends nothing a second time.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::Worker;
use crate::counters::Count;
use crate::plan::PUBLISHER;
use crate::protocol::{Ending, Notice, Protocol, mqtt, nats};

/// This matches the login timeout of ringgate's client.
const LOGIN_TIMEOUT_MS: u64 = 20_000;
const RETRY_PAUSE_MS: RangeInclusive<u64> = 250..=1000;

#[derive(Default)]
pub struct Peer {
    /// When each send that JetStream has not answered was due. `Member::unsettled` bounds it.
    pub unanswered: VecDeque<u64>,
}

impl Worker<'_> {
    pub(super) fn handle_peer_timeout(&mut self, member: usize) {
        match (self.members[member].key, self.members[member].online) {
            (None, _) => self.log_in_to_peer(member),
            (Some(_), false) => self.handle_ending(member, Ending::Lost("a login was not answered in time".into())),
            (Some(key), true) => {
                self.sockets.write_encoded(key, mqtt::PING);
                self.await_next_ping(member);
            }
        }
    }

    pub(super) fn handle_notice(&mut self, member: usize, notice: Notice) {
        match (notice, self.members[member].online) {
            (Notice::Ping, _) => {
                self.sockets.write_encoded(self.members[member].key.expect("it is connected"), nats::PONG);
            }
            (Notice::Confirmed | Notice::Answer(Ok(())), false) => {
                if self.count_login(member) && self.plan.is_broadcast() {
                    self.counts.add(Count::Joined);
                }
                self.await_next_ping(member);
                self.make_room(member);
            }
            (Notice::Answer(Err(why)), false) => {
                self.handle_ending(member, Ending::Mismatch(format!("JetStream refused a consumer: {why}")));
            }
            (Notice::Answer(answer), true) if let Some(due_ns) = self.members[member].peer().unanswered.pop_front() => {
                self.settle(member, answer.map(|()| due_ns).map_err(|why| format!("JetStream refused: {why}")));
            }
            (_, true) => self.verifier.measures.note("an answer came that nothing waited for".into(), 1),
        }
    }

    pub(super) fn handle_peer_disconnected(&mut self, member: usize, is_final: bool) {
        while self.members[member].peer().unanswered.pop_front().is_some() {
            self.settle(member, Err("a connection ended before JetStream answered".into()));
        }
        let due_ms = self.now.ms + self.random.u64(RETRY_PAUSE_MS);
        self.set_timer(member, (!is_final).then_some(due_ms));
    }

    fn log_in_to_peer(&mut self, member: usize) {
        let Some(key) = self.connect(member, self.plan.route.clone()) else {
            return self.handle_peer_disconnected(member, false);
        };
        let (plan, number) = (self.plan, self.user(member));
        // The publisher would get its own messages, which on ringgate it does not.
        let channel = (plan.is_broadcast() && number != PUBLISHER).then(|| plan.names.channel());
        let login = match plan.route.protocol {
            Protocol::Mqtt => mqtt::login(&plan.names.user(number), channel.as_ref()),
            _ => nats::login(&plan.names, &plan.names.user(number), channel.as_ref(), plan.jetstream),
        };
        self.sockets.write_encoded(key, &login);
        self.set_timer(member, Some(self.now.ms + LOGIN_TIMEOUT_MS));
    }

    /// Sets the member's timer for its next ping. Only MQTT needs one, since on NATS the server pings.
    fn await_next_ping(&mut self, member: usize) {
        let pings = self.plan.route.protocol == Protocol::Mqtt;
        self.set_timer(member, pings.then_some(self.now.ms + mqtt::PING_INTERVAL_MS));
    }
}
