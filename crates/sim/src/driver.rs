//! One shard's loop, with its ring and its mailbox.

use std::collections::BTreeMap;
use std::rc::Rc;

use ringgate_core::ledger::Outcome;
use ringgate_core::shard::{Key, Login, Order, Relay, Shard};
use ringgate_protocol::Now;

use super::delayed::{Delayed, NEVER};
use super::faults::{Fault, Sight};
use super::network::{End, Link};
use super::scene::Scene;
use super::store::Store;

const LONGEST_DELAY_MS: u64 = 5000;

pub struct Driver {
    scene: Rc<Scene>,
    index: u32,
    shard: Shard,
    sockets: BTreeMap<Key, Socket>,
    outcomes: Delayed<Vec<Outcome>>,
    mail: Delayed<Mail>,
    /// When the shard has asked to be woken.
    wake_ms: u64,
    stalled_until_ms: u64,
}

pub enum Mail {
    Accepted(Rc<Link>),
    Arrival(Box<Login>, Rc<Link>),
    Relay(Relay),
}

struct Socket {
    link: Rc<Link>,
    reading: bool,
    end_reported: bool,
    /// When the send in flight is done.
    flushed_ms: Option<u64>,
    /// Set once it is closed or detached.
    released_ms: Option<u64>,
}

impl Driver {
    pub fn new(scene: Rc<Scene>, index: u32, shard: Shard) -> Self {
        let (sockets, outcomes, mail) = (BTreeMap::new(), Delayed::new(), Delayed::new());
        Self { scene, index, shard, sockets, outcomes, mail, wake_ms: 0, stalled_until_ms: 0 }
    }

    pub fn post_outcomes(&mut self, outcomes: Vec<Outcome>) {
        self.outcomes.push_in_order(self.scene.now_unless(Fault::DelayedMail, LONGEST_DELAY_MS), outcomes);
    }

    pub fn post(&mut self, mail: Mail) {
        self.mail.push(self.scene.now_unless(Fault::DelayedMail, LONGEST_DELAY_MS), mail);
    }

    pub fn tick(&mut self) {
        self.stalled_until_ms = self.stalled_until_ms.max(self.scene.now_unless(Fault::ShardStall, LONGEST_DELAY_MS));
    }

    pub fn has_mail(&self) -> bool {
        !self.outcomes.is_empty() || !self.mail.is_empty()
    }

    pub fn socket_count(&self) -> usize {
        self.sockets.len()
    }

    pub fn due_ms(&self) -> u64 {
        let own_ms = self.wake_ms.min(self.outcomes.due_ms()).min(self.mail.due_ms());
        self.sockets.values().map(Socket::due_ms).fold(own_ms, u64::min).max(self.stalled_until_ms)
    }

    /// Returns the mail that it sends, each with its shard.
    pub fn turn(&mut self, now: Now, store: &mut Store) -> Vec<(u32, Mail)> {
        self.shard.begin_turn(now);
        let mut outgoing = self.take_events();
        self.take_mail();

        let effects = self.shard.end_turn();
        for (key, order) in effects.orders.drain(..) {
            self.sockets.get_mut(&key).expect("an order is for a socket").carry_out(&self.scene, order);
        }
        outgoing.extend(effects.relays.drain(..).map(|(home, relay)| (home, Mail::Relay(relay))));
        let tally = std::mem::take(&mut effects.tally);
        tally.refusals.into_iter().for_each(|code| self.scene.saw(Sight::Refused(code)));
        store.read(std::mem::take(&mut effects.reads));
        let refusals = store.write(std::mem::take(&mut effects.writes));
        refusals.into_iter().for_each(|outcome| self.shard.handle_outcome(outcome));
        self.wake_ms = now.ms + self.shard.idle_ms();
        outgoing
    }

    /// Breaks its connections, and those on their way to it.
    pub fn crash(mut self) {
        self.sockets.values().for_each(|socket| socket.link.sever(&self.scene));
        while let Some(mail) = self.mail.pop(NEVER) {
            if let Mail::Accepted(link) | Mail::Arrival(_, link) = mail {
                link.sever(&self.scene);
            }
        }
    }

