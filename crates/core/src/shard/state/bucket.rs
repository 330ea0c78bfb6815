//! A user's rate limit: a token bucket, kept as the time at which it will be full again.
//!
//! Some work is known only when it has been done, and some costs more than a bucket holds. So a bucket can be
//! overdrawn, and then refuses everything until it has refilled to zero.

use ringgate_protocol::Now;
use ringgate_protocol::wire::{Code, Problem};

const NS_PER_MS: u64 = 1_000_000;
/// However much one piece of work costs, its user has to wait no longer than this for it.
const MOST_OVERDRAFT_NS: u64 = 60_000 * NS_PER_MS;
/// The bucket for reading holds at least this many tokens, so that a low `limits.burst` still allows a whole page,
/// or the logins of several devices.
const LEAST_READING_BURST: u32 = 256;

/// How fast a bucket refills, and how many tokens it holds. Neither is 0.
#[derive(Clone, Copy)]
pub struct Rate {
    pub per_second: u32,
    pub burst: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Bucket {
    full_at_ns: u64,
}

impl Rate {
    pub fn for_reading(self) -> Self {
        Self { burst: self.burst.max(LEAST_READING_BURST), ..self }
    }

    fn ns(self, tokens: u64) -> u64 {
        tokens.saturating_mul(1000 * NS_PER_MS / u64::from(self.per_second))
    }

    fn burst_ns(self) -> u64 {
        self.ns(self.burst.into())
    }
}

impl Bucket {
    /// A bucket with a debt from another process. The debt is cut to what is possible at this `rate`.
    pub fn owing(now: Now, rate: Rate, debt_ns: u64) -> Self {
        Self { full_at_ns: now.ms * NS_PER_MS + debt_ns.min(rate.burst_ns() + MOST_OVERDRAFT_NS) }
    }

    /// How long the bucket takes to be full again.
    pub fn debt_ns(self, now: Now) -> u64 {
        self.full_at_ns.saturating_sub(now.ms * NS_PER_MS)
    }

    pub fn is_full(self, now: Now) -> bool {
        self.debt_ns(now) == 0
    }

    pub fn is_half_full(self, now: Now, rate: Rate) -> bool {
        self.debt_ns(now) <= rate.burst_ns() / 2
    }

    /// Refuses unless the bucket has `tokens`, or is full. The refusal says when that will be so.
    #[inline]
    pub fn check(self, now: Now, rate: Rate, tokens: u64) -> Result<(), Problem> {
        match (self.debt_ns(now) + rate.ns(tokens.min(rate.burst.into()))).saturating_sub(rate.burst_ns()) {
            0 => Ok(()),
            excess_ns => Err(over_the_limit(rate, excess_ns)),
        }
    }

    /// Takes `tokens`, or as many of them as the bucket has.
    pub fn take_at_most(&mut self, now: Now, rate: Rate, tokens: u64) {
        let debt_ns = self.debt_ns(now);
        *self = Self::owing(now, rate, debt_ns.saturating_add(rate.ns(tokens)).min(rate.burst_ns()).max(debt_ns));
    }

    /// Takes `tokens`, whether or not the bucket has them.
    #[inline]
    pub fn take(&mut self, now: Now, rate: Rate, tokens: u64) {
        *self = Self::owing(now, rate, self.debt_ns(now).saturating_add(rate.ns(tokens)));
    }
}

#[cold]
fn over_the_limit(Rate { per_second, burst }: Rate, excess_ns: u64) -> Problem {
    let reason = format!("this user is over the limit of {per_second} a second, {burst} in a burst");
    Problem::new(Code::RateLimited, reason).retry_after(excess_ns.div_ceil(NS_PER_MS).try_into().unwrap_or(u32::MAX))
}
