//! `GET /v1/gateways`, which pages of any origin may ask.

use std::io::Write;

use httparse::Request;
use ringgate_protocol::wire::Code;
use tungstenite::http::uri::Authority;

use super::fault::Fault;
use crate::ranking::{Listed, Ranking};

pub const PATH: &str = "/v1/gateways";
const HEADERS: &str = "Connection: close\r\nAccess-Control-Allow-Origin: *\r\n";
const PREFLIGHT: &str =
    "Access-Control-Allow-Methods: GET\r\nAccess-Control-Allow-Headers: *\r\nAccess-Control-Max-Age: 86400\r\n";

pub fn answer(request: &Request, ranking: &Ranking, is_tls: bool, out: &mut Vec<u8>) -> Result<(), Fault> {
    match request.method {
        Some("GET" | "HEAD") => {}
        Some("OPTIONS") => return Ok(_ = write!(out, "HTTP/1.1 204 No Content\r\n{HEADERS}{PREFLIGHT}\r\n")),
        _ => return Err(Fault::new(405, Code::Unsupported, format!("{PATH} is read with GET"))),
    }
    let mut gateways = (ranking.draw(&mut fastrand::Rng::new()))
        .ok_or_else(|| Fault::new(503, Code::Unavailable, "etcd has not been reached yet"))?;
    for nameless in gateways.iter_mut().filter(|gateway| gateway.address.is_empty()) {
        *nameless =
            as_asked(request, is_tls).ok_or_else(|| Fault::new(400, Code::Invalid, "it needs a Host header"))?;
    }
    let body = serde_json::json!({"gateways": gateways}).to_string();
    // Each client needs an order of its own.
    _ = write!(
        out,
        "HTTP/1.1 200 OK\r\n{HEADERS}Cache-Control: no-store\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
        body.len(),
        if request.method == Some("HEAD") { "" } else { &body }
    );
    Ok(())
}

/// Lists this gateway under the address by which the client has reached it.
fn as_asked(request: &Request, is_tls: bool) -> Option<Listed> {
    let host = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"))?;
    let host = Authority::try_from(host.value).ok()?;
    let port = host.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
    Some(Listed { address: format!("{}:{port}", host.host()), tls: is_tls })
}
