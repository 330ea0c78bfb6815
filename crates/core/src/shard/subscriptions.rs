//! A session's subscriptions, from `Subscribe` to their end.
//!
//! A subscription joins its channel before the head is read. So a post is either below that head or is announced.

use ringgate_auth::ChannelClaims;
use ringgate_protocol::wire::{self, Code, Problem, server_frame::Kind};
use ringgate_protocol::{Address, Id, Position};

use super::channels::Subscriber;
use super::cursor::PageState;
use super::{Key, RouteUpdate, Shard};
use crate::ledger::{PostCursor, Query};

const MAX_SUBSCRIPTIONS: usize = 256;

/// What a session has of channels. One whose token names none has not even this.
#[derive(Default)]
pub struct Listener {
    pub claims: ChannelClaims,
    pub subscriptions: Vec<Subscription>,
    pub catch_up: CatchUpState,
    pub page: PageState,
}

pub struct Subscription {
    pub channel: Id,
    place: usize,
    /// The last position that it was sent. `None` until `Subscribed`.
    pub sent: Option<Position>,
}

/// Whether there are posts that a session has yet to be offered.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum CatchUpState {
    #[default]
    None,
    UntilFlushed,
    InLine,
}

impl Listener {
    pub fn with(claims: ChannelClaims) -> Option<Box<Self>> {
        (claims != ChannelClaims::default()).then(|| Box::new(Self { claims, ..Self::default() }))
    }

    pub fn find(&mut self, channel: &Id) -> Option<&mut Subscription> {
        self.subscriptions.iter_mut().find(|subscription| subscription.channel == *channel)
    }
}

pub fn channel_named(address: &str) -> Result<Id, Problem> {
    match address.parse() {
        Ok(Address::Channel(channel)) => Ok(channel),
        Err(ringgate_protocol::AddressError::Id(error)) => {
            Err(Problem::new(Code::Invalid, format!("conversation: {error}")))
        }
        _ => Err(Problem::new(Code::Invalid, "conversation: write channel:ID; all else comes through the inbox")),
    }
}

impl Shard {
    /// Answers at once if this shard knows enough. Otherwise it returns what to ask the store.
    pub(super) fn subscribe(
        &mut self,
        key: Key,
        request: u32,
        channel: Id,
        after: Option<PostCursor>,
    ) -> Result<Option<Query>, Problem> {
        self.check_may_subscribe(key, &channel)?;
        self.unsubscribe(key, &channel);
        if self.listener(key).is_some_and(|listener| listener.subscriptions.len() >= MAX_SUBSCRIPTIONS) {
            return Err(super::closing::full(format!(
                "this connection has {MAX_SUBSCRIPTIONS} subscriptions, which is the most"
            )));
        }
        self.join(key, &channel, None);

        match self.channels.get(&channel).expect("it was just joined").start_after(after) {
            Some(subscribed) => self.handle_subscribed(key, request, &channel, subscribed),
            None => return Ok(Some(Query::Channel { channel, after })),
        }
        Ok(None)
    }

    /// For a session that has claims.
    pub(super) fn join(&mut self, key: Key, channel: &Id, sent: Option<Position>) {
        if self.channels.get(channel).is_none() {
            self.note_move(|_| RouteUpdate::Subscribed(channel.clone()));
        }
        let place = self.channels.join(channel, Subscriber { key, since: self.last_serial });
        let subscriptions = &mut self.listener(key).expect("it has a claim").subscriptions;
        // Most have one, and a vector would begin with room for four.
        subscriptions.reserve_exact(usize::from(subscriptions.is_empty()));
        subscriptions.push(Subscription { place, channel: channel.clone(), sent });
        self.shared_counters.subscriptions.add(1);
    }

    pub(super) fn handle_subscribed(&mut self, key: Key, request: u32, channel: &Id, subscribed: wire::Subscribed) {
        let Some(subscription) = self.listener(key).and_then(|listener| listener.find(channel)) else {
            return self.fail(key, request, may_not_subscribe());
        };
        let after = Position(subscribed.after);
        subscription.sent = Some(after);
        self.channels.advance(channel, Position(subscribed.head), None);
        if let Some(known) = self.channels.get_mut(channel) {
            known.last_start = Some(PostCursor { position: after, id: subscribed.after_id });
        }
        if subscribed.reset {
            self.note_lost_history(key, &format!("channel:{channel}"));
        }
        self.reply(key, request, Kind::Subscribed(subscribed));
        self.line_up_for_posts(key);
    }

    /// Nothing happens if there is no such subscription.
    pub(super) fn unsubscribe(&mut self, key: Key, channel: &Id) {
        self.end_subscriptions(key, None, |_, subscription| subscription.channel == *channel);
    }

    /// After a `Refresh`.
    pub(super) fn set_channel_claims(&mut self, key: Key, claims: ChannelClaims) {
        match &mut self.session(key).listener {
            Some(listener) => listener.claims = claims,
            none => *none = Listener::with(claims),
        }
        self.end_subscriptions(key, Some(may_not_subscribe()), |claims, subscription| {
            !claims.may_subscribe(&subscription.channel)
        });
    }

    pub(super) fn check_may_subscribe(&mut self, key: Key, channel: &Id) -> Result<(), Problem> {
        self.listener(key)
            .filter(|listener| listener.claims.may_subscribe(channel))
            .map(drop)
            .ok_or_else(may_not_subscribe)
    }

    /// Whether the token lets it send and signal to `to`. The store judges the rest.
    pub(super) fn may_send(&mut self, key: Key, to: &Address) -> bool {
        let session = self.session(key);
        session.may_send
            && match to {
                Address::Channel(channel) => {
                    session.listener.as_ref().is_some_and(|listener| listener.claims.may_publish(channel))
                }
                Address::User(_) | Address::Group(_) => true,
            }
    }

    /// With a `problem`, the client is told of each that it knows to have begun.
    pub(super) fn end_subscriptions(
        &mut self,
        key: Key,
        problem: Option<Problem>,
        chosen: impl Fn(&ChannelClaims, &Subscription) -> bool,
    ) {
        let Some(Listener { claims, subscriptions, .. }) = self.listener(key) else {
            return;
        };
        let ended: Vec<_> = subscriptions.extract_if(.., |subscription| chosen(claims, subscription)).collect();
        for Subscription { channel, place, sent } in ended {
            self.channels.leave(&channel, place);
            self.shared_counters.subscriptions.subtract(1);
            if self.channels.get(&channel).is_none() {
                self.note_move(|_| RouteUpdate::Unsubscribed(channel.clone()));
            }
            if problem.is_some() && sent.is_some() {
                let (conversation, problem) = (format!("channel:{channel}"), problem.clone());
                self.reply(key, 0, Kind::Unsubscribed(wire::Unsubscribed { conversation, problem }));
            }
        }
    }

    pub(super) fn listener(&mut self, key: Key) -> Option<&mut Listener> {
        self.connections[key as usize].session_mut()?.listener.as_deref_mut()
    }
}

fn may_not_subscribe() -> Problem {
    Problem::new(Code::Forbidden, "the token's subscribe claim does not cover this channel")
}
