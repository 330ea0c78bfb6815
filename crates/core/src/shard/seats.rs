//! Who is logged in: a session's seat from its arrival to its end, and what ends one from outside.

use ringgate_auth as auth;
use ringgate_protocol::Id;
use ringgate_protocol::wire::{Code, Problem};

use super::closing::full;
use super::drain::draining;
use super::users::UserKey;
use super::{Drain, Key, RouteUpdate, Session, Shard};
use crate::ledger::jobs::EventKind;
use crate::ledger::{self, DeviceKey, Epoch, Holder, Scope};

/// The one that is online, and those that wait for the store before they may replace it.
const SESSIONS_PER_DEVICE: usize = 4;

/// Which of a client's logins a session came from. A `run` of 0 says nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    pub run: u32,
    pub number: u32,
}

/// A device that is online.
#[derive(Debug, PartialEq)]
pub struct Presence {
    pub device: Id,
    pub address: std::net::IpAddr,
    pub since_unix_ms: u64,
}

/// How a shard learns of a revocation.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Heard {
    FromOwnCommit,
    /// It then comes twice, and up to seconds late. So it spares those who have logged in since, with a new token.
    FromAnotherGateway,
}

impl Attempt {
    pub(super) fn is_later_than(self, other: Self) -> bool {
        self.run != 0 && self.run == other.run && self.number > other.number
    }
}

impl Shard {
    pub fn presence(&self, user: &Id) -> Vec<Presence> {
        let online = self.sessions_by_id(user).filter(|(_, session)| session.joining.is_none());
        online.map(|(key, _)| self.presence_of(key)).collect()
    }

    pub(super) fn presence_of(&self, key: Key) -> Presence {
        let connection = &self.connections[key as usize];
        let Session { device, since_unix_ms, .. } = connection.session().expect("the connection is logged in");
        Presence { device: device.clone(), address: connection.client, since_unix_ms: *since_unix_ms }
    }

    /// Ends the sessions that a revocation names. Those of other devices only note it, for their next `Refresh`.
    pub(super) fn handle_revoked(&mut self, Holder { user, scope }: &Holder, through_s: u64, heard: Heard) {
        let sessions = self.sessions_by_id(user).filter(|(_, session)| scope.concerns(&session.device));
        for key in sessions.map(|(key, _)| key).collect::<Vec<_>>() {
            let session = self.session(key);
            let known_s = session.revocations.get_or_insert_default().of_scope(scope);
            let is_news = heard == Heard::FromOwnCommit || *known_s < Some(through_s);
            if is_news {
                *known_s = Some(through_s);
            }
            // One that is joining is judged by another gateway's revocation when its standing comes.
            let is_judged_later = heard == Heard::FromAnotherGateway && session.joining.is_some();
            if is_news && !is_judged_later && *scope != Scope::Unbound {
                self.goodbye(key, auth::revoked());
            }
        }
    }

    pub(super) fn handle_new_epoch(&mut self, epoch: Epoch) {
        self.end_all_sessions(&new_epoch());
        self.epoch = epoch;
        self.saves.forget();
    }

    pub(super) fn end_all_sessions(&mut self, problem: &Problem) {
        let sessions = self.connections.iter().filter(|(_, connection)| connection.session().is_some());
        for key in sessions.map(|(key, _)| key as Key).collect::<Vec<_>>() {
            self.goodbye(key, problem.clone());
        }
    }

