//! From a good `Hello` to `Welcome`, on the user's home shard; and `Refresh`.
//!
//! A session is registered before the store is read. So a commit is either in what is read, or is announced to the
//! session afterwards.

use std::net::{IpAddr, Ipv4Addr};

use ringgate_auth::{self as auth, Grant, Issue};
use ringgate_protocol::wire::{self, Code, Problem, server_frame::Kind};
use ringgate_protocol::{Cid, Id, Now, Seq, VERSION};

use super::reads::Wanted;
use super::seats::{Attempt, new_epoch};
use super::subscriptions::Listener;
use super::{Key, Phase, RouteUpdate, Session, Shard, ShardConfig};
use crate::ledger::jobs::EventKind;
use crate::ledger::{self, DeviceKey, LoginState, Mark, Marked, Revocations};
use crate::transport::Wire;

const DEFAULT_DEVICE: &str = "default";
/// Any client can claim a cursor of another history, so the log of them is thinned out.
const RESET_LOG_INTERVAL_MS: u64 = 10_000;

/// A connection on its way home.
pub struct Login {
    pub home: u32,
    grant: Grant,
    device: Id,
    attempt: Attempt,
    start: Start,
    /// With what the client sent after `Hello`. Both are filled in when the socket leaves.
    pub(super) wire: Wire,
    pub(super) client: IpAddr,
}

/// Where `Hello` asked to start.
pub struct Start {
    request: u32,
    cursor: Option<Seq>,
    mark: Option<Mark>,
    epoch: String,
    skip_backlog: bool,
    issue: Issue,
    /// An ack that the store may not have had when it was read.
    unsaved: Option<Seq>,
}

impl Login {
    pub(super) fn check(hello: wire::Hello, request: u32, config: &ShardConfig, now: Now) -> Result<Self, Problem> {
        let wire::Hello { token, device, cursor, mark, epoch, skip_backlog, run, attempt, .. } = hello;
        let device: Id = (if device.is_empty() { DEFAULT_DEVICE } else { &device })
            .parse()
            .map_err(|error| Problem::new(Code::Invalid, format!("device: {error}")))?;
        let grant = config.tokens.verify(&token, &device, now)?;
        let (cursor, mark) = (cursor.map(Seq), Mark::from_wire(mark));
        let start = Start { request, cursor, mark, epoch, skip_backlog, issue: grant.issue, unsaved: None };
        Ok(Self {
            home: config.homes.of(&grant.user),
            grant,
            device,
            attempt: Attempt { run, number: attempt },
            start,
            wire: Wire::default(),
            client: Ipv4Addr::UNSPECIFIED.into(),
        })
    }
}

impl Start {
    /// The entry whose mark is to be checked against the client's, or else given to a client that has no cursor.
    pub(super) fn marked(&self) -> Marked {
        match (self.cursor, self.unsaved) {
            (Some(_), _) if self.mark.is_none() => Marked::None,
            (Some(seq), _) | (None, Some(seq)) => Marked::At(seq),
            (None, None) => Marked::AtSavedCursor { or_head: self.skip_backlog },
        }
    }

    /// Whether the client's cursor shows events that the store does not hold, as after a restore that began no epoch.
    fn has_lost_events(&self, login_state: &LoginState) -> bool {
        let is_other_entry = self.mark.zip(login_state.mark).is_some_and(|(held, (_, stored))| held != stored);
        self.cursor.is_some_and(|cursor| cursor > login_state.head || is_other_entry)
    }

    /// The seq to replay after, for a client of this history.
    fn cursor(&self, head: Seq, saved: Option<Seq>) -> Seq {
        self.cursor.or(self.unsaved).or(saved).unwrap_or(if self.skip_backlog { head } else { Seq(0) })
    }
}

impl Shard {
    /// Takes in a connection whose home this is. `has_ended` is asked only if it would replace another.
    pub fn handle_arrival(&mut self, login: Login, has_ended: impl FnOnce() -> bool) -> Key {
        let Login { grant, device, attempt, mut start, wire, client, .. } = login;
        // It has counted as in the lobby all the way here.
        let key = self.insert(Phase::Closing, wire, client);
        let has_said_so = self.connections[key as usize].ended;
        if let Err(problem) = self.take_seat(&grant.user, &device, attempt, || has_said_so || has_ended()) {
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
            attempt,
            revocations: None,
            since_unix_ms: self.now.unix_ms,
            joining: Some(Box::new(start)),
            paused: None,
            last_cid: Cid(0),
            answers: Default::default(),
            requests: Default::default(),
            listener: Listener::with(grant.channels),
            cursor: Default::default(),
        };
        self.set_phase(key, Phase::Session(session));
        self.note_move(|shard| RouteUpdate::Arrived(shard.route(key)));
        self.queue_read(key, Wanted::LoginState);
        key
    }

