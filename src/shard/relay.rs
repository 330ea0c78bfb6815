//! A signal on its way to the home of its recipients.

use ringgate_protocol::Id;
use ringgate_protocol::wire::{self, ServerFrame, server_frame::Kind};
use smallvec::SmallVec;

use super::Homes;

/// Nearly always one, which then needs no allocation.
type Recipients = SmallVec<[Id; 1]>;

pub struct Relay {
    pub users: Recipients,
    pub frame: ServerFrame,
    /// About what it takes in a queue.
    pub bytes: usize,
}

impl Relay {
    pub(super) fn new(users: Recipients, signal: wire::Signal) -> Self {
        let body_bytes = signal.body.as_ref().map_or(0, |body| body.as_bytes().len());
        let bytes = size_of::<Self>() + users.len() * size_of::<Id>() + body_bytes;
        Self { users, frame: Kind::Signal(signal).into(), bytes }
    }

    /// One for each shard that is home to any of `users`.
    pub fn fan_out(homes: Homes, users: Vec<Id>, signal: &wire::Signal) -> impl Iterator<Item = (u32, Self)> {
        let mut by_home = vec![Recipients::new(); homes.count()];
        users.into_iter().for_each(|user| by_home[homes.of(&user) as usize].push(user));
        let homes = (0..).zip(by_home).filter(|(_, users)| !users.is_empty());
        homes.map(|(home, users)| (home, Self::new(users, signal.clone())))
    }
}
