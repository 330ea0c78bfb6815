//! A shard's part in a fleet: it says who comes and goes, and is told what has happened on other gateways.
//!
//! A login is named by its connection's serial. Only a login that is alive and welcomed ever replaces another, so a
//! route that has been left behind ends nobody's session.

use ringgate_protocol::Id;

use super::seats::{Attempt, Heard, replaced};
use super::{Key, Presence, Session, Shard};
use crate::ledger::jobs::Event;
use crate::ledger::{self, Epoch, Notification, Outcome};

/// Connections that are recited in one turn.
const RECITED_AT_ONCE: Key = 256;

/// A change to which users and channels are on this gateway.
#[derive(Debug, PartialEq)]
pub enum RouteUpdate {
    /// Before its standing is read.
    Arrived(Route),
    /// It has been here all along.
    Recited(Route),
    /// An older login on another gateway has claimed its device.
    Contested(Route, Claimant),
    /// `event`, here and in `Left`, is for the hook unless the user is on another gateway too.
    Welcomed {
        serial: u64,
        /// Only the hooks need to tell a route that is welcomed, so only for them is it written again.
        route: Option<Box<Route>>,
        event: Option<Box<Event>>,
    },
    Left {
        user: Id,
        serial: u64,
        event: Option<Box<Event>>,
    },
    /// The shard has its first subscriber to this channel, or still has one.
    Subscribed(Id),
    Unsubscribed(Id),
    /// The recital has come this far, and has more.
    RecitedUpTo(RouteResync),
}

#[derive(Debug, PartialEq)]
pub struct Route {
    pub user: Id,
    pub serial: u64,
    pub presence: Presence,
    pub attempt: Attempt,
    pub is_welcomed: bool,
}

/// A walk over all connections, by which their routes are written again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RouteResync {
    pub number: u64,
    pub from: Key,
}

#[derive(Clone)]
pub enum ClusterEvent {
    /// What a commit of another gateway has done, in this epoch.
    Heard(Epoch, Outcome),
    /// Some of that can no longer be learned.
    Missed,
    Claim(Claim),
    Recite(RouteResync),
}

/// A login on another gateway has the device of this user's login `serial`.
#[derive(Clone)]
pub struct Claim {
    pub user: Id,
    pub serial: u64,
    pub by: Claimant,
    pub attempt: Attempt,
    /// Only where Redis has not seen which came first, so that the clocks have to say.
    pub since_unix_ms: Option<u64>,
}

/// A login, as the whole fleet names it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Claimant {
    pub term: u64,
    pub serial: u64,
}

impl Shard {
    pub fn handle_cluster_event(&mut self, cluster_event: ClusterEvent) {
        match cluster_event {
            ClusterEvent::Heard(epoch, _) if epoch != self.epoch => {}
            ClusterEvent::Heard(_, Outcome::Notification(Notification::Revoked { holder, through_s })) => {
                self.handle_revoked(&holder, through_s, Heard::FromAnotherGateway)
            }
            ClusterEvent::Heard(_, outcome) => self.handle_outcome(outcome),
            ClusterEvent::Missed => {
                self.end_all_sessions(&ledger::unavailable("the gateway has been cut off for too long"))
            }
            ClusterEvent::Claim(claim) => self.handle_claim(&claim),
            ClusterEvent::Recite(resync) => self.recite(resync),
        }
    }

    pub(super) fn note_move(&mut self, make: impl FnOnce(&Self) -> RouteUpdate) {
        if self.config.may_have_peers {
            self.effects.moves.push(make(self));
        }
    }

    pub(super) fn route(&self, key: Key) -> Route {
        let connection = &self.connections[key as usize];
        let Session { attempt, joining, .. } = connection.session().expect("the connection is logged in");
        let (user, presence) = (self.user_of(key).clone(), self.presence_of(key));
        Route { user, serial: connection.serial, presence, attempt: *attempt, is_welcomed: joining.is_none() }
    }

    pub(super) fn welcomed(&self, key: Key, event: Option<Box<Event>>) -> RouteUpdate {
        let route = (self.config.hooks.tells_online || self.config.hooks.tells_offline).then(|| self.route(key).into());
        RouteUpdate::Welcomed { serial: self.connections[key as usize].serial, route, event }
    }

    fn handle_claim(&mut self, claim: &Claim) {
        let is_claimed = |&(key, _): &(Key, _)| self.connections[key as usize].serial == claim.serial;
        let Some((key, session)) = self.sessions_by_id(&claim.user).find(is_claimed) else {
            return;
        };
        let is_newer = claim.since_unix_ms.is_some_and(|since_ms| session.since_unix_ms > since_ms);
        // A client has given up its earlier attempts, whenever they arrive.
        if session.attempt.is_later_than(claim.attempt) || is_newer && !claim.attempt.is_later_than(session.attempt) {
            self.effects.moves.push(RouteUpdate::Contested(self.route(key), claim.by));
        } else {
            self.goodbye(key, replaced());
        }
    }

    fn recite(&mut self, resync: RouteResync) {
        let end = self.keys_used.min(resync.from + RECITED_AT_ONCE);
        let mut channels = Vec::new();
        for key in resync.from..end {
            if let Some(session) = self.connections.get(key as usize).and_then(|connection| connection.session()) {
                let subscriptions = session.listener.iter().flat_map(|listener| &listener.subscriptions);
                channels.extend(subscriptions.map(|subscription| subscription.channel.clone()));
                self.effects.moves.push(RouteUpdate::Recited(self.route(key)));
            }
        }
        channels.sort_unstable();
        channels.dedup();
        self.effects.moves.extend(channels.into_iter().map(RouteUpdate::Subscribed));
        if end < self.keys_used {
            self.effects.moves.push(RouteUpdate::RecitedUpTo(RouteResync { from: end, ..resync }));
        }
    }
}
