//! Orders a shard's turn, and routes each socket event, frame and outcome to the part that handles it.
//!
//! Whatever concerns several parts is put in order here, so that the parts need not know each other.

use std::net::IpAddr;
use std::sync::Arc;

use ringgate_protocol::scan::SignalRef;
use ringgate_protocol::wire::client_frame::Kind;
use ringgate_protocol::wire::{self, ClientFrame, Code, Problem, server_frame};
use ringgate_protocol::{Address, Id, Now};

use super::Key;
use super::admission::Admission;
use super::buffer_room::BufferRoom;
use super::channels::Channels;
use super::closing::{self, BufferBudget, Ending};
use super::cluster::{ClusterEvent, Presence};
use super::config::ShardConfig;
use super::context::Context;
use super::effects::Effects;
use super::frames::{self, FrameReader};
use super::group_sizes::GroupSizes;
use super::inbox::Inbox;
use super::reads::{ReadKind, ReadQueue};
use super::relay::{Audience, Relay};
use super::requests::{GroupSignal, Requests, sends};
use super::sessions::{self, RevocationSource, Sessions};
use super::shared_counters::SharedCounters;
use super::signals::{self, CheckedSignal, MemberCache, Recipient, Signals};
use super::state::{Connection, Connections, EndedSession, Login, Phase};
use super::timers::{self, Timers};
use crate::ledger::{self, Epoch, Found, LoginState, Notification, Outcome, Period, Read, Ticket};
use crate::transport::{Decoded, Fault, Received, Wire};

/// How many deadlines a turn handles. The rest wait, so a crowd that times out together stalls nobody.
const DEADLINES_PER_TURN: usize = 1024;
/// How many subscribers a turn visits, and how many bytes it writes to them. So few bytes are still in the
/// core's cache when they are encrypted and sent.
const FAN_OUT_VISITS_PER_TURN: usize = 1024;
const FAN_OUT_BYTES_PER_TURN: usize = 256 << 10;

/// One core's connections, and the parts that apply the protocol's rules to them.
pub struct Shard {
    pub(super) cx: Context,
    pub(super) connections: Connections,

    pub(super) admission: Admission,
    pub(super) sessions: Sessions,
    pub(super) inbox: Inbox,
    pub(super) requests: Requests,
    pub(super) channels: Channels,
    signals: Signals,

    pub(super) frames: FrameReader,
    timers: Timers,
    buffers: BufferBudget,
    group_sizes: GroupSizes,
    members: MemberCache,
}

/// Creating a shard, and asking about it.
impl Shard {
    pub fn new(index: u32, config: Arc<ShardConfig>, counters: Arc<SharedCounters>, epoch: Epoch, now: Now) -> Self {
        // Reserved address space costs nothing until it is used, and growing a full slab would stall a turn.
        let expected = config.capacity.expected_per_shard(config.homes.count());
        Self {
            cx: Context::new(index, config, counters, epoch, now),
            connections: Connections::with_capacity(expected),
            admission: Admission::default(),
            sessions: Sessions::new(),
            inbox: Inbox::default(),
            requests: Requests::default(),
            channels: Channels::default(),
            signals: Signals::default(),
            frames: FrameReader::default(),
            timers: Timers::new(now, expected),
            buffers: BufferBudget::default(),
            group_sizes: GroupSizes::default(),
            members: MemberCache::default(),
        }
    }

    /// Sets for how long the store recognises a repeated send. That is known only once the store is open.
    pub fn set_repeat_window(&mut self, period: Period) {
        self.sessions.set_repeat_window(period);
    }

    pub fn index(&self) -> u32 {
        self.cx.shard
    }

    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    /// The memory that an event for `key` is about to touch, so that the driver can prefetch it.
    pub fn state_of(&self, key: Key) -> Option<&impl Sized> {
        self.connections.get(key)
    }

    /// The user's devices that are online on this shard.
    pub fn presence(&self, user: &Id) -> Vec<Presence> {
        sessions::online_devices(&self.connections, user)
    }

