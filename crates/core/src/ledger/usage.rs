//! The daily limits on what one user stores.
//!
//! Each is a token bucket that holds a day's allowance and refills evenly. It is kept with the user's inbox head, which
//! a send writes anyway. So it holds across restarts and gateways, and costs a connection nothing.

use bytesize::ByteSize;
use ringgate_protocol::wire::{Code, Problem};

const DAY_US: u64 = 86_400_000_000;
/// What a message counts for beside its body, and what each of its inbox entries does.
const RECORD_BYTES: u64 = 100;

/// The settings `limits.stored_per_day` and `limits.new_conversations_per_day`. 0 is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DailyLimits {
    pub stored_bytes: u64,
    pub new_conversations: u32,
}

/// When each of a user's allowances will be whole again, in microseconds of the store clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub stored_until_us: u64,
    pub conversations_until_us: u64,
}

/// What one message takes from its sender's allowances.
pub(super) struct Demand {
    pub body_bytes: usize,
    pub entries: usize,
    pub begins_conversation: bool,
}

impl DailyLimits {
    pub fn is_none(self) -> bool {
        self == Self::default()
    }
}

impl Usage {
    /// Returns the usage with one more message, or the refusal of that message.
    pub(super) fn with(self, demand: &Demand, limits: DailyLimits, store_ms: u64) -> Result<Self, Problem> {
        let now_us = store_ms.saturating_mul(1000);
        let bytes = demand.body_bytes as u64 + RECORD_BYTES * (1 + demand.entries as u64);
        let (count, most) = (u64::from(demand.begins_conversation), limits.new_conversations);
        let conversations_until_us =
            take(self.conversations_until_us, count, most.into(), now_us).map_err(|wait_us| {
                refusal(format!("this user is over the limit of {most} new conversations a day"), wait_us)
            })?;
        let stored_until_us = take(self.stored_until_us, bytes, limits.stored_bytes, now_us).map_err(|wait_us| {
            refusal(format!("this user is over the limit of {} stored a day", ByteSize(limits.stored_bytes)), wait_us)
        })?;
        Ok(Self { stored_until_us, conversations_until_us })
    }
}

/// Takes `amount` from a bucket that is full at `until_us`. Returns when it is full after that, or how long to wait.
fn take(until_us: u64, amount: u64, per_day: u64, now_us: u64) -> Result<u64, u64> {
    if per_day == 0 || amount == 0 {
        return Ok(until_us);
    }
    // What is larger than the whole allowance takes all of it, or it could never pass.
    let cost_us = (u128::from(amount.min(per_day)) * u128::from(DAY_US) / u128::from(per_day)) as u64;
    let owed_us = until_us.saturating_sub(now_us).min(DAY_US) + cost_us.max(1);
    if owed_us > DAY_US { Err(owed_us - DAY_US) } else { Ok(now_us.saturating_add(owed_us)) }
}

fn refusal(reason: String, wait_us: u64) -> Problem {
    Problem::new(Code::RateLimited, reason).retry_after(wait_us.div_ceil(1000) as u32)
}
