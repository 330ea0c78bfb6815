//! One core's connections and the protocol's rules for them. No I/O: the shard is handed bytes, time and outcomes,
//! and returns [`Effects`].
//!
//! A turn is `begin_turn`, any number of `handle_*` calls, and `end_turn`. Handlers change state and mark the
//! connection as touched. `end_turn` then settles each touched connection once: what to send, whether to read, and
//! when to look at it again all follow from its state.
//!
//! Invariants:
//! - A key is in use from `handle_accepted` or `handle_arrival` until `handle_released`.
//! - Every session of a user is on that user's home shard.
//! - A connection has no queue of events. It has a cursor, and what it is behind on stays in the store.

mod answers;
mod broadcasts;
mod channels;
mod closing;
mod config;
mod connection;
mod cursor;
mod delivery;
mod drain;
mod effects;
mod fleet;
mod frames;
mod hold;
mod homes;
mod hooks;
mod lobby;
mod login;
mod packing;
mod pending;
mod posts;
mod rate;
mod reads;
mod relay;
mod requests;
mod saves;
mod seats;
mod sending;
mod shared_counters;
mod signals;
mod subscriptions;
mod timers;
mod users;
mod wheel;

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ringgate_protocol::wire::{Problem, ServerFrame, server_frame::Kind};
use ringgate_protocol::{Id, Now};
use slab::Slab;

use crate::ledger::jobs::Event;
use crate::ledger::{Epoch, Notification, Outcome, Period, Ticket};
use crate::transport::Wire;
use broadcasts::Broadcasts;
use channels::Channels;
pub use config::{Capacity, ShardConfig};
use connection::{Connection, Phase, Session};
use drain::Drain;
pub use effects::{Effects, Order};
pub use fleet::{Claim, Claimant, ClusterEvent, Route, RouteResync, RouteUpdate};
use hold::Hold;
pub use homes::Homes;
pub use hooks::{HookRequest, Hooks, announcement};
use lobby::Lobby;
pub use login::Login;
pub use packing::Packed;
use posts::FanOut;
use rate::GroupSizes;
use reads::{Lane, Wanted};
pub use relay::{Audience, Relay};
use saves::Saves;
use seats::Heard;
pub use seats::{Attempt, Presence};
pub use shared_counters::SharedCounters;
use subscriptions::CatchUpState;
use users::Users;
pub use wheel::Wheel;

/// A connection's place in the slab, and its name on the ring.
pub type Key = u32;

pub struct Shard {
    index: u32,
    config: Arc<ShardConfig>,
    shared_counters: Arc<SharedCounters>,
    epoch: Epoch,
    /// For `Welcome.repeat_window_ms`.
    repeat_window: Period,
    now: Now,
    connections: Slab<Connection>,
    users: Users,
    channels: Channels,
    fan_out: FanOut,
    broadcasts: Broadcasts,
    wheel: Wheel,
    lobby: Lobby,
    saves: Saves,
    /// This turn's, for `hooks.events`.
    comings_and_goings: Vec<Event>,
    /// Sessions that need the store read, with their serials, and how many reads are with the store.
    lanes: [Lane; 2],
    /// Likewise for queries, by their serials.
    waiting_queries: BTreeMap<u64, Key>,
    queries_in_flight: usize,
    /// Whose lists of conversations are among those, with their serials.
    listing: Vec<(u64, Id)>,
    group_sizes: GroupSizes,
    reset_log_quiet_until_ms: u64,
    /// Sessions whose frames wait for the next turn, with their serials.
    next_turn: Vec<(Key, u64)>,
    touched: VecDeque<Key>,
    last_serial: u64,
    /// Above every key that has been in use.
    keys_used: Key,
    sessions: usize,
    /// What this shard's connections buffer, and how much of it the census has been told.
    held_bytes: usize,
    published_bytes: usize,
    drain: Drain,
    hold: Hold,
    effects: Effects,
}

