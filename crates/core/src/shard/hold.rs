//! Brings a shard to a stand for a hand-over, and lets it go on afterwards.
//!
//! A hold loses nothing and closes nothing, so it can be given up at any point. The time that it takes counts against
//! no client.

use super::{Key, Order, Phase, Shard};
use crate::ledger;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Hold {
    #[default]
    No,
    /// Nothing is accepted or read, and what is with the store comes back.
    Settling { since_ms: u64 },
    /// Nor is anything sent to the connections that can be packed.
    Still { since_ms: u64 },
    /// Those have gone to another process, and the others are being drained.
    Over,
}

impl Hold {
    pub fn since_ms(self) -> Option<u64> {
        if let Self::Settling { since_ms } | Self::Still { since_ms } = self { Some(since_ms) } else { None }
    }

    pub fn is_on(self) -> bool {
        self.since_ms().is_some()
    }
}

impl Shard {
    pub fn hold(&mut self) {
        self.hold = Hold::Settling { since_ms: self.now.ms };
        self.saves.hurry_all();
        // Newest first: the kernel finds a request to cancel by walking past all that came after it.
        self.keys().into_iter().rev().for_each(|key| _ = self.touch(key));
    }

    /// Whether all that its connections have is what can be packed. With `is_late`, it fails the requests that are
    /// left, since one can wait for ever for its client to read.
    pub fn is_settled(&mut self, is_late: bool) -> bool {
        let mut unsettled = self.connections.iter().filter(|(_, connection)| match &connection.phase {
            Phase::Session(session) => {
                session.joining.is_some() || !session.answers.is_empty() || !session.requests.is_empty()
            }
            Phase::Moving(_) => true,
            Phase::Greeting { .. } | Phase::Closing | Phase::Closed => false,
        });
        if !is_late {
            return unsettled.next().is_none() && self.saves.is_empty();
        }
        let keys: Vec<_> = unsettled.map(|(key, _)| key as Key).collect();
        for &key in &keys {
            match self.connections[key as usize].phase {
                Phase::Session(_) => {
                    self.fail_requests(key, u64::MAX, &ledger::unavailable("the gateway is being upgraded"))
                }
                _ if self.connections[key as usize].wire.is_sending() => self.set_phase(key, Phase::Closed),
                _ => {}
            }
        }
        keys.is_empty() && self.saves.is_empty()
    }

    /// Once the ring has carried out the orders that follow, the connections can be packed.
    pub fn stand_still(&mut self) {
        self.hold = Hold::Still { since_ms: self.hold.since_ms().expect("it has settled") };
        let sending = self.connections.iter().filter(|(_, one)| one.can_be_packed() && one.wire.is_sending());
        self.effects.orders.extend(sending.map(|(key, _)| (key as Key, Order::Recall)));
    }

    pub fn handle_recalled(&mut self, key: Key, rest: Vec<u8>) {
        self.touch(key).wire.handle_recalled(rest);
    }

    pub fn resume(&mut self) {
        let Some(since_ms) = std::mem::take(&mut self.hold).since_ms() else {
            return;
        };
        let (now_ms, held_ms) = (self.now.ms, self.now.ms - since_ms);
        for key in self.keys() {
            let connection = self.touch(key);
            connection.since_ms = now_ms.min(connection.since_ms + held_ms);
            connection.session_mut().into_iter().for_each(|session| session.cursor.excuse(now_ms, held_ms));
            self.take_up(key);
        }
    }

    /// Lets go of all that were packed, without a word to their clients, and drains the others until `until_ms`.
    pub fn leave_to_successor(&mut self, until_ms: u64) {
        for key in self.keys() {
            if self.connections[key as usize].can_be_packed() {
                self.close(key);
            }
        }
        self.comings_and_goings.clear();
        self.resume();
        self.hold = Hold::Over;
        self.shed_until(until_ms);
    }

    /// Whether it has connections that a successor cannot take.
    pub fn has_remainder(&self) -> bool {
        self.connections.iter().any(|(_, connection)| !connection.can_be_packed())
    }

    /// Goes on with what a connection has waiting, in the next turn.
    pub(super) fn take_up(&mut self, key: Key) {
        let connection = &mut self.connections[key as usize];
        let (serial, has_bytes) = (connection.serial, !connection.wire.is_between_frames());
        match &mut connection.phase {
            Phase::Greeting { queued: queued @ false } if has_bytes => {
                *queued = true;
                self.lobby.line_up(key, serial);
            }
            Phase::Session(session) if has_bytes || session.paused.is_some() => self.next_turn.push((key, serial)),
            _ => {}
        }
        if self.listener(key).is_some_and(|listener| !listener.subscriptions.is_empty()) {
            self.line_up_for_posts(key);
        }
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        self.connections.iter().map(|(key, _)| key as Key).collect()
    }
}