    pub(super) fn handle_login_state(&mut self, key: Key, login_state: Option<LoginState>) {
        let login_state = match self.judge(key, login_state) {
            Ok(login_state) => login_state,
            Err(problem) => return self.goodbye(key, problem),
        };
        let event = self.note_presence(key, EventKind::Online);
        let mut start = self.session(key).joining.take().expect("a standing is read once");
        self.note_move(|shard| shard.welcomed(key, event));
        self.replace_earlier(key);
        // The connection that it replaces may have acked more since this one arrived.
        let unsaved = self.saves.unsaved(&self.device_key(key));
        let epoch = login_state.epoch.to_string();
        let is_other_epoch = !start.epoch.is_empty() && start.epoch != epoch;
        let has_lost_events = !is_other_epoch && start.has_lost_events(&login_state);
        if has_lost_events {
            self.note_lost_history(key, "inbox");
        }
        let connection = &mut self.connections[key as usize];
        connection.since_ms = self.now.ms;
        let session = connection.session_mut().expect("only a session reads");
        start.unsaved = unsaved.or(start.unsaved);
        session.revocations =
            (login_state.revocations != Revocations::default()).then(|| Box::new(login_state.revocations));
        let user = &mut self.users[session.user];
        user.head = user.head.max(login_state.head);
        let cursor = Some(start.cursor(user.head, login_state.cursor))
            .filter(|&cursor| !is_other_epoch && !has_lost_events && cursor <= user.head);
        session.cursor.restart(self.now, cursor.unwrap_or_default());
        session.last_cid = login_state.last_cid;
        let welcome = wire::Welcome {
            version: VERSION,
            user: user.id.to_string(),
            device: session.device.to_string(),
            epoch,
            cursor: cursor.unwrap_or_default().0,
            head: user.head.0,
            last_cid: login_state.last_cid.0,
            reset: cursor.is_none(),
            heartbeat: Some(self.config.heartbeat),
            max_body_bytes: self.config.body_bytes as u32,
            window: self.config.window,
            repeat_window_ms: self.repeat_window.0,
            time_ms: self.now.unix_ms,
            mark: login_state.mark.filter(|&(seq, _)| Some(seq) == cursor).map_or(0, |(_, mark)| mark.0),
        };
        self.effects.tally.logins += 1;
        self.reply(key, start.request, Kind::Welcome(welcome));
        self.pump(key);
        self.handle_received(key, &[]);
    }

    /// Counts a client that holds what the store does not, and tells the operator. `what` names its inbox or a channel.
    pub(super) fn note_lost_history(&mut self, key: Key, what: &str) {
        self.effects.tally.history_resets += 1;
        if self.now.ms >= self.reset_log_quiet_until_ms {
            self.reset_log_quiet_until_ms = self.now.ms + RESET_LOG_INTERVAL_MS;
            let DeviceKey { user, device } = self.device_key(key);
            tracing::warn!(
                user = user.as_str(),
                device = device.as_str(),
                what,
                "a client is reset, because its cursor comes from another history. If the store was restored from a \
                 copy, run `ringgate store new-epoch`"
            );
        }
    }

    pub(super) fn handle_refresh(&mut self, key: Key, request: u32, refresh: &wire::Refresh) {
        match self.charge(key, 0, 0).and_then(|()| self.refresh(key, &refresh.token)) {
            Ok(()) => self.reply(key, request, Kind::Done(wire::Done {})),
            Err(problem) => self.fail(key, request, problem),
        }
    }

    fn judge(&mut self, key: Key, login_state: Option<LoginState>) -> Result<LoginState, Problem> {
        let mut login_state = login_state.ok_or_else(|| ledger::unavailable("the store cannot be read"))?;
        if login_state.epoch != self.epoch {
            return Err(new_epoch());
        }
        let session = self.session(key);
        // What another gateway has told since it was read.
        login_state.revocations =
            login_state.revocations.and(session.revocations.as_deref().copied().unwrap_or_default());
        let start = session.joining.as_ref().expect("a standing is read once");
        check_revoked(start.issue, &login_state.revocations).map(|()| login_state)
    }

    fn refresh(&mut self, key: Key, token: &str) -> Result<(), Problem> {
        let DeviceKey { user, device } = self.device_key(key);
        let grant = self.config.tokens.verify(token, &device, self.now)?;
        if grant.user != user {
            return Err(Problem::new(Code::BadToken, "the token is for another user"));
        }
        let session = self.session(key);
        session.revocations.iter().try_for_each(|revocations| check_revoked(grant.issue, revocations))?;
        (session.expires_ms, session.may_send) = (grant.expires_ms, grant.may_send);
        self.set_channel_claims(key, grant.channels);
        Ok(())
    }
}

fn check_revoked(issue: Issue, revocations: &Revocations) -> Result<(), Problem> {
    let is_covered = |through_s: Option<u64>| through_s.is_some_and(|through_s| issue.at_s <= through_s);
    if is_covered(revocations.user_s) || is_covered(revocations.device_s) {
        Err(auth::revoked())
    } else if !issue.names_device && is_covered(revocations.unbound_s) {
        // This device is not the one that was revoked, so the advice is to get a new token and go on.
        Err(Problem::new(Code::BadToken, "the token names no device, and one of the user's has been revoked since"))
    } else {
        Ok(())
    }
}
