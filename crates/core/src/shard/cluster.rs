//! What a shard and the rest of the cluster tell each other: who comes and goes, and what other gateways have done.
//!
//! A login is named by its connection's serial. Only a login that is alive and welcomed ever replaces another, so a
//! route that has been left behind ends nobody's session.

use std::net::IpAddr;

use ringgate_protocol::Id;

use super::Key;
use crate::ledger::jobs::Event;
use crate::ledger::{Epoch, Outcome};

/// A change to which users and channels are on this gateway.
#[derive(Debug, PartialEq)]
pub enum RouteUpdate {
    /// A session has reached its home, and its login state has yet to be read.
    Arrived(Route),
    /// A resync repeats the route of a session that has been here all along.
    Resynced(Route),
    /// An older login on another gateway has tried to take this session's device over.
    Contested(Route, LoginId),
    /// `event`, here and in `Left`, goes to `hooks.events` unless the user is on another gateway too.
    Welcomed {
        serial: u64,
        /// Only the presence hooks need to know that a route is welcomed, so only for them is it written again.
        route: Option<Box<Route>>,
        event: Option<Box<Event>>,
    },
    Left {
        user: Id,
        serial: u64,
        event: Option<Box<Event>>,
    },
    /// The shard has its first subscriber to this channel or, in a resync, still has one.
    Subscribed(Id),
    Unsubscribed(Id),
    /// The resync has come this far, and waits to be asked for more.
    ResyncedUpTo(RouteResync),
}

/// What other gateways learn of a session.
#[derive(Debug, PartialEq)]
pub struct Route {
    pub user: Id,
    pub serial: u64,
    pub presence: Presence,
    pub attempt: Attempt,
    pub is_welcomed: bool,
}

/// A device that is online.
#[derive(Debug, PartialEq)]
pub struct Presence {
    pub device: Id,
    pub address: IpAddr,
    pub since_unix_ms: u64,
}

/// Which of a client's logins a session came from. A `run` of 0 means that the client did not say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    pub run: u32,
    pub number: u32,
}

/// A walk over all connections, by which their routes are written again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RouteResync {
    pub number: u64,
    pub from: Key,
}

/// What the cluster tells a shard.
#[derive(Clone)]
pub enum ClusterEvent {
    /// Another gateway has committed this, in this epoch.
    Committed(Epoch, Outcome),
    /// Some commits of other gateways can no longer be learned.
    Missed,
    Takeover(Takeover),
    /// The shard is to repeat its next few routes.
    Resync(RouteResync),
}

/// Says that a login on another gateway has the device of this user's login `serial`.
#[derive(Clone)]
pub struct Takeover {
    pub user: Id,
    pub serial: u64,
    pub by: LoginId,
    pub attempt: Attempt,
    /// When the other login began. It is set only where Redis has not seen which came first, so the clocks must decide.
    pub since_unix_ms: Option<u64>,
}

/// Names a login in the whole cluster, by its gateway's incarnation and its connection's serial.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoginId {
    pub incarnation: u64,
    pub serial: u64,
}

impl Attempt {
    pub(super) fn is_later_than(self, other: Self) -> bool {
        self.run != 0 && self.run == other.run && self.number > other.number
    }
}
