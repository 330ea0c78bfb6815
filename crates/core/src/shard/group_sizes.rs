//! What a shard remembers of groups' sizes, so that it can charge a send to a group against its sender's rate.
//!
//! Only the store knows a group's size. A send is charged for the size that this shard last heard of, and what that
//! fell short by is charged when the store has answered. Only a known member is charged for the size, or a refusal would
//! tell an outsider that the group exists, and how large it is.

use quick_cache::unsync::Cache;
use ringgate_protocol::Id;

use super::state::SessionMut;

/// How many groups' sizes a shard remembers, and how many of their members.
const KNOWN_GROUPS: usize = 20_000;
const KNOWN_MEMBERS: usize = 50_000;

pub struct GroupSizes {
    sizes: Cache<Id, u32>,
    /// Each key is a group and a user who was in it.
    members: Cache<(Id, Id), ()>,
}

/// The size of the group that a send is addressed to. Both fields are 0 for any other address.
#[derive(Clone, Copy, Default)]
pub struct KnownSize {
    /// The size that this shard last heard of.
    pub expected: u32,
    /// The size that the sender is charged for.
    pub charged: u32,
}

impl Default for GroupSizes {
    fn default() -> Self {
        Self { sizes: Cache::new(KNOWN_GROUPS), members: Cache::new(KNOWN_MEMBERS) }
    }
}

impl GroupSizes {
    #[inline]
    pub fn known_size(&self, sender: &SessionMut, address: &str) -> KnownSize {
        let Some(group) = address.strip_prefix("group:").and_then(|group| group.parse::<Id>().ok()) else {
            return KnownSize::default();
        };
        let expected = self.sizes.get(&group).copied().unwrap_or(0);
        let is_member = self.members.get(&(group, sender.user().id.clone())).is_some();
        KnownSize { expected, charged: if is_member { expected } else { 0 } }
    }

    /// Remembers that the store found `user` among the group's members.
    pub fn record(&mut self, user: Id, group: Id, members: u32) {
        self.sizes.insert(group.clone(), members);
        self.members.insert((group, user), ());
    }
}