impl Shard {
    pub fn new(
        index: u32,
        config: Arc<ShardConfig>,
        shared_counters: Arc<SharedCounters>,
        epoch: Epoch,
        now: Now,
    ) -> Self {
        // Reserved address space costs nothing until it is used, and growing a full slab would stall a turn.
        let expected = config.room.expected_per_shard(config.homes.count());
        Self {
            index,
            shared_counters,
            epoch,
            repeat_window: Period(0),
            now,
            connections: Slab::with_capacity(expected),
            users: Users::with_capacity(expected),
            wheel: Wheel::new(now.ms, expected),
            channels: Channels::default(),
            fan_out: FanOut::default(),
            broadcasts: Broadcasts::default(),
            lobby: Lobby::default(),
            saves: Saves::default(),
            comings_and_goings: Vec::new(),
            lanes: Default::default(),
            waiting_queries: BTreeMap::new(),
            queries_in_flight: 0,
            listing: Vec::new(),
            group_sizes: GroupSizes::default(),
            reset_log_quiet_until_ms: 0,
            next_turn: Vec::new(),
            touched: VecDeque::new(),
            last_serial: 0,
            keys_used: 0,
            sessions: 0,
            held_bytes: 0,
            published_bytes: 0,
            drain: Drain::No,
            hold: Hold::No,
            effects: Effects::default(),
            config,
        }
    }

    /// Sets for how long the store recognises a repeated send. That is known only once the store is open.
    pub fn set_repeat_window(&mut self, period: Period) {
        self.repeat_window = period;
    }

    pub fn begin_turn(&mut self, now: Now) {
        self.now = now;
        self.greet_waiting();
        self.resume_next_turn();
    }

    /// For work between two turns.
    pub fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    pub fn handle_flushed(&mut self, key: Key) {
        self.touch(key).wire.handle_flushed();
        if self.listener(key).is_some_and(|listener| listener.catch_up == CatchUpState::UntilFlushed) {
            self.line_up_for_posts(key);
        }
    }

