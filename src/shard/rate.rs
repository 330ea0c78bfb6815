//! A user's rate limit: a token bucket, kept as the time at which it will be full again.

use ringgate_protocol::Now;
use ringgate_protocol::wire::{Code, Problem};

use super::Rules;

/// A frame counts once more for each of these in its body.
const BYTES_PER_TOKEN: usize = 4096;
const NS_PER_MS: u64 = 1_000_000;

#[derive(Clone, Copy, Default)]
pub struct Bucket {
    full_at_ns: u64,
}

impl Bucket {
    /// Pays for one frame. A refusal costs nothing, and says when the frame would pass.
    pub fn charge(&mut self, now: Now, rules: &Rules, body_bytes: usize) -> Result<(), Problem> {
        let Some(token_ns) = (1000 * NS_PER_MS).checked_div(rules.rate.into()) else {
            return Ok(());
        };
        let (now_ns, burst) = (now.ms * NS_PER_MS, u64::from(rules.burst));
        let tokens = (1 + (body_bytes / BYTES_PER_TOKEN) as u64).min(burst);
        let full_at_ns = self.full_at_ns.max(now_ns) + tokens * token_ns;
        let excess_ns = (full_at_ns - now_ns).saturating_sub(burst * token_ns);
        if excess_ns > 0 {
            let reason = format!("this user is over the limit of {} a second, {burst} in a burst", rules.rate);
            let wait_ms = excess_ns.div_ceil(NS_PER_MS).try_into().unwrap_or(u32::MAX);
            return Err(Problem::new(Code::RateLimited, reason).retry_after(wait_ms));
        }
        self.full_at_ns = full_at_ns;
        Ok(())
    }

    pub fn is_full(self, now: Now) -> bool {
        self.full_at_ns <= now.ms * NS_PER_MS
    }
}
