//! Signals: not stored, and for whoever is online now.

use ringgate_protocol::scan::{BodyRef, SignalRef};
use ringgate_protocol::wire::{self, Problem};
use ringgate_protocol::{Address, Id};

use super::relay::Audience;
use super::users::UserKey;
use super::{Key, Relay, Shard};
use crate::ledger::{self, Ticket};

/// A connection with this much unsent loses further signals.
const SIGNAL_BACKLOG_BYTES: usize = 1 << 20;

impl Shard {
    /// Takes a signal from another shard or gateway, or from the backend.
    pub fn handle_relay(&mut self, relay: Relay) {
        self.deliver_relay(&relay, None);
    }

    #[inline(always)]
    pub(super) fn handle_signal(&mut self, key: Key, request: u32, signal: SignalRef) {
        let body_bytes = signal.body.map(|body| body.as_bytes().len());
        if let Err(problem) = self.charge(key, body_bytes.unwrap_or(0), self.known_size(key, signal.to).charged) {
            return self.refuse_signal(key, request, problem);
        }
        let Some(user) = self.plain_recipient(key, signal.to, body_bytes) else {
            return self.check_and_route_signal(key, request, signal);
        };
        let sender = self.user_of(key).clone();
        let signal = SignalRef { from: sender.as_str(), ..signal };
        self.signal_abroad(|shard| Audience::Users([shard.users[user].id.clone()].into()), signal);
        self.deliver_signal(Some(user), signal, Some(key));
    }

    pub(super) fn handle_screened(&mut self, ticket: Ticket, request: u32, signal: Result<Box<wire::Signal>, Problem>) {
        if !self.is_session(ticket.key, ticket.serial) {
            return self.effects.tally.signals_dropped += 1;
        }
        let routed = signal.and_then(|signal| {
            let to = signal.to.parse().expect("it has been checked");
            self.route_signal(ticket.key, request, to, (&*signal).into())
        });
        routed.unwrap_or_else(|problem| self.refuse_signal(ticket.key, request, problem));
    }

    /// `members` are sorted.
    pub(super) fn signal_group(&mut self, key: Key, request: u32, signal: wire::Signal, members: Vec<Id>) {
        let sender = self.user_of(key).clone();
        if members.binary_search(&sender).is_err() {
            return self.refuse_signal(key, request, ledger::not_a_member());
        }
        if let Ok(Address::Group(group)) = signal.to.parse() {
            self.handle_group_size(&sender, group, members.len() as u32, self.known_size(key, &signal.to).charged);
        }
        self.spread_signal(key, Audience::Users(members.into()), (&signal).into());
    }

    pub(super) fn refuse_signal(&mut self, key: Key, request: u32, problem: Problem) {
        self.effects.tally.signals_dropped += 1;
        match request {
            0 => self.effects.tally.refusals.push(problem.code()),
            _ => self.fail(key, request, problem),
        }
    }

    /// A user of this shard, for a signal that no check would stop. Finding them proves the address good and their home
    /// to be here, which spares parsing and hashing it.
    #[inline(always)]
    fn plain_recipient(&mut self, key: Key, to: &str, body_bytes: Option<usize>) -> Option<UserKey> {
        let passes =
            body_bytes? <= self.config.body_bytes && self.session(key).may_send && !self.config.hooks.screens_signals;
        self.users.find_by_text(to.strip_prefix("user:").filter(|_| passes)?)
    }

    fn check_and_route_signal(&mut self, key: Key, request: u32, signal: SignalRef) {
        let routed = match self.check_signal(key, signal) {
            Ok(_) if self.config.hooks.screens_signals => return self.screen_signal(key, request, signal.into()),
            checked => checked.and_then(|to| self.route_signal(key, request, to, signal)),
        };
        routed.unwrap_or_else(|problem| self.refuse_signal(key, request, problem));
    }

    fn check_signal(&mut self, key: Key, signal: SignalRef) -> Result<Address, Problem> {
        let to = ledger::check_message(signal.to, signal.body.map(BodyRef::as_bytes), self.config.body_bytes)?;
        if self.may_send(key, &to) { Ok(to) } else { Err(ledger::may_not_send(&to)) }
    }

    fn route_signal(&mut self, key: Key, request: u32, to: Address, signal: SignalRef) -> Result<(), Problem> {
        let sender = self.user_of(key).clone();
        let signal = SignalRef { from: sender.as_str(), ..signal };
        match to {
            Address::User(user) => {
                self.signal_abroad(|_| Audience::Users([user.clone()].into()), signal);
                match self.config.homes.of(&user) {
                    home if home == self.index => self.deliver_signal(self.users.find(&user), signal, Some(key)),
                    home => self.effects.relays.push((home, Relay::new(Audience::Users([user].into()), signal))),
                }
            }
            Address::Group(group) => self.ask_members(key, request, group, signal.into())?,
            Address::Channel(channel) => self.spread_signal(key, Audience::Subscribers(channel), signal),
        }
        Ok(())
    }

    fn spread_signal(&mut self, origin: Key, audience: Audience, signal: SignalRef) {
        self.signal_abroad(|_| audience.clone(), signal);
        for (home, relay) in Relay::for_shards(self.config.homes, audience, signal) {
            if home == self.index {
                self.deliver_relay(&relay, Some(origin));
            } else {
                self.effects.relays.push((home, relay));
            }
        }
    }

    #[inline(always)]
    fn signal_abroad(&mut self, audience: impl FnOnce(&Self) -> Audience, signal: SignalRef) {
        if self.config.may_have_peers {
            self.effects.signals_abroad.push(Relay::new(audience(self), signal));
        }
    }

    fn deliver_relay(&mut self, relay: &Relay, origin: Option<Key>) {
        let signal = relay.signal();
        match &relay.audience {
            Audience::Users(users) => {
                users.iter().for_each(|user| self.deliver_signal(self.users.find(user), signal, origin))
            }
            Audience::Subscribers(channel) => self.broadcast_signal(channel, signal, origin),
        }
    }

    #[inline(always)]
    fn deliver_signal(&mut self, user: Option<UserKey>, signal: SignalRef, origin: Option<Key>) {
        let mut next = user.and_then(|user| self.users[user].first);
        let mut online = false;
        while let Some(key) = next {
            next = self.session(key).sibling;
            let Some((_, wire)) = self.connections[key as usize].welcomed().filter(|_| Some(key) != origin) else {
                continue;
            };
            online = true;
            if wire.backlog_bytes() < SIGNAL_BACKLOG_BYTES {
                self.touch(key).wire.write_signal(signal);
                self.effects.tally.signals_sent += 1;
            } else {
                self.effects.tally.signals_dropped += 1;
            }
        }
        self.effects.tally.signals_offline += u64::from(!online);
    }
}