    /// How long the shard can sleep if nothing happens.
    pub fn idle_ms(&self) -> u64 {
        if self.connections.has_touched()
            || self.frames.has_deferred()
            || self.admission.has_waiting()
            || self.requests.has_group_signals()
            || self.has_fan_out()
        {
            return 0;
        }
        let timers_ms = if self.cx.handover.is_frozen() { u64::MAX } else { self.timers.next_due_ms() };
        let due_in_ms =
            timers_ms.min(self.inbox.save_due_ms()).min(self.inbox.held.due_ms()).saturating_sub(self.cx.now.ms);
        due_in_ms.min(self.admission.next_check_ms(&self.cx)).min(self.cx.drain.next_check_ms())
    }
}

/// The order of a turn.
impl Shard {
    /// Starts a turn with the work that the last one had no room for.
    pub fn begin_turn(&mut self, now: Now) {
        self.set_time(now);
        self.admission.begin_turn();
        while let Some(key) = self.admission.next_waiting(&mut self.connections) {
            self.handle_received(key, &[]);
        }
        for (key, serial) in self.frames.take_deferred() {
            if let Some(session) = self.connections.session_with_serial(key, serial) {
                session.state.paused = None;
                self.handle_received(key, &[]);
            }
        }
    }

    /// Moves the clock, and sees how much room the buffers have by now. It is also for work between two turns.
    pub fn set_time(&mut self, now: Now) {
        let Context { config, counters, .. } = &self.cx;
        self.cx.room = BufferRoom::new(counters.buffered_bytes.get(), config.buffered_bytes, config.homes.count());
        self.cx.now = now;
    }

    /// Ends a turn. The caller carries out and empties the effects.
    pub fn end_turn(&mut self) -> &mut Effects {
        if !self.cx.handover.is_frozen() {
            self.run_timers();
            self.cx.drain.advance(&mut self.connections, self.cx.now);
            while let Some((key, ending)) = self.admission.next_eviction(&self.connections, &self.cx) {
                self.end(key, ending);
            }
        }
        self.send_cached_group_signals();
        self.run_fan_out();
        self.inbox.held.release_due(&mut self.connections, self.cx.now);
        self.settle_touched();
        self.enforce_buffer_limit();
        self.issue_reads();
        self.requests.queries.issue(&mut self.connections, &mut self.cx);
        self.inbox.save_due_cursors(&mut self.cx);
        self.sessions.store_presence_events(&mut self.cx);
        self.connections.users.forget_repaid_debts(self.cx.now);
        self.cx.effects.accept_room = self.admission.accept_room(&self.cx);
        &mut self.cx.effects
    }

    fn run_timers(&mut self) {
        for _ in 0..DEADLINES_PER_TURN {
            let Some(key) = self.timers.pop_due(&mut self.connections, self.cx.now) else {
                return;
            };
            if let Some(ending) = timers::check_deadlines(&mut self.connections[key], &self.cx) {
                self.end(key, ending);
            } else if let Some(session) = &mut self.connections.session(key) {
                self.inbox.retry_postponed_read(session);
                self.channels.retry_postponed_read(session);
                sends::write_answers(session, &mut self.cx);
                self.requests.fail_overdue(session, &mut self.channels, &mut self.cx);
            }
        }
    }

    pub(super) fn has_fan_out(&self) -> bool {
        self.channels.has_posts_to_offer() || self.signals.has_broadcasts()
    }

    /// Writes posts and signals to subscribers. The three kinds of work alternate, so none starves.
    fn run_fan_out(&mut self) {
        let (mut visits, mut bytes) = (0, 0);
        while self.has_fan_out() && visits < FAN_OUT_VISITS_PER_TURN && bytes < FAN_OUT_BYTES_PER_TURN {
            visits += 1;
            bytes += self.channels.visit_next_subscriber(&mut self.connections, &mut self.cx);
            bytes += self.signals.visit_next_subscriber(&mut self.connections, &self.channels, &mut self.cx);
            bytes += self.channels.catch_up_next_session(&mut self.connections, &mut self.cx);
        }
    }

    /// Does what follows from the state of each touched connection, and gives its socket the orders.
    fn settle_touched(&mut self) {
        while let Some(key) = self.connections.pop_touched() {
            if frames::unpause_if_window_has_room(&mut self.connections[key], &self.cx) {
                self.handle_received(key, &[]);
            }
            if !self.cx.handover.is_frozen()
                && let Some(ending) = closing::ending_if_done(&self.connections, key, &self.cx)
            {
                self.end(key, ending);
            }
            if let Some(session) = &mut self.connections.session(key) {
                self.requests.advance(session, &mut self.channels, &mut self.cx);
                self.inbox.catch_up(session, &mut self.cx);
            }
            let connection = &mut self.connections[key];
            connection.info.touched = false;
            connection.info.frames_read = 0;
            connection.give_orders(self.cx.handover, self.cx.now, |order| self.cx.effects.orders.push((key, order)));
            self.buffers.recount(connection);
            self.timers.schedule(key, connection, &self.cx);
        }
    }

