//! Requests to the gateway's admin port. No error that leaves here holds the API key.

use std::net::SocketAddr;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use ringgate_config::secret::Secret;
use serde::Deserialize;
use tokio::net::TcpStream;

pub const CHECK_THE_PORT: &str =
    "check that the gateway runs and that this is its admin port, or name that with --admin";
/// Well above the list of the largest group's members.
const MAX_ANSWER_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct Admin {
    pub address: SocketAddr,
    pub key: Secret,
}

/// Kept alive from one request to the next.
pub struct Connection(SendRequest<Full<Bytes>>);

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
    /// Opens a connection unless it is given one, and hands it back for the next request.
    pub async fn put(&self, connection: Option<Connection>, path: &str, json: String) -> Result<Connection, Failure> {
        let Connection(mut sender) = match connection {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let request = Request::put(path)
            .header(HOST, self.address.to_string())
            .header(AUTHORIZATION, format!("Bearer {}", self.key.as_str()))
            .header(CONTENT_TYPE, "application/json")
            .body(Full::from(json))
            .expect("the path and the key are plain ASCII");
        sender.ready().await.map_err(broken)?;
        let (head, body) = sender.send_request(request).await.map_err(broken)?.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
        let body = body.map_err(|error| Failure::Unavailable(error.to_string()))?.to_bytes();
        if head.status == StatusCode::OK { Ok(Connection(sender)) } else { Err(self.explain(head.status, &body)) }
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let stream =
            TcpStream::connect(self.address).await.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
        let stream = stream.map_err(|error| Failure::Unreachable(error.to_string()))?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(broken)?;
        // It ends when the sender is dropped, and its errors reach the sender.
        tokio::spawn(connection);
        Ok(Connection(sender))
    }

    fn explain(&self, status: StatusCode, body: &[u8]) -> Failure {
        let answer = match serde_json::from_slice(body) {
            // Whatever listens there may quote the request.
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

fn broken(error: hyper::Error) -> Failure {
    if error.is_parse() {
        Failure::Refused(format!("the answer was not HTTP; {CHECK_THE_PORT}"))
    } else {
        Failure::Unavailable(error.to_string())
    }
}
