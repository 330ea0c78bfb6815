//! Which URLs the gateway calls. The addresses of clouds' metadata services are refused, since they hand out credentials.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::LazyLock;

use ipnet::IpNet;
use reqwest::Url;
use reqwest::dns::{Name, Resolve, Resolving};

pub const MAX_URL_BYTES: usize = 2048;
const REFUSED: &str = "link-local addresses and those of a cloud's metadata service are refused";

/// The private ranges as a whole stay allowed, because that is where backends are.
static METADATA_NETWORKS: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let networks = [
        "169.254.0.0/16",         // Link-local, which most clouds use
        "fe80::/10",              // Link-local
        "fd00:ec2::/32",          // AWS, for instances and for pods
        "fd20:ce::254/128",       // Google Cloud
        "fd00:c1::a9fe:a9fe/128", // Oracle Cloud
        "192.0.0.192/32",         // Oracle Cloud Classic
        "fd00:a9fe:a9fe::1/128",  // Akamai
        "fd00:42::42/128",        // Scaleway
        "100.100.100.200/32",     // Alibaba Cloud
        "fd00:100::100:200/128",  // Alibaba Cloud
        "168.63.129.16/32",       // Azure's host agent
    ];
    networks.map(|network| network.parse().expect("it is a network")).into()
});

/// A DNS resolver that leaves out refused addresses. It runs for each new connection, since a name may change its address.
pub struct Resolver;

/// Parses a URL that the gateway is to call. The error never quotes the URL, which may hold a secret.
pub fn check_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).map_err(|error| format!("expected an http:// or https:// URL: {error}"))?;
    let address = url.host_str().and_then(|host| host.trim_matches(['[', ']']).parse().ok());
    match url.scheme() {
        "http" | "https" if address.is_some_and(is_metadata) => Err(REFUSED.into()),
        "http" | "https" if url.as_str().len() > MAX_URL_BYTES => Err(format!("it has over {MAX_URL_BYTES} bytes")),
        "http" | "https" => Ok(url),
        _ => Err("expected a URL that begins with http:// or https://".into()),
    }
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = check_found(tokio::net::lookup_host((name.as_str(), 0)).await?.collect())?;
            Ok(Box::new(found.into_iter()) as _)
        })
    }
}

fn check_found(mut found: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, &'static str> {
    found.retain(|address| !is_metadata(address.ip()));
    if found.is_empty() { Err(REFUSED) } else { Ok(found) }
}

fn is_metadata(address: IpAddr) -> bool {
    let address = match address {
        // A NAT64 translator passes these on to the IPv4 address in their last 32 bits.
        IpAddr::V6(v6) if matches!(v6.segments(), [0x64, 0xff9b, ..]) => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        other => other.to_canonical(),
    };
    METADATA_NETWORKS.iter().any(|network| network.contains(&address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_local_address_is_refused_however_it_is_written() {
        for host in ["169.254.0.7", "169.254.7", "2851995655", "0xa9fe0007", "[fe80::1]", "[::ffff:169.254.0.7]"] {
            assert_eq!(check_url(&format!("http://u@{host}:80/x")), Err(REFUSED.into()), "{host}");
        }
        let found = ["169.254.0.7:0", "[febf::1]:0", "10.0.0.1:0"].map(|text| text.parse().unwrap());
        assert_eq!((check_found(found.into()), check_found(found[..2].into())), (Ok(vec![found[2]]), Err(REFUSED)));
    }

    #[test]
    fn a_metadata_address_that_is_not_link_local_is_refused_and_its_private_neighbours_are_not() {
        let is_refused = |host: &str| {
            let found = check_found(vec![format!("{host}:0").parse().unwrap()]);
            assert_eq!(check_url(&format!("https://{host}/")).is_err(), found.is_err(), "{host}");
            found.is_err()
        };
        let ipv6 = ["[fd00:ec2::254]", "[FD00:0EC2:0:0:0:0:0:23]", "[fd20:ce::254]", "[64:ff9b::169.254.0.7]"];
        assert_eq!(ipv6.map(is_refused), [true; 4]);
        assert_eq!(["100.100.100.200", "[::ffff:100.100.100.200]", "168.63.129.16"].map(is_refused), [true; 3]);
        assert_eq!(
            ["[fd00::254]", "[fd20:ce::255]", "100.100.100.201", "[64:ff9b::10.0.0.1]", "[::1]"].map(is_refused),
            [false; 5]
        );
    }

    #[test]
    fn only_http_and_https_are_taken() {
        for url in ["", "example.com/x", "ftp://example.com", "file:///etc/passwd", "http://", "localhost:80"] {
            assert!(check_url(url).is_err(), "{url}");
        }
        assert!(["http://127.0.0.1:1/a?b", " HTTPS://example.com "].into_iter().all(|url| check_url(url).is_ok()));
    }
}
