//! Requests to the gateway's admin port. No error that leaves here holds the API key.

use std::net::SocketAddr;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, StatusCode, redirect};
use ringgate_config::secret::Secret;
use serde::Deserialize;

pub const CHECK_THE_PORT: &str =
    "check that the gateway runs and that this is its admin port, or name that with --admin";
/// This bound on an answer is well above the list of the largest group's members.
const MAX_ANSWER_BYTES: usize = 4 << 20;

/// A client of the backend's API. Its clones share one pool of connections.
#[derive(Clone)]
pub struct Admin {
    pub address: SocketAddr,
    scheme: &'static str,
    key: Secret,
    client: Client,
}

pub enum Failure {
    /// No connection was made.
    Unreachable(String),
    /// The connection broke, or the gateway cannot serve for now.
    Unavailable(String),
    /// Asking again would do no better.
    Refused(String),
}

#[derive(Deserialize)]
struct Problem {
    code: String,
    reason: String,
}

impl Admin {
    /// `tls` is given for an admin port that has a certificate.
    pub fn new(address: SocketAddr, key: Secret, tls: Option<&rustls::ClientConfig>) -> Self {
        // A proxy or a redirect would carry the key elsewhere.
        let builder = Client::builder().no_proxy().redirect(redirect::Policy::none());
        let (scheme, builder) = match tls {
            Some(tls) => ("https", builder.tls_backend_preconfigured(tls.clone())),
            None => ("http", builder.tls_certs_only([])),
        };
        Self { address, scheme, key, client: builder.build().expect("these options read nothing from the host") }
    }

    /// Sends one `PUT`, and succeeds only if the answer is 200.
    pub async fn put(&self, path: &str, json: String) -> Result<(), Failure> {
        let request =
            self.client.put(format!("{}://{}{path}", self.scheme, self.address)).bearer_auth(self.key.as_str());
        let mut response = request.header(CONTENT_TYPE, "application/json").body(json).send().await?;
        // The body is read even after a success, so that the connection can be used again.
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > MAX_ANSWER_BYTES {
                return Err(Failure::Unavailable("length limit exceeded".into()));
            }
            body.extend_from_slice(&chunk);
        }
        match response.status() {
            StatusCode::OK => Ok(()),
            status => Err(self.explain(status, &body)),
        }
    }

    fn explain(&self, status: StatusCode, body: &[u8]) -> Failure {
        let answer = match serde_json::from_slice(body) {
            // Whatever listens on that port may quote the request, with the key in it.
            Ok(Problem { code, reason }) => {
                format!("{code}: {reason}").replace(self.key.as_str(), "(the key)").replace(char::is_control, " ")
            }
            Err(_) => format!("the answer was {status}"),
        };
        let advice = match status {
            StatusCode::SERVICE_UNAVAILABLE => return Failure::Unavailable(answer),
            StatusCode::UNAUTHORIZED => "give the gateway's key with --api-key or RINGGATE_AUTH__API_KEY",
            StatusCode::PAYLOAD_TOO_LARGE => "lower --group-size, or raise the gateway's limits.group_members",
            _ => CHECK_THE_PORT,
        };
        Failure::Refused(format!("{answer}; {advice}"))
    }
}

impl From<reqwest::Error> for Failure {
    /// reqwest's own message says only that a request failed, so the text is taken from its causes.
    fn from(error: reqwest::Error) -> Self {
        let could_not_connect = error.is_connect();
        let error = anyhow::Error::new(error.without_url());
        match error.chain().find_map(|cause| cause.downcast_ref::<hyper::Error>()) {
            _ if could_not_connect => Self::Unreachable(error.root_cause().to_string()),
            Some(http) if http.is_parse() => Self::Refused(format!("the answer was not HTTP; {CHECK_THE_PORT}")),
            Some(http) => Self::Unavailable(http.to_string()),
            None => Self::Unavailable(error.root_cause().to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use super::*;

    const KEY: &str = "0123456789abcdef0123456789abcdef";

    fn put_to(address: SocketAddr) -> Result<(), Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(Admin::new(address, Secret::parse(KEY).unwrap(), None).put("/v1/groups/g", "{}".into()))
    }

    /// Runs a request against a server that reads it, writes `answer` and closes.
    fn put_answered_by(answer: &str) -> Result<(), Failure> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (mut stream, _) = listener.accept().unwrap();
                let mut request = Vec::new();
                while !request.ends_with(b"{}") {
                    let mut byte = [0];
                    stream.read_exact(&mut byte).unwrap();
                    request.extend(byte);
                }
                stream.write_all(answer.as_bytes()).unwrap();
                assert!(String::from_utf8(request).unwrap().contains(&format!("Bearer {KEY}")));
            });
            put_to(listener.local_addr().unwrap())
        })
    }

    #[test]
    fn each_failure_says_whether_to_try_again() {
        assert!(put_answered_by("HTTP/1.1 200 OK\r\n\r\n").is_ok());
        assert!(matches!(put_answered_by("HTTP/1.1 503 No\r\n\r\n"), Err(Failure::Unavailable(_))));
        assert!(matches!(put_answered_by(""), Err(Failure::Unavailable(_))));
        assert!(matches!(put_answered_by("+OK\r\n"), Err(Failure::Refused(why)) if why.contains("not HTTP")));

        // The port is bound, so that nothing else takes it, but nothing listens on it.
        let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        closed.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let outcome = put_to(closed.local_addr().unwrap().as_socket().unwrap());
        assert!(matches!(outcome, Err(Failure::Unreachable(why)) if why.starts_with("Connection refused")));
    }
}
