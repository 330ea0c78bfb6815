//! Finding a gateway in a fleet: the list that a discovery URL gives, and which of its entries is tried next.
//!
//! The caller does the asking. After each step it passes [`Rotation::has_untried`] to
//! [`Client::set_alternative`](super::Client::set_alternative), so that the backoff grows once for a whole list.

use std::fmt;
use std::net::Ipv6Addr;
use std::time::Duration;

use serde::Deserialize;

use crate::Now;

/// The path that is used when a discovery URL has none.
pub const DEFAULT_PATH: &str = "/v1/gateways";
/// The timeout of a whole request for a list. It leaves most of a login's time to the gateway.
pub const ASK_TIMEOUT: Duration = Duration::from_secs(5);
/// The largest answer that is read. It is far above any real list, which leaves room for new fields.
pub const MAX_LIST_BYTES: usize = 64 << 10;
/// The most entries of a list that are tried. With more, a round would put off the backoff and the next list for too
/// long.
const MAX_ENTRIES: usize = 8;
const FRESH_MS: u64 = 10_000;

/// The JSON of an answer.
#[derive(Debug, Deserialize)]
pub struct List {
    gateways: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Entry {
    pub address: HostPort,
    pub tls: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct HostPort {
    /// A name or an IP address. An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
}

/// One client's way through its lists. `G` is whatever the caller connects with.
pub struct Rotation<G> {
    list: Vec<G>,
    tried: usize,
    listed_ms: u64,
    /// Whether the client has been online with this list. Only then does the list age; otherwise a gateway that hangs
    /// would outlast every list, and come first in the next again.
    was_online: bool,
}

impl List {
    /// Returns the entries, best first, or an error if there are none.
    pub fn into_entries(mut self) -> Result<Vec<Entry>, &'static str> {
        self.gateways.truncate(MAX_ENTRIES);
        if self.gateways.is_empty() {
            return Err("the list is empty, so every gateway is full or stopping");
        }
        Ok(self.gateways)
    }
}

impl TryFrom<String> for HostPort {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const BAD: &str = "an address is not HOST:PORT";
        let (host, port) = text.rsplit_once(':').ok_or(BAD)?;
        let is_name = |host: &str| {
            (1..=254).contains(&host.len())
                && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        };
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => inner,
            None if is_name(host) => host,
            _ => return Err(BAD),
        };
        Ok(Self { host: host.into(), port: port.parse().map_err(|_| BAD)? })
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl<G> Default for Rotation<G> {
    fn default() -> Self {
        Self { list: Vec::new(), tried: 0, listed_ms: 0, was_online: false }
    }
}

impl<G: PartialEq> Rotation<G> {
    /// The gateway to try now. With `None`, ask for a list, and call `handle_list` or `handle_no_list`.
    pub fn take_next(&mut self, now: Now) -> Option<&G> {
        let is_old = self.was_online && now.ms > self.listed_ms + FRESH_MS;
        if is_old || !self.has_untried() {
            return None;
        }
        self.tried += 1;
        self.current()
    }

    /// Returns the gateway that `take_next` gave last.
    pub fn current(&self) -> Option<&G> {
        self.list[..self.tried].last()
    }

    pub fn has_untried(&self) -> bool {
        self.tried < self.list.len()
    }

    pub fn handle_list(&mut self, now: Now, mut list: Vec<G>) {
        // A gateway that has just failed may be listed for a while yet.
        if let Some(index) = list.iter().position(|gateway| Some(gateway) == self.current()) {
            list[index..].rotate_left(1);
        }
        *self = Self { list, tried: 0, listed_ms: now.ms, was_online: false };
    }

    /// Reports that no list came. The last list then serves for another round, from where it had got to.
    pub fn handle_no_list(&mut self) {
        self.list.rotate_left(std::mem::take(&mut self.tried));
        self.was_online = false;
    }

    pub fn handle_welcome(&mut self) {
        self.was_online = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(ms: u64) -> Now {
        Now { ms, unix_ms: 0 }
    }

    fn listing(gateways: &str) -> Rotation<char> {
        let mut rotation = Rotation::default();
        assert_eq!(rotation.take_next(at(0)), None);
        rotation.handle_list(at(0), gateways.chars().collect());
        rotation
    }

    fn rest(rotation: &mut Rotation<char>, ms: u64) -> String {
        std::iter::from_fn(|| rotation.take_next(at(ms)).copied()).collect()
    }

    #[test]
    fn a_list_is_tried_to_its_end_however_long_that_takes_and_again_if_no_other_comes() {
        let mut rotation = listing("abc");
        assert_eq!(rest(&mut rotation, 60_000), "abc");
        rotation.handle_no_list();
        assert_eq!(rest(&mut rotation, 90_000), "abc");
    }

    #[test]
    fn a_list_is_old_after_a_long_connection_and_the_gateway_that_was_lost_comes_last() {
        let online = || {
            let mut rotation = listing("abc");
            rotation.take_next(at(0));
            rotation.handle_welcome();
            rotation
        };
        assert_eq!(rest(&mut online(), FRESH_MS), "bc");

        let (mut answered, mut unanswered, later_ms) = (online(), online(), FRESH_MS + 1);
        assert_eq!(rest(&mut answered, later_ms), "");
        answered.handle_list(at(later_ms), vec!['a', 'd', 'b']);
        assert_eq!(rest(&mut answered, later_ms), "dba");
        unanswered.handle_no_list();
        assert_eq!(rest(&mut unanswered, later_ms), "bca");
    }

    #[test]
    fn an_address_is_a_host_and_a_port_and_nothing_more() {
        let parse = |text: &str| HostPort::try_from(text.to_owned()).map(|address| address.to_string());
        for good in ["chat-1.example.com:443", "10.0.0.1:7700", "[::1]:7700"] {
            assert_eq!(parse(good).as_deref(), Ok(good));
        }
        for bad in ["", "a", ":1", "a:", "a:70000", "::1:7700", "[a]:1", "a/b:1", "a@b:1", "a\r\nb:1"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
