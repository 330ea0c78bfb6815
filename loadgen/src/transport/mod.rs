//! Packets to bytes and back, for one connection on any transport. No I/O.
//!
//! Invariants:
//! - Frames can be written at once. They wait here until the handshakes are done.
//! - With nothing half read and nothing to write, a wire owns no memory but its TLS session.

mod tickets;
mod tls;
mod trust;
mod websocket;

use std::fmt;

use clap::ValueEnum;
use prost::Message;
use ringgate_protocol::framing::{self, Unread};
use ringgate_protocol::wire::ClientFrame;
use serde::Serialize;

use crate::protocol::{Ending, Packet, Protocol, mqtt, nats, ringgate};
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

/// How clients reach a gateway.
pub struct Route {
    pub target: Target,
    pub protocol: Protocol,
    pub transport: Transport,
    /// The certificates to trust. It is `None` for the transports without TLS.
    pub trust: Option<Trust>,
}

pub struct Wire {
    tls: Option<Box<Tls>>,
    websocket: Option<WebSocket>,
    /// Decrypted bytes that do not yet make a whole frame, or a whole answer to the WebSocket upgrade.
    unread: Unread,
    /// Bytes that wait to be sent, not yet encrypted.
    output: Vec<u8>,
    /// The size of the last output. The next starts with as much room, so that a long one is not copied as it grows.
    usual_bytes: u32,
}

impl Route {
    pub fn new(target: Target, protocol: Protocol, transport: Transport, trust: Option<Trust>) -> anyhow::Result<Self> {
        let is_usable = trust.is_none() || target.server_name().is_some();
        anyhow::ensure!(is_usable, "{} is not a name that a certificate can have", target.host);
        Ok(Self { target, protocol, transport, trust })
    }
}

/// Routes are compared by their target, since those of one run differ in nothing else.
impl PartialEq for Route {
    fn eq(&self, other: &Self) -> bool {
        self.target == other.target
    }
}

impl Transport {
    pub fn has_tls(self) -> bool {
        matches!(self, Self::Tls | Self::Wss)
    }

    pub fn has_websocket(self) -> bool {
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
        let tls = route.trust.as_ref().map(|trust| Box::new(Tls::open(trust, &route.target)));
        Self { tls, websocket, unread: Unread::default(), output, usual_bytes: 0 }
    }

    pub fn write(&mut self, frame: &ClientFrame) {
        match &mut self.websocket {
            Some(websocket) => websocket.write(&frame.encode_to_vec(), &mut self.output),
            None => framing::encode(frame, &mut self.output),
        }
    }

    /// Queues a packet that is already encoded as it would go over TCP.
    #[inline]
    pub fn write_encoded(&mut self, packet: &[u8]) {
        if self.output.capacity() == 0 {
            self.output.reserve(self.usual_bytes as usize);
        }
        match &mut self.websocket {
            // A WebSocket message has a length of its own, so the packet's length prefix is left out.
            Some(websocket) => websocket.write(&packet[size_of::<u32>()..], &mut self.output),
            None => self.output.extend_from_slice(packet),
        }
    }

    pub fn waiting_bytes(&self) -> usize {
        self.output.len()
    }

    pub fn has_output(&self) -> bool {
        !self.output.is_empty() || self.tls.as_ref().is_some_and(|tls| tls.has_outgoing())
    }

    /// What can be sent now, which may be nothing.
    pub fn take_output(&mut self) -> Vec<u8> {
        if !self.output.is_empty() {
            self.usual_bytes = self.output.len() as u32;
        }
        match &mut self.tls {
            Some(tls) => tls.take_outgoing(&mut self.output),
            None => std::mem::take(&mut self.output),
        }
    }

    /// Hands every packet that `fresh` completes to `each`, also if it then fails.
    pub fn receive(&mut self, fresh: &[u8], route: &Route, mut each: impl FnMut(Packet)) -> Result<(), Ending> {
        let (Some(tls), Some(trust)) = (&mut self.tls, &route.trust) else {
            return self.unframe(fresh, route.protocol, each);
        };
        if tls.is_answered_in_plain(fresh) {
            let why = "the answer is not TLS; check --target and --transport";
            each(ringgate::early_goodbye(fresh).ok_or_else(|| Ending::Mismatch(why.into()))?);
            return Ok(());
        }
        let mut plain = Vec::new();
        let result = tls.decrypt(fresh, &mut plain, trust, &route.target);
        self.unframe(&plain, route.protocol, each).and(result)
    }

    fn unframe(&mut self, fresh: &[u8], protocol: Protocol, mut each: impl FnMut(Packet)) -> Result<(), Ending> {
        let mut result = Ok(());
        self.unread.feed(fresh, |bytes| {
            let mut rest = bytes;
            result = match (&mut self.websocket, protocol) {
                (Some(websocket), _) => websocket.read(&mut rest, &mut self.output, &mut each),
                (None, Protocol::Ringgate) => ringgate::read(&mut rest, &mut each),
                (None, Protocol::Nats) => nats::read(&mut rest, &mut each),
                (None, Protocol::Mqtt) => mqtt::read(&mut rest, &mut each),
            };
            bytes.len() - rest.len()
        });
        result
    }
}