    fn enforce_buffer_limit(&mut self) {
        self.buffers.publish(&self.cx);
        let Some(largest) = self.buffers.connections_to_evict(&self.connections, &self.cx) else {
            return;
        };
        for key in largest {
            if let Some(ending) = closing::evict(&mut self.connections[key], self.cx.now) {
                self.end(key, ending);
            }
        }
        self.settle_touched();
        self.buffers.publish(&self.cx);
    }

    /// Builds each read only when its lane has room, so that it asks for what the session needs by then.
    fn issue_reads(&mut self) {
        self.cx.reads.prune(self.sessions.count(), &self.connections);
        for lane in ReadQueue::LANES {
            while let Some((key, serial, kind)) = self.cx.reads.pop(lane) {
                if let Some(read) = self.build_read(self.cx.ticket(key, serial), kind) {
                    self.cx.reads.note_issued(kind);
                    self.cx.effects.reads.push(read);
                }
            }
        }
    }

    fn build_read(&mut self, ticket: Ticket, kind: ReadKind) -> Option<Read> {
        let session = &mut self.connections.session_with_serial(ticket.key, ticket.serial)?;
        match kind {
            ReadKind::LoginState => sessions::login_state_read(session, ticket),
            ReadKind::Page => self.inbox.page_read(session, ticket, &self.cx),
            ReadKind::Posts => self.channels.posts_read(session, ticket, &self.cx),
        }
    }
}

/// Events of sockets.
impl Shard {
    pub fn handle_accepted(&mut self, peer: IpAddr) -> Key {
        let key = self.insert(Phase::Closed, Wire::accepted_from(peer, &self.cx.config.transport), peer.to_canonical());
        self.set_phase(key, Phase::Greeting { queued: false });
        key
    }

    /// Takes in a connection whose home this is. `has_ended` is asked only if it would replace another.
    pub fn handle_arrival(&mut self, mut login: Login, has_ended: impl FnOnce() -> bool) -> Key {
        // The connection has counted towards the lobby all the way here, so it starts in a phase that does too.
        let key = self.insert(Phase::Closing, std::mem::take(&mut login.wire), login.client);
        match self.sessions.admit(&mut self.connections, key, login, has_ended, &self.inbox, &self.cx) {
            Ok(session) => self.set_phase(key, Phase::Session(session)),
            Err(problem) => self.goodbye(key, problem),
        }
        if let Some(session) = &self.connections.session(key) {
            sessions::begin_login(session, &mut self.cx);
        }
        key
    }

    /// Takes a connection's bytes. With no `fresh` bytes, it goes on with the frames that had to wait.
    pub fn handle_received(&mut self, key: Key, fresh: &[u8]) {
        let connection = self.connections.touch(key);
        let must_wait = self.admission.must_wait(key, connection);
        let is_greeted = match connection.phase {
            Phase::Closing | Phase::Closed => return,
            Phase::Greeting { .. } if !must_wait && !self.cx.handover.is_frozen() => false,
            // The bytes stay undecoded, because a fault in them could not be answered from here.
            Phase::Greeting { .. } | Phase::Moving(_) => return connection.wire.defer(fresh),
            Phase::Session(_) => true,
        };
        let Received { frames, had_ping_or_pong, client, took_handshake_step, handshake, fault } =
            connection.wire.receive(fresh, &self.cx.config.transport, is_greeted);
        if let Some(client) = client {
            self.admission.change_client(key, connection, client);
        }
        connection.info.ended |= connection.wire.has_ended();
        if had_ping_or_pong && connection.is_welcomed() {
            connection.info.note_activity(self.cx.now);
        }
        if took_handshake_step {
            self.admission.note_handshake();
        }
        self.cx.effects.metrics.handshakes.extend(handshake);

        let mut unread = std::mem::take(&mut connection.wire.unread);
        unread.feed(&frames, |bytes| self.route_frames(key, bytes));
        let connection = &mut self.connections[key];
        connection.wire.unread = unread;
        match fault {
            _ if matches!(connection.phase, Phase::Closing | Phase::Closed) => {}
            Some(fault) => self.goodbye(key, fault),
            // The transport's own answers, such as WebSocket pongs, count towards the backlog too.
            None if had_ping_or_pong && frames::is_backlog_full(&connection.wire, &self.cx) => {
                self.goodbye(key, frames::slow_reader())
            }
            None => {}
        }
    }

