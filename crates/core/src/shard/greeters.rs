//! The connections that have yet to say `Hello`, by the address that they come from.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};

use foldhash::HashMap;

use super::Key;
use super::state::ConnectionInfo;

#[derive(Default)]
pub struct Greeters {
    /// The connections of each source by their serials, so that the oldest is first.
    by_source: HashMap<IpAddr, BTreeMap<u64, Key>>,
    /// Each source with its count of connections and its oldest serial. The last is the first to give way.
    ranking: BTreeSet<(usize, Reverse<u64>, IpAddr)>,
    count: usize,
}

impl Greeters {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn insert(&mut self, key: Key, info: &ConnectionInfo) {
        self.change(info.client, |waiting| _ = waiting.insert(info.serial, key));
    }

    pub fn remove(&mut self, info: &ConnectionInfo) {
        self.change(info.client, |waiting| _ = waiting.remove(&info.serial));
    }

    /// The oldest connection of the source that has the most.
    pub fn first_to_give_way(&self) -> Option<Key> {
        let (_, Reverse(oldest), source) = self.ranking.last()?;
        Some(self.by_source[source][oldest])
    }

    fn change(&mut self, client: IpAddr, change: impl FnOnce(&mut BTreeMap<u64, Key>)) {
        let source = source_of(client);
        let rank = |waiting: &BTreeMap<u64, Key>| Some((waiting.len(), Reverse(*waiting.first_key_value()?.0), source));
        let waiting = self.by_source.entry(source).or_default();
        if let Some(before) = rank(waiting) {
            self.ranking.remove(&before);
        }
        self.count -= waiting.len();
        change(waiting);
        self.count += waiting.len();
        match rank(waiting) {
            Some(after) => _ = self.ranking.insert(after),
            None => _ = self.by_source.remove(&source),
        }
    }
}

/// One IPv6 host has a whole /64 to choose its addresses from, so that counts as one source.
fn source_of(client: IpAddr) -> IpAddr {
    match client {
        IpAddr::V4(_) => client,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}
