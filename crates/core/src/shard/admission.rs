//! Admission: takes a connection from accept to a good `Hello`, and limits the lobby.
//!
//! The lobby is the connections that are not logged in, because they are greeting, on their way home, or closing. They
//! take ordinary descriptors, so their number is limited. Past the limit, accepting stops and new clients wait in the
//! listener's backlog, while the address with the most in the lobby makes room.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};

use ringgate_protocol::framing::MAX_FIRST_FRAME_BYTES;
use ringgate_protocol::wire::{self, ClientFrame, Code, Problem, client_frame::Kind};
use ringgate_protocol::{Id, Seq};

use super::Key;
use super::closing::{Ending, full};
use super::context::Context;
use super::greeters::Greeters;
use super::state::{Connection, Connections, HandoverStage, Login, Phase, Start};
use crate::ledger::{Attempt, LoginNumber, Mark};
use crate::transport::Wire;

const DEFAULT_DEVICE: &str = "default";
/// How many tokens a turn checks. A crowd that logs in together delays the others by no more than these.
const HELLOS_PER_TURN: usize = 64;
/// A step of a TLS handshake counts as this many tokens, because it may sign with RSA.
const HELLOS_PER_HANDSHAKE: usize = 8;
/// A new connection has this long to say `Hello` before it can be evicted to make room.
const GRACE_MS: u64 = 250;
/// Other shards fill and empty the lobby without telling this one, so it looks again this often.
const PAUSED_CHECK_MS: u64 = 5;
const OCCUPIED_CHECK_MS: u64 = 100;

#[derive(Default)]
pub struct Admission {
    greeting: Greeters,
    /// This shard's closing connections, by serial, so that the oldest is first.
    closing: BTreeMap<u64, Key>,
    /// The greeting connections whose bytes came after the turn's budget was used up, with their serials.
    waiting: VecDeque<(Key, u64)>,
    /// How many more tokens this turn may check.
    budget: usize,
}

