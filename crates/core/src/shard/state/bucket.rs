//! A user's rate limit: a token bucket, kept as the time at which it will be full again.

use ringgate_protocol::Now;
use ringgate_protocol::wire::{Code, Problem};

use crate::shard::config::ShardConfig;

/// A frame counts once more for each of these in its body, and in its group.
const BYTES_PER_TOKEN: usize = 4096;
const MEMBERS_PER_TOKEN: u32 = 10;
const NS_PER_MS: u64 = 1_000_000;

#[derive(Clone, Copy, Default)]
pub struct Bucket {
    full_at_ns: u64,
}

impl Bucket {
    /// A bucket with a debt from another process. The debt is cut to a whole burst, which may be smaller here.
    pub fn owing(now: Now, config: &ShardConfig, debt_ns: u64) -> Self {
        let mut bucket = Self { full_at_ns: (now.ms * NS_PER_MS).saturating_add(debt_ns) };
        bucket.take_up_to(now, config, 0);
        bucket
    }

    /// How long the bucket takes to be full again.
    pub fn debt_ns(self, now: Now) -> u64 {
        self.full_at_ns.saturating_sub(now.ms * NS_PER_MS)
    }

    pub fn is_full(self, now: Now) -> bool {
        self.full_at_ns <= now.ms * NS_PER_MS
    }

    /// Pays for a frame, or refuses it. A refusal costs nothing, and says when the frame would pass.
    #[inline]
    pub fn charge(&mut self, now: Now, config: &ShardConfig, body_bytes: usize, members: u32) -> Result<(), Problem> {
        let tokens = (1 + body_bytes / BYTES_PER_TOKEN) as u64 + u64::from(members / MEMBERS_PER_TOKEN);
        let (full_at_ns, excess_ns) = self.after_paying(now, config, tokens);
        if excess_ns > 0 {
            return Err(over_the_limit(config, excess_ns));
        }
        self.full_at_ns = full_at_ns;
        Ok(())
    }

    /// Pays for the members of a group beyond those that a frame has been charged for.
    pub fn charge_shortfall(&mut self, now: Now, config: &ShardConfig, members: u32, paid_members: u32) {
        let tokens = (members / MEMBERS_PER_TOKEN).saturating_sub(paid_members / MEMBERS_PER_TOKEN);
        self.take_up_to(now, config, tokens.into());
    }

    /// Takes `tokens`, or as many of them as the bucket has.
    fn take_up_to(&mut self, now: Now, config: &ShardConfig, tokens: u64) {
        let (full_at_ns, excess_ns) = self.after_paying(now, config, tokens);
        self.full_at_ns = full_at_ns - excess_ns;
    }

    /// When the bucket would be full again after paying, and by how much it would then be overdrawn.
    fn after_paying(self, now: Now, config: &ShardConfig, tokens: u64) -> (u64, u64) {
        let token_ns = (1000 * NS_PER_MS).checked_div(config.rate.into()).unwrap_or(0);
        let (now_ns, burst) = (now.ms * NS_PER_MS, u64::from(config.burst));
        let full_at_ns = self.full_at_ns.max(now_ns) + tokens.min(burst) * token_ns;
        (full_at_ns, (full_at_ns - now_ns).saturating_sub(burst * token_ns))
    }
}

#[cold]
fn over_the_limit(config: &ShardConfig, excess_ns: u64) -> Problem {
    let reason = format!("this user is over the limit of {} a second, {} in a burst", config.rate, config.burst);
    Problem::new(Code::RateLimited, reason).retry_after(excess_ns.div_ceil(NS_PER_MS).try_into().unwrap_or(u32::MAX))
}
