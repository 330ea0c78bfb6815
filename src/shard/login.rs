//! From a good `Hello` to `Welcome`, on the user's home shard; and the end of a session.
//!
//! A session is registered before the store is read. So a commit is either in what is read, or is announced to the
//! session afterwards.

use ringgate_protocol::framing::Unread;
use ringgate_protocol::wire::{self, Code, Problem, server_frame::Kind};
use ringgate_protocol::{Cid, Id, Now, Seq, VERSION};

use super::closing::full;
use super::users::UserKey;
use super::{Key, Phase, Rules, Session, Shard};
use crate::auth::Grant;
use crate::ledger::{self, DeviceKey, Standing};

const DEFAULT_DEVICE: &str = "default";

/// A connection on its way home, as plain data.
pub struct Login {
    pub home: u32,
    grant: Grant,
    device: Id,
    start: Start,
    /// What the client sent after `Hello`.
    pub(super) unread: Unread,
}

/// Where `Hello` asked to start.
pub struct Start {
    request: u32,
    cursor: Option<Seq>,
    epoch: String,
    skip_backlog: bool,
    /// An ack that the store may not have had when it was read.
    unsaved: Option<Seq>,
}

impl Login {
    pub(super) fn check(hello: wire::Hello, request: u32, rules: &Rules, now: Now) -> Result<Self, Problem> {
        let wire::Hello { token, device, cursor, epoch, skip_backlog, .. } = hello;
        let device: Id = (if device.is_empty() { DEFAULT_DEVICE } else { &device })
            .parse()
            .map_err(|error| Problem::new(Code::Invalid, format!("device: {error}")))?;
        let grant = rules.tokens.verify(&token, &device, now)?;
        let start = Start { request, cursor: cursor.map(Seq), epoch, skip_backlog, unsaved: None };
        Ok(Self { home: rules.homes.of(&grant.user), grant, device, start, unread: Unread::default() })
    }
}

impl Start {
    /// The seq to replay after, or `None` if the client's cursor belongs to another history.
    fn cursor(&self, epoch: &str, head: Seq, saved: Option<Seq>) -> Option<Seq> {
        let fallback = if self.skip_backlog { head } else { Seq(0) };
        let cursor = self.cursor.or(self.unsaved).or(saved).unwrap_or(fallback);
        ((self.epoch.is_empty() || self.epoch == epoch) && cursor <= head).then_some(cursor)
    }
}

impl Shard {
    /// Takes in a connection whose home this is. `has_ended` is asked only if it would replace another.
    pub fn handle_arrival(&mut self, login: Login, has_ended: impl FnOnce() -> bool) -> Key {
        let Login { grant, device, mut start, unread, .. } = login;
        // It has counted as in the lobby all the way here.
        let key = self.insert(Phase::Closing);
        if let Err(problem) = self.take_seat(&grant.user, &device, has_ended) {
            self.goodbye(key, problem);
            return key;
        }
        start.unsaved = self.saves.unsaved(&DeviceKey { user: grant.user.clone(), device: device.clone() });
        let user = self.users.find_or_add(grant.user);
        let session = Session {
            user,
            sibling: self.users[user].first.replace(key),
            device,
            expires_ms: grant.expires_ms,
            may_send: grant.may_send,
            joining: Some(Box::new(start)),
            paused: None,
            last_cid: Cid(0),
            answers: Default::default(),
            cursor: Default::default(),
        };
        self.set_phase(key, Phase::Session(session));
        self.touch(key).wire.unread = unread;
        self.queue_read(key);
        key
    }

