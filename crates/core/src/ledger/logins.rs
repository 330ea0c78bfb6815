//! The order of a device's logins in a fleet.
//!
//! A device has one connection, but its logins may reach different gateways. So the store gives each login a number that is
//! higher than all before it, and tells every gateway. A gateway ends its session of that device if the session's number is
//! lower. All gateways go by the one order, so the login with the highest number stays, and no other does.

use ringgate_protocol::wire::Problem;

use super::outcomes::unavailable;

/// Which of a client's logins this is. A `run` of 0 means that the client did not say.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attempt {
    pub run: u32,
    pub number: u32,
}

/// A login's place in its device's order. It is at least the time by the store clock, so numbers go on rising after
/// the device's record has expired.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoginNumber(pub u64);

/// What the store keeps of a device's latest login.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LastLogin {
    pub number: LoginNumber,
    pub attempt: Attempt,
}

impl Attempt {
    /// Refuses this attempt if its client has made `other` since. After a stall, an attempt that the client gave up on can
    /// arrive behind its successor, and replacing the successor would tell the client to stop for good.
    pub fn check_not_given_up(self, other: Self) -> Result<(), Problem> {
        if self.run != 0 && self.run == other.run && self.number < other.number {
            return Err(unavailable("a later login of this client has come first"));
        }
        Ok(())
    }
}

impl LastLogin {
    /// For how long after its number a record is kept. That is far longer than a login can be on its way, and than the
    /// store clocks of two gateways can differ.
    pub const KEPT_MS: u64 = 24 * 60 * 60 * 1000;
}
