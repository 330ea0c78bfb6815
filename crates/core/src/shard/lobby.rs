//! Connections that are not logged in: from accept to a good `Hello`, and from a goodbye to the close.
//!
//! They take ordinary descriptors, so their number is limited. Past the limit, accepting stops and new clients wait
//! in the listener's backlog, while the oldest here make room.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;

use ringgate_protocol::framing::MAX_FIRST_FRAME_BYTES;
use ringgate_protocol::wire::{ClientFrame, Code, Problem, client_frame::Kind};

use super::closing::full;
use super::{Drain, Hold, Key, Login, Phase, Shard};
use crate::transport::Wire;

/// Tokens checked in one turn. A crowd that logs in together delays the others by no more than these.
const HELLOS_PER_TURN: usize = 64;
/// A step of a TLS handshake counts as this many: it may sign with RSA.
const HELLOS_PER_HANDSHAKE: usize = 8;
/// A newcomer is not the one to make room before it has had this long to say `Hello`.
const GRACE_MS: u64 = 250;
/// Other shards fill and empty the lobby too, and do not tell this one.
const PAUSED_CHECK_MS: u64 = 5;
const OCCUPIED_CHECK_MS: u64 = 100;

#[derive(Default)]
pub struct Lobby {
    /// By serial, so the oldest is first.
    greeting: BTreeMap<u64, Key>,
    closing: BTreeMap<u64, Key>,
    /// Greeters whose bytes came after the turn's ration was used up.
    waiting: VecDeque<(Key, u64)>,
    ration: usize,
}

impl Lobby {
    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn line_up(&mut self, key: Key, serial: u64) {
        self.waiting.push_back((key, serial));
    }

    pub fn note_handshake(&mut self) {
        self.ration = self.ration.saturating_sub(HELLOS_PER_HANDSHAKE);
    }

    fn list(&mut self, phase: &Phase) -> Option<&mut BTreeMap<u64, Key>> {
        match phase {
            Phase::Greeting { .. } => Some(&mut self.greeting),
            Phase::Closing => Some(&mut self.closing),
            _ => None,
        }
    }
}

impl Shard {
    pub fn handle_accepted(&mut self, peer: IpAddr) -> Key {
        let key = self.insert(Phase::Closed, Wire::accepted_from(peer, &self.config.transport), peer.to_canonical());
        self.set_phase(key, Phase::Greeting { queued: false });
        key
    }

    /// Every change of phase comes through here, which keeps the lists and the census right.
    pub(super) fn set_phase(&mut self, key: Key, phase: Phase) {
        let in_lobby = |phase: &Phase| matches!(phase, Phase::Greeting { .. } | Phase::Moving(_) | Phase::Closing);
        if self.touch(key).session().is_some() {
            self.log_out(key);
        }
        let connection = &mut self.connections[key as usize];
        match (in_lobby(&connection.phase), in_lobby(&phase)) {
            (false, true) => self.shared_counters.lobby.add(1),
            (true, false) => self.shared_counters.lobby.subtract(1),
            _ => {}
        }
        self.lobby.list(&connection.phase).map(|list| list.remove(&connection.serial));
        self.lobby.list(&phase).map(|list| list.insert(connection.serial, key));
        (connection.phase, connection.since_ms) = (phase, self.now.ms);
    }

    /// True if this is a greeter whose bytes have to wait for a turn with room for another login.
    pub(super) fn must_wait_in_lobby(&mut self, key: Key) -> bool {
        let connection = &mut self.connections[key as usize];
        let Phase::Greeting { queued } = &mut connection.phase else {
            return false;
        };
        if self.lobby.ration == 0 && !std::mem::replace(queued, true) {
            self.lobby.line_up(key, connection.serial);
        }
        *queued
    }

    /// Reads a greeter's first frame from `bytes`, and returns how many it used.
    pub(super) fn greet(&mut self, key: Key, bytes: &[u8]) -> usize {
        let format = self.connections[key as usize].wire.format();
        let Some(decoded) = format.decode(bytes, MAX_FIRST_FRAME_BYTES).transpose() else {
            return 0;
        };
        self.lobby.ration = self.lobby.ration.saturating_sub(1);
        match decoded.and_then(|(frame, used)| Ok((self.check_hello(frame.into())?, used))) {
            Ok((login, used)) => {
                self.set_phase(key, Phase::Moving(Box::new(login)));
                used
            }
            Err(problem) => {
                self.goodbye(key, problem);
                bytes.len()
            }
        }
    }

    pub(super) fn greet_waiting(&mut self) {
        self.lobby.ration = HELLOS_PER_TURN;
        while self.lobby.ration > 0
            && let Some((key, serial)) = self.lobby.waiting.pop_front()
        {
            if self.lobby.greeting.contains_key(&serial) {
                self.connections[key as usize].phase = Phase::Greeting { queued: false };
                self.handle_received(key, &[]);
            }
        }
    }

    pub(super) fn relieve_lobby(&mut self) {
        let room = self.config.room;
        while self.shared_counters.lobby.get() > room.lobby || self.descriptors_in_use() > room.descriptors {
            if let Some((_, &key)) = self.lobby.closing.first_key_value() {
                self.set_phase(key, Phase::Closed);
                continue;
            }
            let Some((_, &key)) = self.lobby.greeting.first_key_value() else {
                return;
            };
            let starves_the_store = self.descriptors_in_use() > room.descriptors;
            // One that has spoken is waiting for this shard, and sending it away would only make it come again.
            let oldest = &self.connections[key as usize];
            let overstayed = self.lobby.greeting.len() > room.lobby / self.config.homes.count()
                && matches!(oldest.phase, Phase::Greeting { queued: false })
                && self.now.ms >= oldest.since_ms + GRACE_MS;
            if !starves_the_store && !overstayed {
                return;
            }
            self.goodbye(key, full("too many connections are waiting to log in"));
        }
    }

    pub(super) fn accept_room(&self) -> usize {
        let room = self.config.room;
        if matches!(self.drain, Drain::All)
            || self.hold != Hold::No
            || self.lobby.waiting.len() >= HELLOS_PER_TURN
            || self.shared_counters.lobby.get() > room.lobby
        {
            return 0;
        }
        // At the very limit one more is taken, for which the oldest makes room.
        room.descriptors.saturating_sub(self.descriptors_in_use()).max(1)
    }

    /// How soon the lobby needs another look.
    pub(super) fn lobby_check_ms(&self) -> u64 {
        match (self.effects.accept_room > 0, self.lobby.greeting.is_empty()) {
            (false, _) => PAUSED_CHECK_MS,
            (true, false) => OCCUPIED_CHECK_MS,
            (true, true) => u64::MAX,
        }
    }

    fn descriptors_in_use(&self) -> usize {
        self.shared_counters.lobby.get()
            + if self.config.room.file_tables { 0 } else { self.shared_counters.sessions.get() }
    }

    fn check_hello(&self, frame: ClientFrame) -> Result<Login, Problem> {
        let Some(Kind::Hello(hello)) = frame.kind else {
            return Err(Problem::new(Code::BadFrame, "the first frame must be Hello"));
        };
        Login::check(hello, frame.request, &self.config, self.now)
    }
}
