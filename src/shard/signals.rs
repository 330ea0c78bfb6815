//! Signals: not stored, and for whoever is online now.

use ringgate_protocol::Id;
use ringgate_protocol::wire::{self, Problem, ServerFrame, server_frame::Kind, signal::Body};

use super::{Key, Relay, Shard};
use crate::ledger;

/// A connection with this much unsent loses further signals.
const SIGNAL_BACKLOG_BYTES: usize = 1 << 20;

impl Shard {
    /// Takes a signal from another shard.
    pub fn handle_relay(&mut self, relay: &Relay) {
        self.deliver_signal(&relay.user, &relay.frame, None);
    }

    pub(super) fn handle_signal(&mut self, key: Key, request: u32, mut signal: wire::Signal) {
        let body = signal.body.as_ref().map(Body::as_bytes);
        let user = match self.check_signal(key, &signal.to, body) {
            Ok(user) => user,
            Err(problem) => {
                self.effects.tally.signals_dropped += 1;
                return match request {
                    0 => self.effects.tally.refusals.push(problem.code()),
                    _ => self.fail(key, request, problem),
                };
            }
        };
        let bytes = size_of::<Relay>() + body.map_or(0, <[u8]>::len);
        let sender = self.session(key).user;
        signal.from = self.users[sender].id.as_str().to_owned();
        let frame = Kind::Signal(signal).into();
        match self.rules.homes.of(&user) {
            home if home == self.index => self.deliver_signal(&user, &frame, Some(key)),
            home => self.effects.relays.push((home, Relay { user, frame, bytes })),
        }
    }

    fn check_signal(&mut self, key: Key, to: &str, body: Option<&[u8]>) -> Result<Id, Problem> {
        self.charge(key, body.map_or(0, <[u8]>::len))?;
        let to = self.check_message(to, body)?;
        ledger::recipient(&to, self.session(key).may_send).cloned()
    }

    fn deliver_signal(&mut self, user: &Id, frame: &ServerFrame, origin: Option<Key>) {
        let mut next = self.users.find(user).and_then(|user| self.users[user].first);
        let mut online = false;
        while let Some(key) = next {
            next = self.session(key).sibling;
            let Some((_, wire)) = self.connections[key as usize].welcomed().filter(|_| Some(key) != origin) else {
                continue;
            };
            online = true;
            if wire.backlog_bytes() < SIGNAL_BACKLOG_BYTES {
                self.touch(key).wire.write(frame);
                self.effects.tally.signals_sent += 1;
            } else {
                self.effects.tally.signals_dropped += 1;
            }
        }
        self.effects.tally.signals_offline += u64::from(!online);
    }
}