    /// Notes that the connection's send in flight has ended.
    pub fn handle_flushed(&mut self, key: Key) {
        self.connections.touch(key).wire.handle_flushed();
        if let Some(session) = &mut self.connections.session(key) {
            self.channels.handle_flushed(session);
        }
    }

    /// Notes that the client has sent its last byte. It still gets the answers to what it sent.
    pub fn handle_ended(&mut self, key: Key) {
        self.connections.touch(key).info.ended = true;
    }

    pub fn handle_broken(&mut self, key: Key) {
        // A socket that is moving is found broken at home, where its place in the lobby is given up.
        if !self.connections[key].is_detaching() {
            self.end(key, Ending::Abort);
        }
    }

    /// Frees the key. For a socket that was detached, returns what goes home with it.
    pub fn handle_released(&mut self, key: Key) -> Option<Login> {
        let connection = self.connections.remove(key);
        self.timers.cancel(key);
        self.buffers.release(&connection);
        let Phase::Moving(mut login) = connection.phase else {
            return None;
        };
        login.wire = connection.wire;
        login.client = connection.info.client;
        Some(*login)
    }
}

/// Frames of clients.
impl Shard {
    /// Hands each whole frame in `bytes` to its part, and returns how many bytes it used.
    fn route_frames(&mut self, key: Key, bytes: &[u8]) -> usize {
        let mut used = 0;
        while let Some(session) = &mut self.connections.session(key) {
            let cx = &mut self.cx;
            let (decoded, length) = match self.frames.next_frame(session, &bytes[used..], cx) {
                Ok(Some(frame)) => frame,
                Ok(None) => return used,
                Err(problem) => {
                    self.goodbye(key, problem);
                    break;
                }
            };
            used += length;
            let ClientFrame { kind, request } = match decoded {
                Decoded::Frame(frame) => frame,
                Decoded::Signal(signal, request) => {
                    if let Some(checked) = signals::check(session, request, signal, cx) {
                        self.route_signal(key, request, checked, signal);
                    }
                    continue;
                }
            };
            let channels = &mut self.channels;
            match kind {
                Some(Kind::Ping(_)) => session.reply(request, server_frame::Kind::Pong(wire::Pong {})),
                Some(Kind::Send(send)) => sends::handle_send(session, request, send, &self.group_sizes, channels, cx),
                Some(Kind::Ack(ack)) => self.inbox.handle_ack(session, ack, cx),
                Some(Kind::Pull(pull)) => self.inbox.handle_pull(session, pull, cx),
                Some(Kind::Read(read)) => self.requests.handle_read(session, request, &read, channels, cx),
                Some(Kind::History(history)) => self.requests.handle_history(session, request, &history, channels, cx),
                Some(Kind::ListConversations(list)) => self.requests.handle_list(session, request, &list, channels, cx),
                Some(Kind::Subscribe(frame)) => self.requests.handle_subscribe(session, request, &frame, channels, cx),
                Some(Kind::Unsubscribe(frame)) => {
                    self.requests.handle_unsubscribe(session, request, &frame, channels, cx);
                }
                Some(Kind::Signal(signal)) => {
                    let signal = SignalRef::from(&signal);
                    if let Some(checked) = signals::check(session, request, signal, cx) {
                        self.route_signal(key, request, checked, signal);
                    }
                }
                Some(Kind::Refresh(refresh)) => match sessions::refresh(session, &refresh.token, cx) {
                    Ok(claims) => {
                        channels.set_claims(session, claims, cx);
                        session.reply(request, server_frame::Kind::Done(wire::Done {}));
                    }
                    Err(problem) => cx.fail(session, request, problem),
                },
                Some(Kind::Hello(_)) => self.goodbye(key, Problem::new(Code::BadFrame, "Hello comes only once")),
                None => frames::refuse_unknown(session, request, cx),
            }
        }
        match self.connections[key].phase {
            Phase::Closing | Phase::Closed => bytes.len(),
            Phase::Greeting { queued: false } if !self.cx.handover.is_frozen() => self.route_hello(key, bytes),
            _ => used,
        }
    }