    /// Returns the connections that leave for home.
    fn take_events(&mut self) -> Vec<(u32, Mail)> {
        let mut departures = Vec::new();
        self.sockets.retain(|&key, socket| {
            let is_released = socket.released_ms.is_some_and(|released_ms| released_ms <= self.scene.now_ms());
            if socket.released_ms.is_none() {
                socket.report(&self.scene, key, &mut self.shard);
            } else if is_released && let Some(login) = self.shard.handle_released(key) {
                if login.home != self.index {
                    self.scene.saw(Sight::MoveHome);
                }
                departures.push((login.home, Mail::Arrival(Box::new(login), socket.link.clone())));
            }
            !is_released
        });
        departures
    }

    fn take_mail(&mut self) {
        let now_ms = self.scene.now_ms();
        for outcome in std::iter::from_fn(|| self.outcomes.pop(now_ms)).flatten() {
            self.scene.note(format_args!("shard {} gets {outcome:?}", self.index));
            if matches!(outcome, Outcome::Page { page: Some(_), .. }) {
                self.scene.saw(Sight::Page);
            }
            self.shard.handle_outcome(outcome);
        }
        while let Some(mail) = self.mail.pop(now_ms) {
            let (key, link) = match mail {
                Mail::Accepted(link) => (self.shard.handle_accepted([127, 0, 0, 1].into()), link),
                Mail::Arrival(login, link) => {
                    let has_ended = link.up.end(&self.scene).is_some();
                    link.came_home_open_ms.set((!has_ended).then_some(now_ms));
                    (self.shard.handle_arrival(*login, || has_ended), link)
                }
                Mail::Relay(relay) => {
                    self.scene.saw(Sight::Relay);
                    self.shard.handle_relay(relay);
                    continue;
                }
            };
            let socket = Socket { link, reading: false, end_reported: false, flushed_ms: None, released_ms: None };
            assert!(self.sockets.insert(key, socket).is_none(), "a key is used again before it is released");
        }
    }
}

impl Socket {
    fn due_ms(&self) -> u64 {
        let input_ms = if self.reading && !self.end_reported { self.link.up.due_ms() } else { NEVER };
        self.released_ms.unwrap_or(input_ms.min(self.flushed_ms.unwrap_or(NEVER)))
    }

    fn report(&mut self, scene: &Scene, key: Key, shard: &mut Shard) {
        if self.flushed_ms.take_if(|flushed_ms| *flushed_ms <= scene.now_ms()).is_some() {
            shard.handle_flushed(key);
        }
        if !self.reading || self.end_reported {
            return;
        }
        while let Some(bytes) = self.link.up.read(scene) {
            shard.handle_received(key, &bytes);
        }
        match self.link.up.end(scene) {
            Some(End::Closed) => shard.handle_ended(key),
            Some(End::Reset) => shard.handle_broken(key),
            None => return,
        }
        self.end_reported = true;
    }

    fn carry_out(&mut self, scene: &Scene, order: Order) {
        assert!(self.released_ms.is_none(), "{order:?} for a socket that was given up");
        let may_be_sending = matches!(order, Order::Read(_) | Order::Close);
        assert!(may_be_sending || self.flushed_ms.is_none(), "{order:?} while a send is in flight");
        match order {
            Order::Read(reading) => self.reading = reading,
            Order::Send(bytes) => {
                self.link.write_down(scene, bytes);
                // With the kernel's buffer full, a send takes as long as its bytes do.
                let is_slow = scene.strikes(Fault::SlowFlush);
                self.flushed_ms = Some(if is_slow { self.link.down.drained_ms() } else { scene.now_ms() });
            }
            Order::Recall => unreachable!("there is no hand-over"),
            Order::ShutDown => self.link.down.close(scene),
            Order::Close => {
                self.link.down.close(scene);
                self.released_ms = Some(scene.within(2));
            }
            Order::Detach => self.released_ms = Some(scene.within(2)),
        }
    }
}
