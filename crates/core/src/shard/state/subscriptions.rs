//! A session's side of channels: what its token allows, and where it stands in each subscription.

use ringgate_auth::ChannelClaims;
use ringgate_protocol::wire::{Code, Problem};
use ringgate_protocol::{Id, Position};

use super::cursor::PageState;

#[derive(Default)]
pub struct ChannelState {
    pub claims: ChannelClaims,
    pub subscriptions: Vec<Subscription>,
    pub catch_up: CatchUpState,
    pub page: PageState,
}

pub struct Subscription {
    pub channel: Id,
    /// The session's index among the channel's subscribers.
    pub slot: usize,
    /// The last position that the session was sent. `None` until `Subscribed`.
    pub sent: Option<Position>,
}

/// Whether there are posts that a session has yet to be offered.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum CatchUpState {
    #[default]
    None,
    /// There are, and they wait for the session's send in flight to end.
    UntilFlushed,
    /// There may be, and the session is in the shard's queue for catching up.
    Queued,
}

impl ChannelState {
    /// `None` for a token that names no channels, so that such a session pays only for a pointer.
    pub fn with(claims: ChannelClaims) -> Option<Box<Self>> {
        (claims != ChannelClaims::default()).then(|| Box::new(Self { claims, ..Self::default() }))
    }

    pub fn find(&mut self, channel: &Id) -> Option<&mut Subscription> {
        self.subscriptions.iter_mut().find(|subscription| subscription.channel == *channel)
    }
}

pub fn may_not_subscribe() -> Problem {
    Problem::new(Code::Forbidden, "the token's subscribe claim does not cover this channel")
}