    /// Reads a connection's first frame, and returns how many of `bytes` it used.
    fn route_hello(&mut self, key: Key, bytes: &[u8]) -> usize {
        match self.admission.read_hello(&self.connections[key], bytes, &self.cx) {
            Ok(None) => 0,
            Ok(Some((login, used))) => {
                self.set_phase(key, Phase::Moving(Box::new(login)));
                used
            }
            Err(problem) => {
                self.goodbye(key, problem);
                bytes.len()
            }
        }
    }

    /// Sends a signal of the session at `origin` on its way. One to a group has to wait for the group's members.
    #[inline(always)]
    fn route_signal(&mut self, origin: Key, request: u32, checked: CheckedSignal, signal: SignalRef) {
        let signal = SignalRef { from: checked.sender.as_str(), ..signal };
        let (connections, cx) = (&mut self.connections, &mut self.cx);
        match checked.recipient {
            Recipient::Local(user) => signals::send_to_local_user(connections, origin, user, signal, cx),
            Recipient::Address(Address::User(user)) => signals::send_to_user(connections, origin, user, signal, cx),
            Recipient::Address(Address::Channel(channel)) => {
                if let Some(session) = &mut connections.session(origin)
                    && signals::charge_for_audience(session, request, signal, self.channels.reach(&channel, cx), cx)
                {
                    let audience = Audience::Subscribers(channel);
                    self.signals.spread(connections, origin, audience, signal, &self.channels, cx);
                }
            }
            Recipient::Address(Address::Group(group)) => {
                if let Some(session) = &mut connections.session(origin) {
                    self.requests.ask_for_members(session, request, group, signal.into(), &mut self.channels, cx);
                }
            }
        }
    }

    /// Sends this turn's signals to the groups whose members are cached. It runs after the turn has taken the store's
    /// outcomes, which say what has changed.
    fn send_cached_group_signals(&mut self) {
        while let Some((key, signal)) = self.requests.next_cached_signal(&mut self.connections, &self.members, &self.cx)
        {
            self.send_group_signal(key, signal);
            if let Some(session) = &mut self.connections.session(key) {
                self.requests.advance(session, &mut self.channels, &mut self.cx);
            }
        }
    }

    fn send_group_signal(&mut self, origin: Key, GroupSignal { request, signal, members }: GroupSignal) {
        let (connections, cx, signal) = (&mut self.connections, &mut self.cx, SignalRef::from(&signal));
        if let Some(session) = &mut connections.session(origin)
            && signals::check_membership(session, request, signal, &members, cx)
        {
            let audience = Audience::Users(members.iter().cloned().collect());
            self.signals.spread(connections, origin, audience, signal, &self.channels, cx);
        }
    }

    /// Drops the cached members of `group`, or else of every group.
    fn forget_members(&mut self, group: Option<&Id>) {
        self.requests.queries.note_changed(group);
        match group {
            Some(group) => self.members.forget(group),
            None => self.members.forget_all(),
        }
    }
}