    pub(super) fn handle_standing(&mut self, key: Key, standing: Option<Standing>) {
        let Some(standing) = standing else {
            return self.goodbye(key, ledger::unavailable("the store cannot be read"));
        };
        let connection = &mut self.connections[key as usize];
        connection.since_ms = self.now.ms;
        let session = connection.session_mut().expect("only a session reads");
        let start = session.joining.take().expect("a standing is read once");
        let user = &mut self.users[session.user];
        user.head = user.head.max(standing.head);
        let epoch = standing.epoch.to_string();
        let cursor = start.cursor(&epoch, user.head, standing.cursor);
        session.cursor.restart(self.now, cursor.unwrap_or_default());
        session.last_cid = standing.last_cid;
        let welcome = wire::Welcome {
            version: VERSION,
            user: user.id.to_string(),
            device: session.device.to_string(),
            epoch,
            cursor: cursor.unwrap_or_default().0,
            head: user.head.0,
            last_cid: standing.last_cid.0,
            reset: cursor.is_none(),
            heartbeat: Some(self.rules.heartbeat),
            max_body_bytes: self.rules.body_bytes as u32,
            window: self.rules.window,
            time_ms: self.now.unix_ms,
        };
        self.effects.tally.logins += 1;
        self.reply(key, start.request, Kind::Welcome(welcome));
        self.pump(key);
        self.handle_received(key, &[]);
    }

    pub(super) fn handle_refresh(&mut self, key: Key, request: u32, refresh: &wire::Refresh) {
        match self.charge(key, 0).and_then(|()| self.refresh(key, &refresh.token)) {
            Ok(()) => self.reply(key, request, Kind::Done(wire::Done {})),
            Err(problem) => self.fail(key, request, problem),
        }
    }

    /// Undoes `handle_arrival`. The caller changes the phase.
    pub(super) fn log_out(&mut self, key: Key) {
        self.saves.hurry(&self.device_key(key));
        let &mut Session { user, sibling, .. } = self.session(key);
        let before = self.sessions_of(user).find(|(_, session)| session.sibling == Some(key));
        match before.map(|(before, _)| before) {
            Some(before) => self.session(before).sibling = sibling,
            None if sibling.is_some() => self.users[user].first = sibling,
            None => self.users.remove(user, self.now),
        }
        self.sessions -= 1;
        self.census.sessions.subtract(1);
    }

    pub(super) fn device_key(&self, key: Key) -> DeviceKey {
        let session = self.connections[key as usize].session().expect("the connection is logged in");
        DeviceKey { user: self.users[session.user].id.clone(), device: session.device.clone() }
    }

    fn sessions_of(&self, user: UserKey) -> impl Iterator<Item = (Key, &Session)> {
        let session = |key: Key| (key, self.connections[key as usize].session().expect("only sessions are linked"));
        std::iter::successors(self.users[user].first.map(session), move |(_, last)| last.sibling.map(session))
    }

    /// A device that is already online takes over its own seat, so it gets in also when the gateway is full.
    fn take_seat(&mut self, user: &Id, device: &Id, has_ended: impl FnOnce() -> bool) -> Result<(), Problem> {
        let others = || self.users.find(user).into_iter().flat_map(|user| self.sessions_of(user));
        let replaced = others().find(|(_, other)| other.device == *device).map(|(key, _)| key);
        let room = self.rules.room;
        if let Some(replaced) = replaced {
            // After a stall, an attempt that the client gave up on can get home behind its successor. Replacing that
            // one would tell the client to stop for good.
            if !self.connections[replaced as usize].ended && has_ended() {
                return Err(Problem::new(
                    Code::Replaced,
                    "this device is logged in on a connection that is still open",
                ));
            }
            self.census.sessions.add(1);
            self.goodbye(replaced, Problem::new(Code::Replaced, "this device has logged in again"));
        } else if others().count() >= self.rules.devices {
            return Err(full(format!("this user has {} devices online, which is the most", self.rules.devices)));
        } else if self.sessions >= room.sessions_per_shard || !self.census.sessions.add_one_below(room.sessions) {
            return Err(full("the gateway holds as many connections as it can"));
        }
        self.sessions += 1;
        Ok(())
    }

    fn refresh(&mut self, key: Key, token: &str) -> Result<(), Problem> {
        let DeviceKey { user, device } = self.device_key(key);
        let grant = self.rules.tokens.verify(token, &device, self.now)?;
        if grant.user != user {
            return Err(Problem::new(Code::BadToken, "the token is for another user"));
        }
        let session = self.session(key);
        (session.expires_ms, session.may_send) = (grant.expires_ms, grant.may_send);
        Ok(())
    }
}