    pub fn handle_outcome(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Answered { ticket, answer } => self.handle_answer(ticket, answer),
            Outcome::CursorsSaved { saved, .. } => self.saves.handle_saved(self.now, saved),
            Outcome::Done { ticket, result } => self.handle_done(ticket, result.map(drop)),
            Outcome::Found { ticket, result } => self.handle_found(ticket, result),
            Outcome::HookAnswered { ticket, request, signal } => self.handle_screened(ticket, request, signal),
            Outcome::Notification(notification) => self.handle_notification(notification),
            Outcome::Jobs(_) => tracing::error!("a shard was sent an outcome that is for the scheduler"),
            Outcome::LoginState { ticket, login_state } => {
                if self.finish_read(ticket, Wanted::LoginState) {
                    self.handle_login_state(ticket.key, login_state);
                }
            }
            Outcome::Posts { ticket, channel, after, posts } => {
                if self.finish_read(ticket, Wanted::Posts) {
                    self.handle_posts(ticket.key, &channel, after, posts);
                }
            }
            Outcome::Page { ticket, page } => {
                if self.finish_read(ticket, Wanted::Page) {
                    self.handle_page(ticket.key, page);
                }
            }
        }
    }

    fn handle_notification(&mut self, notification: Notification) {
        match notification {
            Notification::Appended { user, entry } => self.handle_head(&user, entry.seq, Some(&entry)),
            Notification::Advanced { user, head } => self.handle_head(&user, head, None),
            Notification::Posted { channel, head, post } => self.channels.advance(&channel, head, post),
            Notification::GroupSize { user, group, members, paid_members } => {
                self.handle_group_size(&user, group, members, paid_members);
            }
            Notification::Revoked { holder, through_s } => {
                self.handle_revoked(&holder, through_s, Heard::FromOwnCommit)
            }
            Notification::NewEpoch(epoch) => self.handle_new_epoch(epoch),
        }
    }

    /// The caller carries out and empties the effects.
    pub fn end_turn(&mut self) -> &mut Effects {
        if !self.hold.is_on() {
            self.run_timers();
            self.shed_due();
            self.relieve_lobby();
        }
        self.run_fan_out();
        self.settle_touched();
        self.relieve_buffers();
        self.issue_reads();
        self.issue_queries();
        self.saves.poll(self.now, self.ticket(0, 0), self.epoch, &mut self.effects.writes);
        self.announce_presence();
        self.users.forget_repaid(self.now);
        self.effects.accept_room = self.accept_room();
        &mut self.effects
    }

    /// How long the shard can sleep if nothing happens.
    pub fn idle_ms(&self) -> u64 {
        if !self.touched.is_empty() || !self.next_turn.is_empty() || self.lobby.has_waiting() || self.has_fan_out() {
            return 0;
        }
        let timers_ms = if self.hold.is_on() { u64::MAX } else { self.wheel.next_due_ms() };
        let due_ms = timers_ms.min(self.saves.due_ms());
        due_ms.saturating_sub(self.now.ms).min(self.lobby_check_ms()).min(self.shed_check_ms())
    }

    /// The memory that an event for `key` is about to touch.
    pub fn state_of(&self, key: Key) -> Option<&impl Sized> {
        self.connections.get(key as usize)
    }

    pub fn index(&self) -> u32 {
        self.index
    }

    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    fn settle_touched(&mut self) {
        while let Some(key) = self.touched.pop_front() {
            // It may have been released since it was touched.
            if self.connections.contains(key as usize) {
                self.resume_if_room(key);
                if !self.hold.is_on() {
                    self.leave_if_done(key);
                }
                self.advance_requests(key);
                self.pump(key);
                self.settle(key);
            }
        }
    }

    fn settle(&mut self, key: Key) {
        let connection = &mut self.connections[key as usize];
        (connection.touched, connection.frames_read) = (false, 0);
        connection.give_orders(self.hold, |order| self.effects.orders.push((key, order)));
        self.held_bytes -= connection.counted_bytes as usize;
        connection.counted_bytes = connection.held_bytes().try_into().unwrap_or(u32::MAX);
        self.held_bytes += connection.counted_bytes as usize;
        match connection.deadline_ms(self.now, &self.config) {
            Some(deadline_ms) if connection.due_by_s < u32::MAX && deadline_ms / 1000 >= connection.due_by_s.into() => {
            }
            Some(deadline_ms) => {
                connection.due_by_s = deadline_ms.div_ceil(1000).try_into().unwrap_or(u32::MAX);
                self.wheel.due_by(key, deadline_ms);
            }
            None => {
                connection.due_by_s = u32::MAX;
                self.wheel.remove(key);
            }
        }
    }

    fn insert(&mut self, phase: Phase, wire: Wire, client: std::net::IpAddr) -> Key {
        let connection = Connection::new(self.next_serial(), self.now, phase, wire, client);
        let key = self.connections.insert(connection) as Key;
        self.keys_used = self.keys_used.max(key + 1);
        self.touch(key);
        key
    }

    /// The connection, to be settled at the end of the turn.
    fn touch(&mut self, key: Key) -> &mut Connection {
        let connection = &mut self.connections[key as usize];
        if !std::mem::replace(&mut connection.touched, true) {
            self.touched.push_back(key);
        }
        connection
    }

    fn session(&mut self, key: Key) -> &mut Session {
        self.connections[key as usize].session_mut().expect("the connection is logged in")
    }

    fn is_session(&self, key: Key, serial: u64) -> bool {
        self.connections.get(key as usize).is_some_and(|found| found.serial == serial && found.session().is_some())
    }

    fn reply(&mut self, key: Key, request: u32, kind: Kind) {
        self.touch(key).wire.write(&ServerFrame { kind: Some(kind), request });
    }

    fn fail(&mut self, key: Key, request: u32, problem: Problem) {
        self.effects.tally.refusals.push(problem.code());
        self.reply(key, request, Kind::Failed(problem));
    }

    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    fn ticket(&self, key: Key, serial: u64) -> Ticket {
        Ticket { shard: self.index, key, serial }
    }
}
