//! Which URLs the gateway calls. A link-local address is refused: a cloud hands out its credentials on one.

use std::net::{IpAddr, SocketAddr};

use reqwest::Url;
use reqwest::dns::{Name, Resolve, Resolving};

const MAX_URL_BYTES: usize = 2048;
const LINK_LOCAL: &str = "link-local addresses are refused";

/// Looks a name up for each new connection, and judges what it finds.
pub struct Resolver;

/// The error never quotes the URL, which may hold a secret.
pub fn check_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).map_err(|error| format!("expected an http:// or https:// URL: {error}"))?;
    let address = url.host_str().and_then(|host| host.trim_matches(['[', ']']).parse().ok());
    match url.scheme() {
        "http" | "https" if address.is_some_and(is_link_local) => Err(LINK_LOCAL.into()),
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
    found.retain(|address| !is_link_local(address.ip()));
    if found.is_empty() { Err(LINK_LOCAL) } else { Ok(found) }
}

fn is_link_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_local_address_is_refused_however_it_is_written() {
        for host in ["169.254.0.7", "169.254.7", "2851995655", "0xa9fe0007", "[fe80::1]", "[::ffff:169.254.0.7]"] {
            assert_eq!(check_url(&format!("http://u@{host}:80/x")), Err(LINK_LOCAL.into()), "{host}");
        }
        let found = ["169.254.0.7:0", "[febf::1]:0", "10.0.0.1:0"].map(|text| text.parse().unwrap());
        assert_eq!((check_found(found.into()), check_found(found[..2].into())), (Ok(vec![found[2]]), Err(LINK_LOCAL)));
    }

    #[test]
    fn only_http_and_https_are_taken() {
        for url in ["", "example.com/x", "ftp://example.com", "file:///etc/passwd", "http://", "localhost:80"] {
            assert!(check_url(url).is_err(), "{url}");
        }
        assert!(["http://127.0.0.1:1/a?b", " HTTPS://example.com "].into_iter().all(|url| check_url(url).is_ok()));
    }
}