/// What comes from the store, from other shards and from other gateways.
impl Shard {
    pub fn handle_outcome(&mut self, outcome: Outcome) {
        let (connections, cx) = (&mut self.connections, &mut self.cx);
        match outcome {
            Outcome::Answered { ticket, answer } => {
                if let Some(session) = &mut connections.session(ticket.key) {
                    sends::handle_answer(session, ticket.serial, answer, cx);
                }
            }
            Outcome::CursorsSaved { saved, .. } => self.inbox.handle_cursors_saved(saved, cx),
            Outcome::Done { ticket, result } => {
                if let Some(session) = &mut connections.session(ticket.key) {
                    self.requests.handle_done(session, ticket.serial, result.map(drop), &mut self.channels, cx);
                }
            }
            Outcome::Found { ticket, result } => {
                if let Some(group) = self.requests.queries.finish(ticket.serial, &result, &mut connections.users, cx)
                    && let Ok(Found::Members(members)) = &result
                {
                    self.members.insert(group, members.as_deref().unwrap_or_default(), cx.now);
                }
                if let Some(session) = &mut connections.session(ticket.key)
                    && let Some(signal) =
                        self.requests.handle_found(session, ticket.serial, result, &mut self.channels, cx)
                {
                    self.send_group_signal(ticket.key, signal);
                }
            }
            Outcome::LoginState { ticket, login_state } => {
                cx.reads.note_finished(ReadKind::LoginState);
                self.finish_login(ticket, login_state);
            }
            Outcome::Page { ticket, page } => {
                cx.reads.note_finished(ReadKind::Page);
                if let Some(session) = &mut connections.session_with_serial(ticket.key, ticket.serial) {
                    self.inbox.handle_page(session, page, cx);
                }
            }
            Outcome::Posts { ticket, channel, after, posts } => {
                cx.reads.note_finished(ReadKind::Posts);
                if let Some(session) = &mut connections.session_with_serial(ticket.key, ticket.serial) {
                    self.channels.handle_posts(session, &channel, after, posts, cx);
                }
            }
            Outcome::HookAnswered { ticket, request, signal } => self.handle_hook_verdict(ticket, request, signal),
            Outcome::Notification(notification) => self.handle_notification(notification, RevocationSource::OwnCommit),
            Outcome::Jobs(_) => tracing::error!("a shard was sent an outcome that is for the scheduler"),
        }
    }

    fn handle_notification(&mut self, notification: Notification, source: RevocationSource) {
        let (connections, cx) = (&mut self.connections, &mut self.cx);
        match notification {
            Notification::Appended { user, entry } => {
                self.inbox.handle_head(connections, &user, entry.seq, Some(&entry), cx)
            }
            Notification::Advanced { user, head } => self.inbox.handle_head(connections, &user, head, None, cx),
            Notification::Posted { channel, head, post } => self.channels.handle_head(&channel, head, post),
            Notification::GroupSize { user, group, members, paid_members, body_bytes } => {
                sends::charge_shortfall(connections, &user, members, paid_members, body_bytes, cx);
                self.group_sizes.record(user, group, members);
            }
            Notification::GroupChanged(group) => self.forget_members(Some(&group)),
            Notification::Revoked { holder, through_s } => {
                for key in sessions::record_revocation(connections, &holder, through_s, source) {
                    self.goodbye(key, ringgate_auth::revoked());
                }
            }
            Notification::NewEpoch(epoch) => {
                self.end_all_sessions(&sessions::new_epoch());
                self.cx.epoch = epoch;
                self.inbox.forget_unsaved();
                self.forget_members(None);
            }
        }
    }

    pub fn handle_cluster_event(&mut self, event: ClusterEvent) {
        match event {
            ClusterEvent::Committed(epoch, _) if epoch != self.cx.epoch => {}
            ClusterEvent::Committed(_, Outcome::Notification(notification)) => {
                self.handle_notification(notification, RevocationSource::OtherGateway);
            }
            ClusterEvent::Committed(_, outcome) => self.handle_outcome(outcome),
            ClusterEvent::Missed => {
                self.end_all_sessions(&ledger::unavailable("the gateway has been cut off for too long"));
                self.forget_members(None);
            }
            ClusterEvent::Takeover(takeover) => {
                if let Some(loser) = sessions::judge_takeover(&self.connections, &takeover, &mut self.cx) {
                    self.goodbye(loser, sessions::replaced());
                }
            }
            ClusterEvent::Resync(resync) => sessions::resync_routes(&self.connections, resync, &mut self.cx),
        }
    }

    /// Takes a signal from another shard or gateway, or from the backend.
    pub fn handle_relay(&mut self, relay: Relay) {
        self.signals.deliver_relay(&mut self.connections, &relay, None, &self.channels, &mut self.cx);
    }

    /// Welcomes a session whose login state has been read, in place of its device's earlier sessions.
    fn finish_login(&mut self, Ticket { key, serial, .. }: Ticket, login_state: Option<LoginState>) {
        let Some(session) = &mut self.connections.session_with_serial(key, serial) else {
            return;
        };
        let approved = match sessions::approve_login(session, login_state, &self.cx) {
            Ok(approved) => approved,
            Err(problem) => return self.goodbye(key, problem),
        };
        for earlier in self.sessions.go_online(&self.connections, key, &mut self.cx) {
            self.goodbye(earlier, sessions::replaced());
        }
        if let Some(session) = &mut self.connections.session(key) {
            self.sessions.welcome(session, approved, &mut self.inbox, &mut self.cx);
            self.inbox.catch_up(session, &mut self.cx);
        }
        self.handle_received(key, &[]);
    }

