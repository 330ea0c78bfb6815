//! Which master has which keys. A single server is a master that has all of them.

use crc::{CRC_16_XMODEM, Crc};
use redis::{FromRedisValue, RedisResult, Value};
use ringgate_config::urls::Host;

const SLOTS: u16 = 16_384;
static CHECKSUM: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);

/// A key that contains an id has this before the id. A cluster hashes only what stands in a key's first braces, unless
/// those are empty. So an id with braces of its own cannot choose its slot.
pub const HASH_WHOLE_KEY: &str = "{}";

#[derive(Clone)]
pub struct SlotMap {
    hosts: Vec<Host>,
    /// For each slot, its master's place in `hosts`. It is empty for a single server.
    owners: Vec<u16>,
}

/// The slot of a key or a channel that has no braces, or has [`HASH_WHOLE_KEY`] first.
pub fn slot_of(key: &str) -> u16 {
    CHECKSUM.checksum(key.as_bytes()) % SLOTS
}

impl SlotMap {
    pub fn single(host: Host) -> Self {
        Self { hosts: vec![host], owners: Vec::new() }
    }

    /// Reads the answer to `CLUSTER SLOTS`: for each range its first slot, its last, its master, and its replicas.
    pub fn of_cluster(ranges: Vec<Vec<Value>>, asked: &Host) -> RedisResult<Self> {
        let mut map = Self { hosts: Vec::new(), owners: vec![0; SLOTS.into()] };
        for range in ranges {
            let (first, last, master): (u16, u16, Vec<Value>) = first_few(range, 3)?;
            let (name, port): (Option<String>, u16) = first_few(master, 2)?;
            let owner = map.place_of(asked.beside(name.as_deref().unwrap_or(""), port));
            map.owners.iter_mut().take(usize::from(last) + 1).skip(first.into()).for_each(|slot| *slot = owner);
        }
        if map.hosts.is_empty() { Err(std::io::Error::other("the cluster has no slots").into()) } else { Ok(map) }
    }

    pub fn is_cluster(&self) -> bool {
        !self.owners.is_empty()
    }

    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    pub fn has_same_masters(&self, other: &Self) -> bool {
        self.hosts.len() == other.hosts.len() && self.hosts.iter().all(|host| other.hosts.contains(host))
    }

    pub fn owner(&self, slot: u16) -> &Host {
        &self.hosts[self.owners.get(usize::from(slot)).map_or(0, |&place| place.into())]
    }

    pub fn move_slot(&mut self, slot: u16, to: Host) {
        self.owners[usize::from(slot)] = self.place_of(to);
    }

    fn place_of(&mut self, host: Host) -> u16 {
        let place = self.hosts.iter().position(|known| *known == host).unwrap_or_else(|| {
            self.hosts.push(host);
            self.hosts.len() - 1
        });
        place as u16
    }
}

/// Newer servers add fields at the end of their answers.
fn first_few<T: FromRedisValue>(mut values: Vec<Value>, count: usize) -> RedisResult<T> {
    values.truncate(count);
    Ok(T::from_redis_value(Value::Array(values))?)
}
