//! Decides whether a user who has come to this gateway or left it has come online or gone offline in the fleet.
//!
//! When a device moves, its old session can end before the route of the new one is marked as welcomed. So while a user has
//! a login under way, the decision that they are offline is put off.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ringgate_core::ledger::jobs::Event;
use ringgate_protocol::Id;

use super::routes::{ADDRESSES_AT_ONCE, FoundRoute};

const PAUSE: Duration = Duration::from_millis(500);
/// A login that takes longer than this many pauses has failed. Past either bound, the user is reported as offline.
const MOST_LOOKS: u32 = 20;
const MOST_UNDECIDED: usize = 100_000;

/// A user's leaving of a shard, and the event that reports it.
pub struct Departure {
    pub shard: u32,
    pub user: Id,
    pub event: Box<Event>,
    pub looks: u32,
}

#[derive(Default)]
pub struct UndecidedDepartures(VecDeque<(Instant, Departure)>);

pub fn is_online_elsewhere(routes: &[FoundRoute]) -> bool {
    routes.iter().any(|route| !route.is_own && route.is_welcomed())
}

impl UndecidedDepartures {
    /// Returns the departure if its user is offline. At the first look, this gateway's own routes are from before it.
    pub fn decide(&mut self, departure: Departure, routes: &[FoundRoute], may_wait: bool) -> Option<Departure> {
        let mut routes = routes.iter().filter(|route| departure.looks > 0 || !route.is_own).peekable();
        let must_wait = may_wait && routes.peek().is_some();
        if routes.any(FoundRoute::is_welcomed) {
            return None;
        }
        if must_wait && departure.looks < MOST_LOOKS && self.0.len() < MOST_UNDECIDED {
            self.0.push_back((Instant::now() + PAUSE, Departure { looks: departure.looks + 1, ..departure }));
            return None;
        }
        Some(departure)
    }

    /// Takes some of those whose routes are to be looked up again by this time.
    pub fn take_due(&mut self, by: Option<Instant>) -> Vec<Departure> {
        let due = std::iter::from_fn(|| self.0.pop_front_if(|(at, _)| by.is_none_or(|by| *at <= by)));
        due.map(|(_, departure)| departure).take(ADDRESSES_AT_ONCE).collect()
    }
}
