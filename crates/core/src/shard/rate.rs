//! A user's rate limit: a token bucket, kept as the time at which it will be full again.
//!
//! Only the store knows a group's size. A frame is charged for the size that this shard last heard of, and what that
//! fell short by is charged when the store has answered. Only a known member is charged for the size, or a refusal would
//! tell an outsider that the group exists, and how large it is.

use quick_cache::unsync::Cache;
use ringgate_protocol::wire::{Code, Problem};
use ringgate_protocol::{Id, Now};

use super::{Key, Shard, ShardConfig};

/// A frame counts once more for each of these in its body, and in its group.
const BYTES_PER_TOKEN: usize = 4096;
const MEMBERS_PER_TOKEN: u32 = 10;
const NS_PER_MS: u64 = 1_000_000;
/// How many groups' sizes a shard remembers, and how many of their members.
const KNOWN_GROUPS: usize = 20_000;
const KNOWN_MEMBERS: usize = 50_000;

/// What the store has told a shard of groups.
pub struct GroupSizes {
    sizes: Cache<Id, u32>,
    /// Each is a group and a user who was in it.
    members: Cache<(Id, Id), ()>,
}

/// The size of the group that a frame is addressed to. Both are 0 for any other address.
#[derive(Clone, Copy, Default)]
pub struct KnownSize {
    /// As this shard last heard it.
    pub expected: u32,
    /// What the sender is charged for.
    pub charged: u32,
}

impl Default for GroupSizes {
    fn default() -> Self {
        Self { sizes: Cache::new(KNOWN_GROUPS), members: Cache::new(KNOWN_MEMBERS) }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Bucket {
    full_at_ns: u64,
}

impl Shard {
    /// Counts a frame against its user's rate.
    #[inline]
    pub(super) fn charge(&mut self, key: Key, body_bytes: usize, members: u32) -> Result<(), Problem> {
        let (user, tokens) = (self.session(key).user, 1 + body_bytes / BYTES_PER_TOKEN);
        self.users[user].bucket.charge(self.now, &self.config, tokens as u64 + u64::from(members / MEMBERS_PER_TOKEN))
    }

    #[inline]
    pub(super) fn known_size(&self, key: Key, address: &str) -> KnownSize {
        let Some(group) = address.strip_prefix("group:").and_then(|group| group.parse::<Id>().ok()) else {
            return KnownSize::default();
        };
        let expected = self.group_sizes.sizes.get(&group).copied().unwrap_or(0);
        let is_member = self.group_sizes.members.get(&(group, self.user_of(key).clone())).is_some();
        KnownSize { expected, charged: if is_member { expected } else { 0 } }
    }

    /// The store has found `user` among the group's members.
    pub(super) fn handle_group_size(&mut self, user: &Id, group: Id, members: u32, paid_members: u32) {
        self.group_sizes.sizes.insert(group.clone(), members);
        self.group_sizes.members.insert((group, user.clone()), ());
        let tokens = (members / MEMBERS_PER_TOKEN).saturating_sub(paid_members / MEMBERS_PER_TOKEN);
        if let Some(user) = self.users.find(user) {
            self.users[user].bucket.owe(self.now, &self.config, tokens.into());
        }
    }
}

impl Bucket {
    /// At most a whole burst, which may be less under these rules than where the debt was made.
    pub fn owing(now: Now, config: &ShardConfig, debt_ns: u64) -> Self {
        let mut bucket = Self { full_at_ns: (now.ms * NS_PER_MS).saturating_add(debt_ns) };
        bucket.owe(now, config, 0);
        bucket
    }

    /// How long it takes to be full again.
    pub fn debt_ns(self, now: Now) -> u64 {
        self.full_at_ns.saturating_sub(now.ms * NS_PER_MS)
    }

    pub fn is_full(self, now: Now) -> bool {
        self.full_at_ns <= now.ms * NS_PER_MS
    }

    /// A refusal costs nothing, and says when the frame would pass.
    #[inline]
    fn charge(&mut self, now: Now, config: &ShardConfig, tokens: u64) -> Result<(), Problem> {
        let (full_at_ns, excess_ns) = self.after(now, config, tokens);
        if excess_ns > 0 {
            return Err(over_the_limit(config, excess_ns));
        }
        self.full_at_ns = full_at_ns;
        Ok(())
    }

    /// Takes what is there, and no more.
    fn owe(&mut self, now: Now, config: &ShardConfig, tokens: u64) {
        let (full_at_ns, excess_ns) = self.after(now, config, tokens);
        self.full_at_ns = full_at_ns - excess_ns;
    }

    /// When it would be full again after paying, and by how much it would then be overdrawn.
    fn after(self, now: Now, config: &ShardConfig, tokens: u64) -> (u64, u64) {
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
