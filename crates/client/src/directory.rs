//! A discovery URL, and the request that gets a list of gateways from it.

use std::error::Error as _;
use std::io;
use std::sync::Arc;

use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::{Request, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use ringgate_protocol::client::discovery::{ASK_TIMEOUT, DEFAULT_PATH, Entry, List, MAX_LIST_BYTES};
use rustls::ClientConfig;

use crate::Error;
use crate::connection::Endpoint;

#[derive(Clone)]
pub struct Directory {
    endpoint: Endpoint,
    request: Request<Empty<Bytes>>,
    /// The URL without its query, which may hold a secret.
    name: String,
}

impl Directory {
    /// Parses a discovery URL. `trust` is called only for https.
    pub fn parse(url: &str, trust: impl FnOnce() -> Result<Arc<ClientConfig>, Error>) -> Result<Self, Error> {
        // The error does not quote the URL, since what is wrong with it may be a password.
        let bad = || Error::Options("the discovery URL is not http[s]://HOST[:PORT][/PATH]".into());
        let uri: Uri = url.parse().map_err(|_| bad())?;
        let (scheme, authority) = uri.scheme_str().zip(uri.authority()).ok_or_else(bad)?;
        let (tls, default_port) = match scheme {
            "http" => (None, 80),
            "https" => (Some(trust()?), 443),
            _ => return Err(bad()),
        };
        let port = match authority.as_str().strip_prefix(authority.host()).ok_or_else(bad)? {
            "" => default_port,
            rest => rest.strip_prefix(':').and_then(|port| port.parse().ok()).ok_or_else(bad)?,
        };
        let endpoint = Endpoint::new(authority.host().trim_matches(['[', ']']), port, tls).ok_or_else(bad)?;
        let path = if uri.path() == "/" { DEFAULT_PATH } else { uri.path() };
        let request = Request::get(uri.query().map_or(path.into(), |query| format!("{path}?{query}")))
            .header(header::HOST, authority.as_str())
            .header(header::CONNECTION, "close")
            .body(Empty::new())
            .map_err(|_| bad())?;
        Ok(Self { endpoint, request, name: format!("{scheme}://{authority}{path}") })
    }

    /// Fetches the list of gateways, which has at least one entry.
    pub async fn ask(self) -> io::Result<Vec<Entry>> {
        let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer came in {ASK_TIMEOUT:?}"));
        let body = tokio::time::timeout(ASK_TIMEOUT, get(self.endpoint, self.request)).await.map_err(late).flatten();
        body.and_then(|body| decode(&body))
            .map_err(|error| io::Error::new(error.kind(), format!("discovery at {} failed: {error}", self.name)))
    }
}

/// Makes one HTTP request. It follows no redirect, which could lead from https to a list that anyone on the way can
/// write.
async fn get(endpoint: Endpoint, request: Request<Empty<Bytes>>) -> io::Result<Vec<u8>> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(endpoint.open().await?)).await.map_err(broken)?;
    let exchange = async {
        let mut response = sender.send_request(request).await.map_err(broken)?;
        if response.status() != StatusCode::OK {
            return Err(io::Error::other(format!("the answer was HTTP {}", response.status().as_u16())));
        }
        let mut body = Vec::new();
        while let Some(frame) = response.frame().await {
            let bytes = frame.map_err(broken)?.into_data().unwrap_or_default();
            if body.len() + bytes.len() > MAX_LIST_BYTES {
                return Err(invalid(format!("the answer is over {MAX_LIST_BYTES} bytes")));
            }
            body.extend_from_slice(&bytes);
        }
        Ok(body)
    };
    // The connection is polled here and not spawned, so that dropping this future closes the socket. Its errors reach
    // the request.
    let carry = async {
        _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        body = exchange => body,
        never = carry => never,
    }
}

fn decode(body: &[u8]) -> io::Result<Vec<Entry>> {
    let list = serde_json::from_slice::<List>(body);
    let list = list.map_err(|error| invalid(format!("the answer is not a list of gateways: {error}")))?;
    list.into_entries().map_err(io::Error::other)
}

fn broken(error: hyper::Error) -> io::Error {
    match error.source() {
        _ if error.is_parse() => invalid("the answer is not HTTP".into()),
        Some(cause) => io::Error::other(format!("{error}: {cause}")),
        None => io::Error::other(error),
    }
}

fn invalid(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Directory, Error> {
        Directory::parse(url, || unreachable!("it is not https"))
    }

    #[test]
    fn a_url_without_a_path_has_the_usual_one_and_its_query_is_never_shown() {
        for (url, path, name) in [
            ("http://chat.test", "/v1/gateways", "http://chat.test/v1/gateways"),
            ("http://[::1]:7702/?key=k", "/v1/gateways?key=k", "http://[::1]:7702/v1/gateways"),
            ("http://chat.test:81/eu/list", "/eu/list", "http://chat.test:81/eu/list"),
        ] {
            let directory = parse(url).unwrap();
            assert_eq!((directory.request.uri().to_string(), directory.name), (path.into(), name.into()));
        }
        for bad in ["", "chat.test:80", "tcp://chat.test:80", "http://", "http://a:70000", "http://a:secret@a"] {
            assert!(parse(bad).is_err_and(|error| !error.to_string().contains("secret")), "{bad}");
        }
    }

    #[test]
    fn a_list_may_have_new_fields_and_is_cut_at_eight_entries() {
        let entries = [r#"{"address": "a:1", "tls": true, "zone": 1}"#; 9].join(",");
        assert_eq!(decode(format!(r#"{{"gateways": [{entries}], "ttl": 1}}"#).as_bytes()).unwrap().len(), 8);
        for bad in ["", "{}", r#"{"gateways": []}"#, r#"{"gateways": [{"address": "a:1"}]}"#] {
            assert!(decode(bad.as_bytes()).is_err(), "{bad}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_hangs_is_given_up() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let asking = parse(&format!("http://{}", listener.local_addr().unwrap())).unwrap().ask();
        assert_eq!(asking.await.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
