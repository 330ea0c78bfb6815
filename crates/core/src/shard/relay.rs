//! A signal on its way to the home of its recipients.

use ringgate_protocol::Id;
use ringgate_protocol::scan::SignalRef;
use smallvec::SmallVec;

use super::homes::Homes;

/// There is nearly always one recipient, which then needs no allocation.
type Recipients = SmallVec<[Id; 1]>;

pub struct Relay {
    pub audience: Audience,
    /// The signal is kept encoded, which takes one allocation and not three.
    pub frame: Vec<u8>,
    bytes: usize,
}

#[derive(Clone)]
pub enum Audience {
    Users(Recipients),
    Subscribers(Id),
}

impl Relay {
    pub fn new(audience: Audience, signal: SignalRef) -> Self {
        let mut frame = Vec::with_capacity(signal.frame_len());
        signal.write_frame(&mut frame);
        let mut relay = Self { audience, bytes: size_of::<Self>() + frame.len(), frame };
        relay.bytes += relay.count() as usize * size_of::<Id>();
        relay
    }

    /// Makes one relay for each shard that is home to any of the users, or for every shard if they are subscribers.
    pub fn for_shards(homes: Homes, audience: Audience, signal: SignalRef) -> Vec<(u32, Self)> {
        let Audience::Users(users) = audience else {
            return (0..homes.count() as u32).map(|shard| (shard, Self::new(audience.clone(), signal))).collect();
        };
        let mut by_home = vec![Recipients::new(); homes.count()];
        users.into_iter().for_each(|user| by_home[homes.of(&user) as usize].push(user));
        let homes = (0..).zip(by_home).filter(|(_, users)| !users.is_empty());
        homes.map(|(home, users)| (home, Self::new(Audience::Users(users), signal))).collect()
    }

    /// About how many bytes the relays take in a queue.
    pub fn weigh(relays: &[Self]) -> usize {
        relays.iter().map(|relay| relay.bytes).sum()
    }

    pub(super) fn signal(&self) -> SignalRef<'_> {
        SignalRef::from_frame(&self.frame).expect("the frame was written from a signal").0
    }

    /// How many dropped signals the relay counts as, if it is dropped.
    pub fn count(&self) -> u64 {
        if let Audience::Users(users) = &self.audience { users.len() as u64 } else { 1 }
    }
}