    /// A device that is already online shares its own seat for a moment, so it gets in also when the gateway is full.
    pub(super) fn take_seat(
        &mut self,
        user: &Id,
        device: &Id,
        attempt: Attempt,
        has_ended: impl FnOnce() -> bool,
    ) -> Result<(), Problem> {
        if !matches!(self.drain, Drain::No) {
            return Err(draining());
        }
        let same_device = || self.sessions_by_id(user).filter(|(_, other)| other.device == *device);
        let room = self.config.room;
        if same_device().next().is_some() {
            // After a stall, an attempt that the client gave up on can get home behind its successor. Replacing that
            // one would tell the client to stop for good.
            if same_device().any(|(_, other)| other.attempt.is_later_than(attempt)) {
                return Err(ledger::unavailable("a later login of this client has come first"));
            }
            if same_device().any(|(other, _)| !self.connections[other as usize].ended) && has_ended() {
                return Err(Problem::new(
                    Code::Replaced,
                    "this device is logged in on a connection that is still open",
                ));
            }
            if same_device().count() >= SESSIONS_PER_DEVICE {
                return Err(full("this device is logging in on several other connections"));
            }
            self.shared_counters.sessions.add(1);
        } else if self.sessions_by_id(user).count() >= self.config.devices {
            return Err(full(format!("this user has {} devices online, which is the most", self.config.devices)));
        } else if self.sessions >= room.sessions_per_shard
            || !self.shared_counters.sessions.add_one_below(room.sessions)
        {
            return Err(full("the gateway holds as many connections as it can"));
        }
        self.sessions += 1;
        Ok(())
    }

    /// Only once the store has said that the new token is not revoked: a revoked one must not end anybody's session.
    pub(super) fn replace_earlier(&mut self, key: Key) {
        let session = self.connections[key as usize].session().expect("the connection is logged in");
        // A user's sessions are linked newest first.
        let earlier = self.sessions_of(session.user).skip_while(|&(other, _)| other != key).skip(1);
        let same_device = earlier.filter(|(_, other)| other.device == session.device).map(|(other, _)| other);
        for other in same_device.collect::<Vec<_>>() {
            self.goodbye(other, replaced());
        }
    }

    /// Undoes `handle_arrival`. The caller changes the phase.
    pub(super) fn log_out(&mut self, key: Key) {
        let was_online = self.session(key).joining.is_none();
        let event = was_online.then(|| self.note_presence(key, EventKind::Offline)).flatten();
        self.note_move(|shard| RouteUpdate::Left {
            user: shard.user_of(key).clone(),
            serial: shard.connections[key as usize].serial,
            event,
        });
        self.saves.hurry(&self.device_key(key));
        self.forget_requests(key);
        self.end_subscriptions(key, None, |_, _| true);
        let &mut Session { user, sibling, .. } = self.session(key);
        let before = self.sessions_of(user).find(|(_, session)| session.sibling == Some(key));
        match before.map(|(before, _)| before) {
            Some(before) => self.session(before).sibling = sibling,
            None if sibling.is_some() => self.users[user].first = sibling,
            None => self.users.remove(user, self.now),
        }
        self.sessions -= 1;
        self.shared_counters.sessions.subtract(1);
    }

    /// Whether no other session of its user has been welcomed.
    pub(super) fn is_only_one_online(&self, key: Key) -> bool {
        self.sessions_by_id(self.user_of(key)).all(|(other, session)| other == key || session.joining.is_some())
    }

    pub(super) fn user_of(&self, key: Key) -> &Id {
        &self.users[self.connections[key as usize].session().expect("the connection is logged in").user].id
    }

    pub(super) fn device_key(&self, key: Key) -> DeviceKey {
        let session = self.connections[key as usize].session().expect("the connection is logged in");
        DeviceKey { user: self.users[session.user].id.clone(), device: session.device.clone() }
    }

    pub(super) fn sessions_by_id(&self, user: &Id) -> impl Iterator<Item = (Key, &Session)> {
        self.users.find(user).into_iter().flat_map(|user| self.sessions_of(user))
    }

    fn sessions_of(&self, user: UserKey) -> impl Iterator<Item = (Key, &Session)> {
        let session = |key: Key| (key, self.connections[key as usize].session().expect("only sessions are linked"));
        std::iter::successors(self.users[user].first.map(session), move |(_, last)| last.sibling.map(session))
    }
}

pub(super) fn replaced() -> Problem {
    Problem::new(Code::Replaced, "this device has logged in again")
}

pub(super) fn new_epoch() -> Problem {
    ledger::unavailable("the store has started a new epoch")
}