impl Admission {
    pub fn begin_turn(&mut self) {
        self.budget = HELLOS_PER_TURN;
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The next connection whose bytes had to wait, while this turn's budget lasts.
    pub fn next_waiting(&mut self, connections: &mut Connections) -> Option<Key> {
        while self.budget > 0 {
            let (key, serial) = self.waiting.pop_front()?;
            let is_it =
                |found: &Connection| found.info.serial == serial && matches!(found.phase, Phase::Greeting { .. });
            if connections.get(key).is_some_and(is_it) {
                connections[key].phase = Phase::Greeting { queued: false };
                return Some(key);
            }
        }
        None
    }

    /// Whether this is a greeting connection whose bytes have to wait for a turn with room for another login.
    #[inline]
    pub fn must_wait(&mut self, key: Key, connection: &mut Connection) -> bool {
        if self.budget == 0 {
            self.defer(key, connection);
        }
        matches!(connection.phase, Phase::Greeting { queued: true })
    }

    /// Queues a greeting connection for a later turn. Any other connection is left alone.
    pub fn defer(&mut self, key: Key, connection: &mut Connection) {
        if let Phase::Greeting { queued: queued @ false } = &mut connection.phase {
            *queued = true;
            self.waiting.push_back((key, connection.info.serial));
        }
    }

    pub fn note_handshake(&mut self) {
        self.budget = self.budget.saturating_sub(HELLOS_PER_HANDSHAKE);
    }

    /// Checks a connection's first frame. Returns the login and the frame's length, or `None` until it is whole.
    pub fn read_hello(
        &mut self,
        connection: &Connection,
        bytes: &[u8],
        cx: &Context,
    ) -> Result<Option<(Login, usize)>, Problem> {
        let Some(decoded) = connection.wire.format().decode(bytes, MAX_FIRST_FRAME_BYTES).transpose() else {
            return Ok(None);
        };
        self.budget = self.budget.saturating_sub(1);
        let (frame, length) = decoded?;
        Ok(Some((check_hello(frame.into(), cx)?, length)))
    }

    /// Gives a connection its new phase, and keeps the lobby's lists and its shared count right.
    pub fn change_phase(&mut self, key: Key, connection: &mut Connection, phase: Phase, cx: &Context) {
        let in_lobby = |phase: &Phase| matches!(phase, Phase::Greeting { .. } | Phase::Moving(_) | Phase::Closing);
        match (in_lobby(&connection.phase), in_lobby(&phase)) {
            (false, true) => cx.counters.lobby.add(1),
            (true, false) => cx.counters.lobby.subtract(1),
            _ => {}
        }
        match connection.phase {
            Phase::Greeting { .. } => self.greeting.remove(&connection.info),
            Phase::Closing => _ = self.closing.remove(&connection.info.serial),
            _ => {}
        }
        match phase {
            Phase::Greeting { .. } => self.greeting.insert(key, &connection.info),
            Phase::Closing => _ = self.closing.insert(connection.info.serial, key),
            _ => {}
        }
        connection.phase = phase;
        connection.info.since_ms = cx.now.ms;
    }

    /// Gives a connection the address that its proxy has named.
    pub fn change_client(&mut self, key: Key, connection: &mut Connection, client: IpAddr) {
        let is_greeting = matches!(connection.phase, Phase::Greeting { .. });
        if is_greeting {
            self.greeting.remove(&connection.info);
        }
        connection.info.client = client.to_canonical();
        if is_greeting {
            self.greeting.insert(key, &connection.info);
        }
    }

    /// The connection that has to go because the lobby is over its limit, if there is one.
    pub fn next_eviction(&self, connections: &Connections, cx: &Context) -> Option<(Key, Ending)> {
        let capacity = cx.config.capacity;
        if cx.counters.lobby.get() <= capacity.lobby && descriptors_in_use(cx) <= capacity.descriptors {
            return None;
        }
        if let Some((_, &key)) = self.closing.first_key_value() {
            return Some((key, Ending::Close));
        }
        let key = self.greeting.first_to_give_way()?;
        let starves_the_store = descriptors_in_use(cx) > capacity.descriptors;
        // A client that has spoken is waiting for this shard, and sending it away would only make it come again.
        let oldest = &connections[key];
        let overstayed = self.greeting.len() > capacity.lobby / cx.config.homes.count()
            && matches!(oldest.phase, Phase::Greeting { queued: false })
            && cx.now.ms >= oldest.info.since_ms + GRACE_MS;
        (starves_the_store || overstayed)
            .then(|| (key, Ending::Goodbye(full("too many connections are waiting to log in"))))
    }

    /// How many more sockets there are descriptors for, or 0 while no new ones are wanted.
    pub fn accept_room(&self, cx: &Context) -> usize {
        let capacity = cx.config.capacity;
        if cx.drain.covers_all()
            || cx.handover != HandoverStage::None
            || self.waiting.len() >= HELLOS_PER_TURN
            || cx.counters.lobby.get() > capacity.lobby
        {
            return 0;
        }
        // At the very limit one more is taken, for which the oldest makes room.
        capacity.descriptors.saturating_sub(descriptors_in_use(cx)).max(1)
    }

    /// How soon the lobby needs another look.
    pub fn next_check_ms(&self, cx: &Context) -> u64 {
        match (cx.effects.accept_room > 0, self.greeting.len() == 0) {
            (false, _) => PAUSED_CHECK_MS,
            (true, false) => OCCUPIED_CHECK_MS,
            (true, true) => u64::MAX,
        }
    }
}

fn descriptors_in_use(cx: &Context) -> usize {
    cx.counters.lobby.get() + if cx.config.capacity.file_tables { 0 } else { cx.counters.sessions.get() }
}

fn check_hello(ClientFrame { kind, request }: ClientFrame, cx: &Context) -> Result<Login, Problem> {
    let Some(Kind::Hello(hello)) = kind else {
        return Err(Problem::new(Code::BadFrame, "the first frame must be Hello"));
    };
    let wire::Hello { token, device, cursor, mark, epoch, skip_backlog, run, attempt, .. } = hello;
    let device: Id = (if device.is_empty() { DEFAULT_DEVICE } else { &device })
        .parse()
        .map_err(|error| Problem::new(Code::Invalid, format!("device: {error}")))?;
    let grant = cx.config.tokens.verify(&token, &device, cx.now)?;
    let (cursor, mark) = (cursor.map(Seq), Mark::from_wire(mark));
    let start = Start {
        request,
        cursor,
        mark,
        epoch,
        skip_backlog,
        issue: grant.issue,
        signer: grant.signer,
        unsaved: None,
        highest_heard: LoginNumber(0),
        is_watched: cx.config.may_have_peers,
    };
    Ok(Login {
        home: cx.config.homes.of(&grant.user),
        grant,
        device,
        attempt: Attempt { run, number: attempt },
        start,
        wire: Wire::default(),
        client: Ipv4Addr::UNSPECIFIED.into(),
    })
}
