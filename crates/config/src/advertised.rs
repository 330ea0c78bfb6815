//! The value of `cluster.advertise`: the address at which clients reach this gateway.

use std::net::IpAddr;

use crate::urls::Host;

#[derive(Clone, Debug, PartialEq)]
pub struct Advertised {
    pub(crate) host: Host,
    /// Whether clients are to use TLS, if the value says so with `tls://` or `tcp://`.
    pub(crate) tls: Option<bool>,
}

impl Advertised {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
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
