//! Routes: a hash for each user and channel, with a field for each login or subscribing shard.
//!
//! A field is `INCARNATION:NUMBER`, the number being the login's serial or the shard's index. So nobody's clean-up can
//! remove another's route, however late it comes.

use std::time::Duration;

use prost::Message;
use redis::{Pipeline, RedisResult};
use ringgate_core::ledger::{Holder, Notification, Outcome};
use ringgate_core::shard::{Presence, Route};
use ringgate_protocol::Address;
use ringgate_store_mysql::redis::Connection;

use super::incarnation::{Incarnation, IncarnationId};
use super::proto::Login;

/// How long routes live. It is longer than the cache's entries do, so a Redis that evicts by time to live evicts those
/// first.
pub const LIFE: Duration = Duration::from_hours(3);
/// The most addresses in one transaction, during which Redis serves no other client.
pub const ADDRESSES_AT_ONCE: usize = 500;

/// A route to another gateway that is alive.
pub struct RemoteRoute {
    pub incarnation: IncarnationId,
    pub number: u64,
    value: Vec<u8>,
}

/// Changes and look-ups that happen at one moment. So of two logins, only the later sees the other.
pub struct Transaction<'a> {
    incarnation: &'a Incarnation,
    pipeline: Pipeline,
    /// Each key that is looked up, with the number of this gateway's own route to look for in it.
    asked: Vec<(String, Option<u64>)>,
}

pub struct Answers {
    /// The result of each look-up, in order.
    pub routes: Vec<Found>,
    pub is_alone: bool,
    /// The other gateways that are alive.
    pub peers: Vec<IncarnationId>,
}

#[derive(Default)]
pub struct Found {
    pub others: Vec<RemoteRoute>,
    /// Whether the look-up also found the route of this incarnation that it asked for.
    pub has_own: bool,
}

impl<'a> Transaction<'a> {
    pub fn new(incarnation: &'a Incarnation) -> Self {
        let mut pipeline = redis::pipe();
        pipeline.atomic();
        Self { incarnation, pipeline, asked: Vec::new() }
    }

    pub fn write(&mut self, address: &Address, number: u64, login: Option<&Route>) {
        let (key, field) = (self.incarnation.routes_to(address), self.field(number));
        let value = login.map_or_else(Vec::new, value_of);
        self.pipeline.cmd("HSET").arg(&key).arg(field).arg(value).ignore();
        self.pipeline.cmd("EXPIRE").arg(key).arg(LIFE.as_secs()).ignore();
    }

    pub fn erase(&mut self, address: &Address, number: u64) {
        let field = self.field(number);
        self.pipeline.cmd("HDEL").arg(self.incarnation.routes_to(address)).arg(field).ignore();
    }

    /// Reads the routes to `address`, including the transaction's changes so far.
    pub fn look_up(&mut self, address: &Address, own_number: Option<u64>) {
        let key = self.incarnation.routes_to(address);
        self.pipeline.cmd("HGETALL").arg(&key);
        self.asked.push((key, own_number));
    }

    /// Runs the transaction, and then erases the routes of ended incarnations that it came across.
    pub fn run(mut self, connection: &mut Connection) -> RedisResult<Answers> {
        self.pipeline.cmd("ZRANGE").arg(self.incarnation.roster()).arg(0).arg(-1);
        let mut hashes: Vec<Vec<Vec<u8>>> = self.pipeline.query(connection)?;
        let roster = hashes.pop().unwrap_or_default();
        let roster: Vec<_> = roster.iter().filter_map(|id| IncarnationId::parse(str::from_utf8(id).ok()?)).collect();
        if !roster.contains(&self.incarnation.id) {
            return Err(forgotten());
        }
        let (mut routes, mut ended) = (Vec::new(), redis::pipe());
        for ((key, own_number), hash) in self.asked.iter().zip(hashes) {
            let (mut cells, mut found) = (hash.into_iter(), Found::default());
            while let Some((field, value)) = cells.next().zip(cells.next()) {
                match parse_field(&field).filter(|(incarnation, _)| roster.contains(incarnation)) {
                    Some((incarnation, number)) if incarnation == self.incarnation.id => {
                        found.has_own |= *own_number == Some(number)
                    }
                    Some((incarnation, number)) => found.others.push(RemoteRoute { incarnation, number, value }),
                    None => _ = ended.cmd("HDEL").arg(key).arg(field),
                }
            }
            routes.push(found);
        }
        if !ended.is_empty() {
            ended.exec(connection)?;
        }
        let peers: Vec<_> = roster.into_iter().filter(|&other| other != self.incarnation.id).collect();
        Ok(Answers { routes, is_alone: peers.is_empty(), peers })
    }

    fn field(&self, number: u64) -> String {
        format!("{}:{number}", self.incarnation.id)
    }
}

impl RemoteRoute {
    #[cfg(test)]
    pub fn new(incarnation: IncarnationId, route: &Route) -> Self {
        Self { incarnation, number: route.serial, value: value_of(route) }
    }

    pub fn is_welcomed(&self) -> bool {
        Login::decode(&self.value[..]).is_ok_and(|login| login.is_welcomed)
    }

    pub fn presence(&self) -> Option<Presence> {
        let Login { device, address, since_unix_ms, .. } = Login::decode(&self.value[..]).ok()?;
        Some(Presence { device: device.parse().ok()?, address: address.parse().ok()?, since_unix_ms })
    }
}

pub fn concerns_peers(outcome: &Outcome) -> bool {
    concerns_all_peers(outcome) || address_of(outcome).is_some()
}

/// A change to a group goes to every gateway, since any may have its members cached.
pub fn concerns_all_peers(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Notification(Notification::GroupChanged(_)))
}

/// Returns the user or channel whose connections on other gateways need to hear of `outcome`, if any do.
pub fn address_of(outcome: &Outcome) -> Option<Address> {
    match outcome {
        Outcome::Notification(Notification::Appended { user, .. })
        | Outcome::Notification(Notification::Advanced { user, .. })
        | Outcome::Notification(Notification::Revoked { holder: Holder { user, .. }, .. }) => {
            Some(Address::User(user.clone()))
        }
        Outcome::Notification(Notification::Posted { channel, .. }) => Some(Address::Channel(channel.clone())),
        _ => None,
    }
}

/// The error for an incarnation that is no longer in the roster.
pub fn forgotten() -> redis::RedisError {
    std::io::Error::other("it has been emptied, or has not heard from this gateway for too long").into()
}

fn value_of(&Route { ref presence, is_welcomed, .. }: &Route) -> Vec<u8> {
    let (device, address) = (presence.device.to_string(), presence.address.to_string());
    Login { device, address, since_unix_ms: presence.since_unix_ms, is_welcomed }.encode_to_vec()
}

fn parse_field(field: &[u8]) -> Option<(IncarnationId, u64)> {
    let (incarnation, number) = str::from_utf8(field).ok()?.split_once(':')?;
    Some((IncarnationId::parse(incarnation)?, number.parse().ok()?))
}