    /// Takes what `hooks.before_send` has said of a signal.
    fn handle_hook_verdict(&mut self, ticket: Ticket, request: u32, verdict: Result<Box<wire::Signal>, Problem>) {
        let Some(session) = &mut self.connections.session_with_serial(ticket.key, ticket.serial) else {
            self.cx.effects.metrics.signals_dropped += 1;
            return;
        };
        match verdict {
            Ok(signal) => {
                let checked = CheckedSignal::approved_by_hook(session, &signal);
                self.route_signal(ticket.key, request, checked, (&*signal).into());
            }
            Err(problem) => self.cx.refuse_signal(session, request, problem),
        }
    }
}

/// Draining, as a gateway does before it stops.
impl Shard {
    /// Refuses logins, and ends the sessions evenly until `until_ms`. A drain that has begun is left as it is.
    pub fn shed_until(&mut self, until_ms: u64) {
        self.cx.drain.start_shedding(self.cx.now, until_ms, self.sessions.count());
    }

    /// Ends every connection as soon as it has had its answers.
    pub fn drain(&mut self) {
        self.cx.drain.start_draining_all(&mut self.connections);
    }

    pub fn is_drained(&self) -> bool {
        self.cx.drain.covers_all() && self.connections.is_empty() && self.inbox.is_all_saved()
    }
}

/// How connections begin, change phase and end.
impl Shard {
    pub(super) fn insert(&mut self, phase: Phase, wire: Wire, client: IpAddr) -> Key {
        self.connections.insert(Connection::new(self.cx.next_serial(), self.cx.now, phase, wire, client))
    }

    /// Changes a connection's phase. Every change comes through here, so no session ends unnoticed.
    pub(super) fn set_phase(&mut self, key: Key, phase: Phase) {
        if let Some(ended) = self.connections.take_session(key) {
            self.handle_session_ended(ended);
        }
        self.admission.change_phase(key, self.connections.touch(key), phase, &self.cx);
    }

    /// Lets each part release what it keeps for a session that has ended.
    fn handle_session_ended(&mut self, ended: EndedSession) {
        self.sessions.handle_session_ended(&ended, &mut self.connections, &mut self.cx);
        self.inbox.handle_session_ended(&ended, &mut self.connections.users, &self.cx);
        self.requests.handle_session_ended(&ended, &mut self.cx);
        self.channels.handle_session_ended(&ended, &mut self.cx);
    }

    /// Ends a connection in the way that a part has decided.
    pub(super) fn end(&mut self, key: Key, ending: Ending) {
        match ending {
            Ending::Goodbye(problem) => self.goodbye(key, problem),
            Ending::Close => self.set_phase(key, Phase::Closed),
            Ending::Abort => {
                self.set_phase(key, Phase::Closed);
                self.connections[key].wire.abandon_output();
            }
            Ending::Finish => self.finish(key),
        }
    }

    fn goodbye(&mut self, key: Key, fault: impl Into<Fault>) {
        let (fault, client) = (fault.into(), self.connections[key].info.client);
        tracing::debug!(shard = self.cx.shard, key, %client, reason = ?fault.problem.to_string(), "goodbye");
        self.cx.effects.metrics.goodbyes.push(fault.problem.code());
        self.set_phase(key, Phase::Closing);
        self.connections[key].wire.write_goodbye(fault);
    }

    fn finish(&mut self, key: Key) {
        if let Some(session) = &mut self.connections.session(key) {
            self.channels.unsubscribe_all(session, &mut self.cx);
            // It stays a session, because its answers may take longer to read than a closing connection is given.
            if session.wire.has_unsent_output() {
                return;
            }
        }
        let wire = &mut self.connections[key].wire;
        wire.finish();
        if wire.has_unsent_output() {
            self.set_phase(key, Phase::Closing);
        } else {
            self.end(key, Ending::Abort);
        }
    }

    fn end_all_sessions(&mut self, problem: &Problem) {
        let sessions = self.connections.iter().filter(|(_, connection)| connection.session().is_some());
        for key in sessions.map(|(key, _)| key).collect::<Vec<_>>() {
            self.goodbye(key, problem.clone());
        }
    }
}
