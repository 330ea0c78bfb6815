//! A Redis that loses, delays, doubles and forgets. It has the routes, and carries envelopes between the gateways.

use std::collections::{BTreeMap, BTreeSet};

use ringgate_core::ledger::Notices;
use ringgate_core::shard::{Relay, RouteUpdate};
use ringgate_protocol::Id;

use super::delayed::Delayed;
use super::faults::Fault;
use super::scene::Scene;

pub const LONGEST_DELAY_MS: u64 = 5000;

pub type Incarnation = u64;

#[derive(Default)]
pub struct Redis {
    routes: Routes,
    /// The routes on a replica that is behind.
    replica: Routes,
    /// The incarnations that count, each with the envelopes on their way to it.
    roster: BTreeMap<Incarnation, Delayed<Envelope>>,
    last_incarnation: Incarnation,
    /// How often it has been emptied or has failed over. Each gateway sees that at its next beat.
    pub losses: u64,
}

/// Each user's routes, as an incarnation, a shard and a serial.
type Routes = BTreeMap<Id, BTreeSet<(Incarnation, u32, u64)>>;

pub enum Envelope {
    Notices(Notices),
    Signal(Relay),
}

impl Redis {
    pub fn tick(&mut self, scene: &Scene) {
        if scene.one_in(20) {
            self.replica = self.routes.clone();
        }
        for (fault, left) in [(Fault::RedisEmptied, &Routes::new()), (Fault::RedisFailsOver, &self.replica)] {
            if scene.strikes(fault) {
                self.routes = left.clone();
                self.losses += 1;
            }
        }
    }

    /// Begins an incarnation in place of `last`.
    pub fn join(&mut self, last: Option<Incarnation>) -> Incarnation {
        last.inspect(|&last| self.leave(last));
        self.last_incarnation += 1;
        self.roster.insert(self.last_incarnation, Delayed::new());
        self.last_incarnation
    }

    pub fn leave(&mut self, incarnation: Incarnation) {
        self.roster.remove(&incarnation);
    }

    pub fn write(&mut self, incarnation: Incarnation, shard: u32, update: &RouteUpdate) {
        match update {
            RouteUpdate::Present(route) | RouteUpdate::Welcomed { route, .. } => {
                self.routes.entry(route.user.clone()).or_default().insert((incarnation, shard, route.serial));
            }
            RouteUpdate::Left { user, serial, .. } => {
                self.routes.entry(user.clone()).or_default().remove(&(incarnation, shard, *serial));
            }
            _ => {}
        }
    }

    /// The incarnation of each of the user's routes that counts.
    pub fn routes_to(&self, user: &Id) -> impl Iterator<Item = Incarnation> {
        let routes = self.routes.get(user).into_iter().flatten();
        routes.map(|(incarnation, ..)| *incarnation).filter(|incarnation| self.roster.contains_key(incarnation))
    }

    pub fn incarnations(&self) -> impl Iterator<Item = Incarnation> {
        self.roster.keys().copied()
    }

    pub fn publish(&mut self, scene: &Scene, to: Incarnation, envelope: impl Fn() -> Envelope) {
        let copies =
            if scene.strikes(Fault::EnvelopeLost) { 0 } else { 1 + u8::from(scene.strikes(Fault::EnvelopeDoubled)) };
        for _ in 0..copies {
            let due_ms = scene.now_unless(Fault::EnvelopeDelayed, LONGEST_DELAY_MS).max(scene.within(4));
            self.envelopes(to).push(due_ms, envelope());
        }
    }

    pub fn envelopes(&mut self, to: Incarnation) -> &mut Delayed<Envelope> {
        self.roster.get_mut(&to).expect("it is in the roster")
    }
}
