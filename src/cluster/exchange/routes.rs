//! Routes: a hash for each user and channel, with a field for each login or subscribing shard.
//!
//! A field is `TERM:NUMBER`, the number being the login's serial or the shard's index. So nobody's clean-up can remove
//! another's route, however late it comes.

use std::time::Duration;

use prost::Message;
use redis::{Pipeline, RedisResult};
use ringgate_core::shard::{Presence, Route};
use ringgate_protocol::Address;
use ringgate_store_mysql::redis::Connection;

use super::term::{Incarnation, IncarnationId};

/// Longer than the cache's, so a Redis that evicts by time to live prefers the cache.
pub const LIFE: Duration = Duration::from_hours(3);
/// Of one transaction, which holds up Redis for its other clients.
pub const PLACES_AT_ONCE: usize = 500;

/// A route to another gateway that is alive.
pub struct Foreign {
    pub term: IncarnationId,
    pub number: u64,
    value: Vec<u8>,
}

/// A login's route holds this. Gateways of other versions read it, so no field is ever renumbered.
#[derive(Message)]
struct Login {
    #[prost(string, tag = "1")]
    device: String,
    #[prost(string, tag = "2")]
    address: String,
    #[prost(uint64, tag = "3")]
    since_unix_ms: u64,
    /// Kept up to date only where presence is reported to a hook.
    #[prost(bool, tag = "4")]
    is_welcomed: bool,
}

/// Changes and look-ups that happen at one moment. So of two logins, only the later sees the other.
pub struct Transaction<'a> {
    term: &'a Incarnation,
    pipeline: Pipeline,
    /// Each key, and the number of the own route that is looked for in it.
    asked: Vec<(String, Option<u64>)>,
}

pub struct Answers {
    /// For each look-up.
    pub routes: Vec<Found>,
    pub is_alone: bool,
}

#[derive(Default)]
pub struct Found {
    pub others: Vec<Foreign>,
    /// Whether the route of this term that was looked for is there.
    pub has_own: bool,
}

impl<'a> Transaction<'a> {
    pub fn new(term: &'a Incarnation) -> Self {
        let mut pipeline = redis::pipe();
        pipeline.atomic();
        Self { term, pipeline, asked: Vec::new() }
    }

    pub fn write(&mut self, place: &Address, number: u64, login: Option<&Route>) {
        let (key, field) = (self.term.routes_to(place), self.field(number));
        let value = login.map_or_else(Vec::new, value_of);
        self.pipeline.cmd("HSET").arg(&key).arg(field).arg(value).ignore();
        self.pipeline.cmd("EXPIRE").arg(key).arg(LIFE.as_secs()).ignore();
    }

    pub fn erase(&mut self, place: &Address, number: u64) {
        let field = self.field(number);
        self.pipeline.cmd("HDEL").arg(self.term.routes_to(place)).arg(field).ignore();
    }

    /// It sees what the transaction has changed so far.
    pub fn look_up(&mut self, place: &Address, own_number: Option<u64>) {
        let key = self.term.routes_to(place);
        self.pipeline.cmd("HGETALL").arg(&key);
        self.asked.push((key, own_number));
    }

    /// It also erases the routes of ended terms that it comes across.
    pub fn run(mut self, connection: &mut Connection) -> RedisResult<Answers> {
        self.pipeline.cmd("ZRANGE").arg(self.term.roster()).arg(0).arg(-1);
        let mut hashes: Vec<Vec<Vec<u8>>> = self.pipeline.query(connection)?;
        let roster = hashes.pop().unwrap_or_default();
        let roster: Vec<_> = roster.iter().filter_map(|id| IncarnationId::parse(str::from_utf8(id).ok()?)).collect();
        if !roster.contains(&self.term.id) {
            return Err(forgotten());
        }
        let (mut routes, mut ended) = (Vec::new(), redis::pipe());
        for ((key, own_number), hash) in self.asked.iter().zip(hashes) {
            let (mut cells, mut found) = (hash.into_iter(), Found::default());
            while let Some((field, value)) = cells.next().zip(cells.next()) {
                match parse_field(&field).filter(|(term, _)| roster.contains(term)) {
                    Some((term, number)) if term == self.term.id => found.has_own |= *own_number == Some(number),
                    Some((term, number)) => found.others.push(Foreign { term, number, value }),
                    None => _ = ended.cmd("HDEL").arg(key).arg(field),
                }
            }
            routes.push(found);
        }
        if !ended.is_empty() {
            ended.exec(connection)?;
        }
        Ok(Answers { routes, is_alone: roster.len() == 1 })
    }

    fn field(&self, number: u64) -> String {
        format!("{}:{number}", self.term.id)
    }
}

impl Foreign {
    #[cfg(test)]
    pub fn new(term: IncarnationId, route: &Route) -> Self {
        Self { term, number: route.serial, value: value_of(route) }
    }

    pub fn is_welcomed(&self) -> bool {
        Login::decode(&self.value[..]).is_ok_and(|login| login.is_welcomed)
    }

    pub fn presence(&self) -> Option<Presence> {
        let Login { device, address, since_unix_ms, .. } = Login::decode(&self.value[..]).ok()?;
        Some(Presence { device: device.parse().ok()?, address: address.parse().ok()?, since_unix_ms })
    }
}

pub fn forgotten() -> redis::RedisError {
    std::io::Error::other("it has been emptied, or has not heard from this gateway for too long").into()
}

fn value_of(&Route { ref presence, is_welcomed, .. }: &Route) -> Vec<u8> {
    let (device, address) = (presence.device.to_string(), presence.address.to_string());
    Login { device, address, since_unix_ms: presence.since_unix_ms, is_welcomed }.encode_to_vec()
}

fn parse_field(field: &[u8]) -> Option<(IncarnationId, u64)> {
    let (term, number) = str::from_utf8(field).ok()?.split_once(':')?;
    Some((IncarnationId::parse(term)?, number.parse().ok()?))
}
