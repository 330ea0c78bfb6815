//! Frames to bytes and back, for one connection on any transport. No I/O.
//!
//! Invariants:
//! - Frames can be written at once. They wait here until the handshakes are done.
//! - With nothing half read and nothing to write, a wire owns no memory but its TLS session.

mod tls;
mod trust;
mod websocket;

use std::fmt;

use clap::ValueEnum;
use ringgate_protocol::framing::{self, MAX_FRAME_BYTES, Unread};
use ringgate_protocol::wire::{ClientFrame, ServerFrame, server_frame::Kind};
use serde::Serialize;

use crate::target::Target;
use tls::Tls;
pub use trust::Trust;
use websocket::WebSocket;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// Protobuf frames, each behind its length
    Tcp,
    /// WebSocket, with the subprotocol ringgate.v1.proto
    Ws,
    /// As tcp, inside TLS
    Tls,
    /// As ws, inside TLS
    Wss,
}

/// How every client reaches the gateway.
pub struct Route {
    pub target: Target,
    pub transport: Transport,
    /// For the transports with TLS.
    pub trust: Option<Trust>,
}

pub struct Wire {
    tls: Option<Box<Tls>>,
    websocket: Option<WebSocket>,
    /// Decrypted: part of a frame, or of the answer to an upgrade.
    unread: Unread,
    /// Not yet encrypted.
    output: Vec<u8>,
}

/// Why a connection is of no more use.
pub enum Ending {
    Lost(String),
    Garbled(String),
    /// The transport or the certificate is wrong, so another try would do no better.
    Mismatch(String),
}

impl Transport {
    pub fn has_tls(self) -> bool {
        matches!(self, Self::Tls | Self::Wss)
    }

    fn has_websocket(self) -> bool {
        matches!(self, Self::Ws | Self::Wss)
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is hidden").get_name())
    }
}

impl Wire {
    pub fn open(route: &Route) -> Self {
        let mut output = Vec::new();
        let websocket = route.transport.has_websocket().then(|| WebSocket::open(&route.target, &mut output));
        let tls = route.trust.as_ref().map(|trust| Box::new(Tls::open(trust)));
        Self { tls, websocket, unread: Unread::default(), output }
    }

    pub fn write(&mut self, frame: &ClientFrame) {
        match &mut self.websocket {
            Some(websocket) => websocket.write(frame, &mut self.output),
            None => framing::encode(frame, &mut self.output),
        }
    }

    pub fn has_output(&self) -> bool {
        !self.output.is_empty() || self.tls.as_ref().is_some_and(|tls| tls.has_outgoing())
    }

    /// What can be sent now, which may be nothing.
    pub fn take_output(&mut self) -> Vec<u8> {
        match &mut self.tls {
            Some(tls) => tls.take_outgoing(&mut self.output),
            None => std::mem::take(&mut self.output),
        }
    }

    /// Hands every frame that `fresh` completes to `each`, also if it then fails.
    pub fn receive(&mut self, fresh: &[u8], route: &Route, mut each: impl FnMut(ServerFrame)) -> Result<(), Ending> {
        let (Some(tls), Some(trust)) = (&mut self.tls, &route.trust) else {
            return self.unframe(fresh, each);
        };
        if tls.is_answered_in_plain(fresh) {
            let why = "the answer is not TLS; check --target and --transport";
            each(early_goodbye(fresh).ok_or_else(|| Ending::Mismatch(why.into()))?);
            return Ok(());
        }
        let mut plain = Vec::new();
        let result = tls.decrypt(fresh, &mut plain, trust);
        self.unframe(&plain, each).and(result)
    }

    fn unframe(&mut self, fresh: &[u8], mut each: impl FnMut(ServerFrame)) -> Result<(), Ending> {
        let Some(websocket) = &mut self.websocket else {
            return self.unread.frames(fresh, each).map_err(|error| Ending::Garbled(error.to_string()));
        };
        let mut result = Ok(());
        self.unread.feed(fresh, |bytes| {
            let mut rest = bytes;
            result = websocket.read(&mut rest, &mut self.output, &mut each);
            bytes.len() - rest.len()
        });
        result
    }
}

/// A gateway that does not know the transport yet frames its goodbye for TCP. No other frame is taken that way.
fn early_goodbye(bytes: &[u8]) -> Option<ServerFrame> {
    let (frame, _) = framing::decode::<ServerFrame>(bytes, MAX_FRAME_BYTES).ok()??;
    matches!(frame.kind, Some(Kind::Goodbye(_))).then_some(frame)
}
