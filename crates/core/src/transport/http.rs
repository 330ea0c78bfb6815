//! The HTTP request that opens a WebSocket (RFC 6455, section 4.2), and the refusals of the client port.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use httparse::{EMPTY_HEADER, Request, Status};
use ringgate_protocol::framing::MAX_FIRST_FRAME_BYTES;
use ringgate_protocol::wire::{Code, Problem};
use tungstenite::handshake::derive_accept_key;
use tungstenite::http::StatusCode;

use super::encoding::Format;
use super::fault::Fault;
use super::policy::Policy;
use super::{gateways, health, proxy};

const PATH: &str = "/ws";
const MAX_HEADERS: usize = 128;
const SUBPROTOCOLS: [(&str, Format); 2] = [("ringgate.v1.proto", Format::Protobuf), ("ringgate.v1.json", Format::Json)];

pub enum Answered {
    Upgraded(Format),
    /// The connection has served its purpose.
    Finished,
}

/// Takes a whole head off `bytes` and answers it. `None` until it is whole. If the connection lacks the TLS that it
/// needs, `admitted` has the refusal, which spares only the health checks.
pub fn answer(
    bytes: &mut &[u8],
    policy: &Policy,
    is_tls: bool,
    admitted: Result<(), Problem>,
    out: &mut Vec<u8>,
) -> Result<Option<Answered>, Fault> {
    let too_large = |what: String| Fault::new(431, Code::TooLarge, format!("the request's head has over {what}"));
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut request = Request::new(&mut headers);
    let length = match request.parse(&bytes[..bytes.len().min(MAX_FIRST_FRAME_BYTES)]) {
        Ok(Status::Complete(length)) => length,
        Ok(Status::Partial) if bytes.len() < MAX_FIRST_FRAME_BYTES => return Ok(None),
        Ok(Status::Partial) => return Err(too_large(format!("{MAX_FIRST_FRAME_BYTES} bytes"))),
        Err(httparse::Error::TooManyHeaders) => return Err(too_large(format!("{MAX_HEADERS} headers"))),
        Err(_) if bytes.starts_with(proxy::START_OF_VERSION_1) => return Err(malformed(proxy::UNTRUSTED)),
        Err(error) => return Err(malformed(format!("this is not an HTTP/1.1 request: {error}"))),
    };
    // The query is passed over, and never quoted: people put tokens there.
    let answered = match (request.path.and_then(|path| path.split('?').next()), admitted) {
        (Some(path @ (health::LIVENESS_PATH | health::READINESS_PATH)), _) => {
            health::answer(&request, path, policy, out).map(|()| Answered::Finished)?
        }
        (_, Err(refusal)) => return Err(refusal.into()),
        (Some(PATH), _) => Answered::Upgraded(upgrade(&request, out)?),
        (Some(gateways::PATH), _) => {
            gateways::answer(&request, &policy.ranking, is_tls, out).map(|()| Answered::Finished)?
        }
        _ => {
            let reason = format!(
                "this port serves a WebSocket at {PATH}, {}, /healthz and /readyz; the API is on the admin port",
                gateways::PATH
            );
            return Err(Fault::new(404, Code::NotFound, reason));
        }
    };
    *bytes = &bytes[length..];
    Ok(Some(answered))
}

fn upgrade(request: &Request, out: &mut Vec<u8>) -> Result<Format, Fault> {
    let (key, subprotocol) = check(request)?;
    let chosen = subprotocol.map(|(name, _)| format!("Sec-WebSocket-Protocol: {name}\r\n")).unwrap_or_default();
    // An extension that is on offer is declined by not naming it.
    _ = write!(
        out,
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {}\r\n{chosen}\r\n",
        derive_accept_key(key)
    );
    Ok(subprotocol.map_or(Format::Json, |(_, format)| format))
}

pub fn write_refusal(status: Option<u16>, problem: &Problem, out: &mut Vec<u8>) {
    let status = status.unwrap_or(match problem.code() {
        Code::Forbidden => 403,
        Code::Idle => 408,
        Code::Full | Code::Draining | Code::Unavailable => 503,
        _ => 400,
    });
    let advice = match status {
        405 => "Allow: GET\r\n",
        426 => "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n",
        503 => "Retry-After: 1\r\n",
        _ => "",
    };
    let body = serde_json::json!({"code": problem.code(), "reason": problem.reason}).to_string();
    _ = write!(
        out,
        "HTTP/1.1 {}\r\nConnection: close\r\n{advice}Access-Control-Allow-Origin: *\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        StatusCode::from_u16(status).expect("it is one of ours"),
        body.len()
    );
}

type Subprotocol = (&'static str, Format);

/// Returns the request's WebSocket key, and the first of the client's subprotocols that is ours.
fn check<'a>(request: &Request<'_, 'a>) -> Result<(&'a [u8], Option<Subprotocol>), Fault> {
    let values = |name: &'static str| {
        let named = request.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        named
            .flat_map(|header| header.value.split(|&byte| byte == b','))
            .map(<[u8]>::trim_ascii)
            .filter(|value| !value.is_empty())
    };
    let has = |name, value: &str| values(name).any(|given| given.eq_ignore_ascii_case(value.as_bytes()));
    if request.method != Some("GET") {
        return Err(Fault::new(405, Code::Unsupported, "a WebSocket is opened with GET"));
    }
    if !has("upgrade", "websocket") || !has("connection", "upgrade") {
        let reason =
            "the request lacks Upgrade: websocket or Connection: Upgrade; a proxy in between has to pass them on";
        return Err(Fault::new(426, Code::BadFrame, reason));
    }
    if request.version != Some(1) || values("host").next().is_none() {
        return Err(malformed("a WebSocket needs HTTP/1.1 and a Host header"));
    }
    if !has("sec-websocket-version", "13") {
        return Err(Fault::new(426, Code::Unsupported, "Sec-WebSocket-Version must be 13"));
    }
    let key = match values("sec-websocket-key").collect::<Vec<_>>()[..] {
        [key] if STANDARD.decode(key).is_ok_and(|nonce| nonce.len() == 16) => key,
        _ => return Err(malformed("there must be one Sec-WebSocket-Key, of 16 bytes in base64")),
    };
    let mut offered = values("sec-websocket-protocol").peekable();
    let has_offered = offered.peek().is_some();
    match offered.find_map(|offer| SUBPROTOCOLS.into_iter().find(|(name, _)| name.as_bytes() == offer)) {
        None if has_offered => {
            Err(malformed(format!("the subprotocols are {} and {}", SUBPROTOCOLS[0].0, SUBPROTOCOLS[1].0)))
        }
        chosen => Ok((key, chosen)),
    }
}

fn malformed(reason: impl Into<String>) -> Fault {
    Fault::new(400, Code::BadFrame, reason)
}
