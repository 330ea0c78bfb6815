//! `/healthz` and `/readyz` on the client port, for load balancers. Anybody can ask, so no reason is given.

use std::io::Write;

use httparse::Request;
use ringgate_protocol::wire::Code;

use super::fault::Fault;
use super::policy::Policy;

pub const LIVENESS_PATH: &str = "/healthz";
pub const READINESS_PATH: &str = "/readyz";

pub fn answer(request: &Request, path: &str, policy: &Policy, out: &mut Vec<u8>) -> Result<(), Fault> {
    // HAProxy's checks use OPTIONS unless they are told otherwise.
    if !matches!(request.method, Some("GET" | "HEAD" | "OPTIONS")) {
        return Err(Fault::new(405, Code::Unsupported, format!("{path} is read with GET")));
    }
    let (status, body) = match path {
        LIVENESS_PATH => ("200 OK", "ok\n"),
        _ if policy.is_ready() => ("200 OK", "ready\n"),
        _ => ("503 Service Unavailable", "not ready\n"),
    };
    _ = write!(
        out,
        "HTTP/1.1 {status}\r\nConnection: close\r\nCache-Control: no-store\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\r\n{}",
        body.len(),
        if request.method == Some("HEAD") { "" } else { body }
    );
    Ok(())
}
