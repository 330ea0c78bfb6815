//! All that one gateway has for another at one time. Other versions read it, so no field is ever renumbered.

use foldhash::HashMap;
use prost::Message;
use redis::RedisResult;
use ringgate_core::ledger::{Epoch, Notices};
use ringgate_core::shard::{self, Attempt, Audience, Claimant, ClusterEvent, Relay};
use ringgate_protocol::Id;
use ringgate_protocol::scan::SignalRef;
use ringgate_store_mysql::redis::Connection;

use super::term::{Incarnation, IncarnationId};
use crate::driver::ShardRouter;

#[derive(Message)]
pub struct Envelope {
    #[prost(message, required, tag = "1")]
    pub notices: Notices,
    #[prost(message, repeated, tag = "2")]
    signals: Vec<Signal>,
    #[prost(message, repeated, tag = "3")]
    claims: Vec<Claim>,
}

/// For these users, or for the subscribers of the channel.
#[derive(Message)]
struct Signal {
    #[prost(string, repeated, tag = "1")]
    users: Vec<String>,
    #[prost(string, optional, tag = "2")]
    channel: Option<String>,
    #[prost(bytes = "vec", tag = "3")]
    frame: Vec<u8>,
}

#[derive(Message)]
struct Claim {
    #[prost(string, tag = "1")]
    user: String,
    #[prost(uint64, tag = "2")]
    serial: u64,
    #[prost(uint32, tag = "3")]
    run: u32,
    #[prost(uint32, tag = "4")]
    attempt: u32,
    #[prost(uint64, optional, tag = "5")]
    since_unix_ms: Option<u64>,
    #[prost(fixed64, tag = "6")]
    by_term: u64,
    #[prost(uint64, tag = "7")]
    by_serial: u64,
}

/// One envelope for each gateway.
#[derive(Default)]
pub struct Mailbag(HashMap<IncarnationId, Envelope>);

impl Envelope {
    pub fn add_signal(&mut self, audience: &Audience, frame: &[u8]) {
        let (users, channel) = match audience {
            Audience::Users(users) => (users.iter().map(Id::to_string).collect(), None),
            Audience::Subscribers(channel) => (Vec::new(), Some(channel.to_string())),
        };
        self.signals.push(Signal { users, channel, frame: frame.into() });
    }

    pub fn add_claim(&mut self, shard::Claim { user, serial, by, attempt, since_unix_ms }: shard::Claim) {
        let (user, Attempt { run, number }) = (user.to_string(), attempt);
        self.claims.push(Claim {
            user,
            serial,
            run,
            attempt: number,
            since_unix_ms,
            by_term: by.term,
            by_serial: by.serial,
        });
    }

    /// Hands it all to the shards, and returns for how many users signals were dropped.
    pub fn deliver(self, epoch: Epoch, router: &ShardRouter) -> u64 {
        let claims = self.claims.into_iter().filter_map(Claim::checked);
        router.send_cluster_events(claims.map(|claim| (router.homes().of(&claim.user), ClusterEvent::Claim(claim))));
        router.hear(epoch, self.notices.into_outcomes());
        let relays = self.signals.iter().filter_map(|Signal { users, channel, frame }| {
            let audience = match channel {
                Some(channel) => Audience::Subscribers(channel.parse().ok()?),
                None => Audience::Users(users.iter().filter_map(|user| user.parse().ok()).collect()),
            };
            Some(Relay::for_shards(router.homes(), audience, SignalRef::from_frame(frame)?.0))
        });
        router.relay(&mut relays.flatten().collect())
    }
}

impl Claim {
    fn checked(self) -> Option<shard::Claim> {
        let Self { user, serial, run, attempt, since_unix_ms, by_term, by_serial } = self;
        let (by, attempt) = (Claimant { term: by_term, serial: by_serial }, Attempt { run, number: attempt });
        Some(shard::Claim { user: user.parse().ok()?, serial, by, attempt, since_unix_ms })
    }
}

impl Mailbag {
    pub fn to(&mut self, term: IncarnationId) -> &mut Envelope {
        self.0.entry(term).or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn send(self, term: &Incarnation, connection: &mut Connection) -> RedisResult<()> {
        let mut pipeline = redis::pipe();
        for (to, envelope) in self.0 {
            pipeline.cmd("PUBLISH").arg(term.mailbox_of(to)).arg(envelope.encode_to_vec());
        }
        pipeline.exec(connection)
    }
}
