//! What a run is to do: who the clients are, whom they write to, and when.

use std::ops::Range;
use std::time::Duration;

use ringgate::auth::{Claims, Tokens};
use ringgate_protocol::Id;

use crate::host::Layout;
use crate::transport::Route;

pub const CONTACTS: usize = 10;
/// The user who sends all posts of a broadcast, so that their order is known.
pub const PUBLISHER: u32 = 0;
/// With nothing but failed connections by then, the address is wrong.
pub const FIRST_CONTACT_PATIENCE: Duration = Duration::from_secs(3);

/// Added to a token's life beyond the run's own, for logging in and for the last messages.
const TOKEN_MARGIN: Duration = Duration::from_hours(24);

pub struct Plan {
    pub scenario: Scenario,
    /// Part of every user's, group's and channel's id, so that a run never meets an earlier one's messages.
    pub name: u32,
    pub route: Route,
    pub tokens: Tokens,
    pub layout: Layout,
    pub connections: u32,
    /// `None` in a run of direct messages.
    pub groups: Option<Groups>,
    pub connect_rate: Option<u64>,
    pub rate: u64,
    pub size: usize,
    pub duration: Duration,
    pub timeout: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scenario {
    Hold,
    Chat,
    Broadcast,
}

/// Users in the order of their numbers, `size` to a group. Any remainder makes a last, smaller one.
#[derive(Clone, Copy)]
pub struct Groups {
    pub size: u32,
    pub users: u32,
}

impl Plan {
    pub fn user(&self, number: u32) -> Id {
        format!("load-{:08x}-{number}", self.name).parse().expect("the id is short and plain")
    }

    pub fn group(&self, number: u32) -> Id {
        format!("load-{:08x}-group-{number}", self.name).parse().expect("the id is short and plain")
    }

    pub fn channel(&self) -> Id {
        format!("load-{:08x}-channel", self.name).parse().expect("the id is short and plain")
    }

    pub fn is_broadcast(&self) -> bool {
        self.scenario == Scenario::Broadcast
    }

    pub fn token(&self, number: u32, unix_ms: u64) -> String {
        let (user, channel) = (self.user(number), self.is_broadcast().then(|| self.channel().to_string()));
        let (subscribe, publish) = (channel.as_slice(), if number == PUBLISHER { channel.as_slice() } else { &[] });
        self.tokens.sign(&Claims { subscribe, publish, ..Claims::new(&user, unix_ms, self.duration + TOKEN_MARGIN) })
    }

    pub fn messages(&self) -> u64 {
        (u128::from(self.rate) * self.duration.as_millis() / 1000) as u64
    }
}

impl Scenario {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hold => "hold",
            Self::Chat => "chat",
            Self::Broadcast => "broadcast",
        }
    }

    pub fn default_rate(self) -> u64 {
        match self {
            Self::Hold => 0,
            Self::Chat => 1000,
            Self::Broadcast => 1,
        }
    }
}

impl Groups {
    pub fn count(self) -> u32 {
        self.users.div_ceil(self.size)
    }

    pub fn of(self, user: u32) -> u32 {
        user / self.size
    }

    pub fn members(self, group: u32) -> Range<u32> {
        group * self.size..((group + 1) * self.size).min(self.users)
    }
}

/// A user's contact in place `place`. Each place is one fixed step round all the users, so a recipient has one sender
/// in each place too.
pub fn contact(user: u32, place: u8, users: u32) -> u32 {
    let step = 1 + u64::from(place) * 2_654_435_761 % u64::from(users - 1).max(1);
    ((u64::from(user) + step) % u64::from(users)) as u32
}

/// When the `index`th of a series at `rate` a second is due, from the series' start.
pub fn due_ns(index: u64, rate: u64) -> u64 {
    (u128::from(index) * 1_000_000_000 / u128::from(rate)) as u64
}
