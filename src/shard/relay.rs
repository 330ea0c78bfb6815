//! A signal on its way to the home of its recipients.

use ringgate_protocol::Id;
use ringgate_protocol::scan::SignalRef;
use smallvec::SmallVec;

use super::Homes;

/// Nearly always one, which then needs no allocation.
type Recipients = SmallVec<[Id; 1]>;

pub struct Relay {
    pub(super) audience: Audience,
    /// Encoded, which takes one allocation and not three.
    frame: Vec<u8>,
    /// About what it takes in a queue.
    pub bytes: usize,
}

pub(super) enum Audience {
    Users(Recipients),
    Subscribers(Id),
}

impl Relay {
    pub(super) fn new(audience: Audience, signal: SignalRef) -> Self {
        let mut frame = Vec::with_capacity(signal.frame_len());
        signal.write_frame(&mut frame);
        let mut relay = Self { audience, bytes: size_of::<Self>() + frame.len(), frame };
        relay.bytes += relay.count() as usize * size_of::<Id>();
        relay
    }

    /// One for each shard that is home to any of `users`.
    pub fn to_users(homes: Homes, users: Vec<Id>, signal: SignalRef) -> impl Iterator<Item = (u32, Self)> {
        let mut by_home = vec![Recipients::new(); homes.count()];
        users.into_iter().for_each(|user| by_home[homes.of(&user) as usize].push(user));
        let homes = (0..).zip(by_home).filter(|(_, users)| !users.is_empty());
        homes.map(move |(home, users)| (home, Self::new(Audience::Users(users), signal)))
    }

    /// One for every shard.
    pub fn to_channel(homes: Homes, channel: Id, signal: SignalRef) -> impl Iterator<Item = (u32, Self)> {
        (0..homes.count() as u32).map(move |shard| (shard, Self::new(Audience::Subscribers(channel.clone()), signal)))
    }

    pub(super) fn signal(&self) -> SignalRef<'_> {
        SignalRef::from_frame(&self.frame).expect("it was written as one").0
    }

    /// What it counts as if it is dropped.
    pub fn count(&self) -> u64 {
        if let Audience::Users(users) = &self.audience { users.len() as u64 } else { 1 }
    }
}
