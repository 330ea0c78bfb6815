//! When a batch was committed, by two clocks.
//!
//! The wall clock gives the times that people see, and it can be wrong by any amount. So what expires goes by the *store
//! clock*, which begins at the wall clock's time when a store is made, and from then on advances only by the monotonic
//! time that gateways run on the store. It never goes back or leaps, so records expire in the order in which they were
//! stored, and never early.

use xxhash_rust::xxh3::xxh3_64;

use crate::snowflake;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stamp {
    pub unix_ms: u64,
    pub store_ms: u64,
}

/// Tells an inbox entry from any other that gets the same seq after a restore. It is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(pub u32);

impl Stamp {
    /// Rebuilds a stamp from what stores keep, which is the lag in place of the store clock's time. The lag is 0 in the
    /// records of format 1, which had one clock.
    pub fn with_lag(unix_ms: u64, lag_ms: i64) -> Self {
        Self { unix_ms, store_ms: unix_ms.wrapping_sub(lag_ms as u64) }
    }

    /// How far the store clock is behind the wall clock.
    pub fn lag_ms(self) -> i64 {
        self.unix_ms.wrapping_sub(self.store_ms) as i64
    }

    /// The mark of the inbox entries that have this stamp. Clients keep marks, so this function never changes.
    pub fn mark(self) -> Mark {
        let both = u128::from(self.unix_ms) << 64 | u128::from(self.store_ms);
        Mark((xxh3_64(&both.to_be_bytes()) as u32).max(1))
    }
}

impl Mark {
    /// On the wire, 0 stands for none.
    pub fn from_wire(mark: u32) -> Option<Self> {
        (mark != 0).then_some(Self(mark))
    }
}

/// Where the clock of a store starts that has none yet: a new one, or one of format 1. For the latter it is no later than
/// the last message id, so that a wall clock which is ahead at that moment ages nothing.
pub fn first_store_ms(unix_ms: u64, id_ceiling_ms: u64) -> u64 {
    let last_id_ms = if id_ceiling_ms == 0 { u64::MAX } else { snowflake::ceiling_unix_ms(id_ceiling_ms) };
    unix_ms.min(last_id_ms).max(1)
}
