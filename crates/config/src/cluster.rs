//! The settings of a fleet.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::urls::{EtcdUrl, Host};
use super::values::duration;
use super::{Error, Layers};

#[derive(Debug)]
pub struct Cluster {
    pub etcd: Vec<EtcdUrl>,
    advertise: Option<Advertised>,
    pub drain: Duration,
}

#[derive(Clone, Debug, PartialEq)]
struct Advertised {
    host: Host,
    tls: Option<bool>,
}

impl Cluster {
    pub(super) fn parse(layers: &Layers) -> Result<Self, Error> {
        let maybe_none = |text: &str| if text.trim() == "0s" { Ok(Duration::ZERO) } else { duration(text) };
        Ok(Self {
            etcd: layers.optional("cluster.etcd", EtcdUrl::parse_all)?.unwrap_or_default(),
            advertise: layers.optional("cluster.advertise", Advertised::parse)?,
            drain: layers.get("drain.duration", maybe_none)?,
        })
    }

    /// The address that clients are given, and whether they are to use TLS. It is empty if there is none to give.
    pub fn advertised(&self, listen: SocketAddr, has_certificate: bool) -> Result<(String, bool), Error> {
        match &self.advertise {
            Some(Advertised { host, tls }) => Ok((host.to_string(), tls.unwrap_or(has_certificate))),
            None if !listen.ip().is_unspecified() => Ok((listen.to_string(), has_certificate)),
            None if self.etcd.is_empty() => Ok((String::new(), has_certificate)),
            None => Err(Error(format!(
                "no client can connect to {listen}; with cluster.etcd, set cluster.advertise to this gateway's own host and port"
            ))),
        }
    }
}

impl Advertised {
    fn parse(text: &str) -> Result<Self, String> {
        let (tls, rest) = match text.trim().split_once("://") {
            Some(("tls", rest)) => (Some(true), rest),
            Some(("tcp", rest)) => (Some(false), rest),
            _ => (None, text.trim()),
        };
        let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        let is_reachable = |Host { name, port }: &Host| {
            *port != 0 && name.parse::<IpAddr>().map_or_else(|_| is_plain(name), |address| !address.is_unspecified())
        };
        let host = Host::parse(rest, 0).filter(is_reachable);
        host.map(|host| Self { host, tls }).ok_or_else(|| {
            "expected the HOST:PORT that clients connect to, such as chat1.example.com:7700, with tls:// or tcp:// before it if need be".into()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_advertised_is_something_that_a_client_can_connect_to() {
        let shown = |text| Advertised::parse(text).map(|found| (found.host.to_string(), found.tls));
        assert_eq!(shown(" gw-1.example.com:7700\r"), Ok(("gw-1.example.com:7700".into(), None)));
        assert_eq!(shown("tls://[2001:db8::1]:443"), Ok(("[2001:db8::1]:443".into(), Some(true))));
        for text in
            ["", "host", "host:0", "0.0.0.0:7700", "[::]:7700", "wss://host:443", "host:443/ws", "a b:1", "u@h:1"]
        {
            assert!(shown(text).is_err(), "{text}");
        }
    }
}
