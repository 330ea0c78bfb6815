//! What a wire finds in the bytes that a client has sent.

use std::borrow::Cow;
use std::net::IpAddr;

use super::fault::Fault;

/// The result of one call to [`Wire::receive`](super::Wire::receive).
#[derive(Default)]
pub struct Received<'a> {
    /// The frames' bytes, out of their layers, which follow those that are still unread. They came before any fault.
    pub frames: Cow<'a, [u8]>,
    /// Whether a WebSocket ping or pong came, which shows that the client is alive.
    pub had_ping_or_pong: bool,
    /// The client's address, if a PROXY header has named it.
    pub client: Option<IpAddr>,
    /// Whether a step of a TLS handshake was taken, which costs far more than any frame.
    pub took_handshake_step: bool,
    /// Set if the TLS handshake has just ended.
    pub handshake: Option<Handshake>,
    pub fault: Option<Fault>,
}

/// How a TLS handshake ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handshake {
    Full,
    Resumed,
    Failed,
}
