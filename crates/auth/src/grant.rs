//! What a valid token allows.

use ringgate_protocol::Id;

use crate::secrets::Signer;

#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub user: Id,
    /// When the token expires. It is on the monotonic clock, so that a step of the wall clock drops nobody. `u64::MAX`
    /// is never.
    pub expires_ms: u64,
    pub may_send: bool,
    /// Whether the limits on users are lifted, as for a bot.
    pub is_unlimited: bool,
    pub channels: ChannelClaims,
    pub issue: Issue,
    pub signer: Signer,
}

/// The channels that a token opens, as patterns of channel ids in which a final `*` matches any rest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChannelClaims {
    pub(super) subscribe: Box<[Box<str>]>,
    pub(super) publish: Box<[Box<str>]>,
}

/// What decides whether a revocation covers a token.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Issue {
    /// The token's `iat`. Without one it is 0, which every revocation covers.
    pub at_s: u64,
    pub names_device: bool,
}

impl ChannelClaims {
    /// Takes the patterns for subscribing and those for publishing, in that order.
    pub fn from_lists(lists: [Vec<String>; 2]) -> Self {
        let [subscribe, publish] = lists.map(|list| list.into_iter().map(Into::into).collect());
        Self { subscribe, publish }
    }

    pub fn to_lists(&self) -> [Vec<String>; 2] {
        [&self.subscribe, &self.publish].map(|list| list.iter().map(ToString::to_string).collect())
    }

    pub fn may_subscribe(&self, channel: &Id) -> bool {
        covers(&self.subscribe, channel.as_str())
    }

    pub fn may_publish(&self, channel: &Id) -> bool {
        covers(&self.publish, channel.as_str())
    }
}

fn covers(patterns: &[Box<str>], channel: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| pattern.strip_suffix('*').map_or(**pattern == *channel, |start| channel.starts_with(start)))
}
