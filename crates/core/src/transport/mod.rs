//! Bytes to frames and back, for one connection. No I/O.
//!
//! What arrives passes through the layers that its first bytes call for: a PROXY header, TLS, and then either TCP
//! framing or HTTP and WebSocket. It comes out as one kind of stream, each frame behind its 4-byte length.
//!
//! Invariants:
//! - Frames that are written while a send is in flight gather into the next one.
//! - With nothing half read and nothing to write, a wire owns no memory but its TLS keys.

pub mod tls_stream;

mod certificate;
mod encoding;
mod fault;
mod gateways;
mod health;
mod http;
mod incoming;
mod json;
mod output;
mod packing;
mod policy;
mod proxy;
mod received;
mod tls;
mod websocket;

#[cfg(test)]
mod tests;

use std::net::IpAddr;

use bytes::Bytes;
use ringgate_protocol::Seq;
use ringgate_protocol::framing::Unread;
use ringgate_protocol::scan::SignalRef;
use ringgate_protocol::wire::{ServerFrame, server_frame::Kind};

use crate::ledger::{Entry, SharedFrame};
pub use certificate::{KeyPair, ServedCertificate};
pub use encoding::{Decoded, Format};
pub use fault::Fault;
use incoming::Partial;
use output::Output;
pub use output::Piece;
pub use policy::{PlainFrom, Policy};
pub use received::{Handshake, Received};
use tls::Tls;
pub use tls::TlsConfig;
#[cfg(test)]
pub use tls::test_peers;

/// Output of this size grows eightfold when it is nearly full.
const RUN_BYTES: std::ops::RangeInclusive<usize> = 512..=8192;
const SENT_AND_EVENTS_BYTES: usize = 512;

/// One connection's transport: its layers, what is half read in them, and what waits to be sent.
#[derive(Default)]
pub struct Wire {
    /// Frames that are out of their layers, and not yet taken.
    pub unread: Unread,
    partial: Option<Box<Partial>>,
    tls: Option<Box<Tls>>,
    /// The frames that wait to be sent. They are encrypted only when they are taken.
    output: Output,
    /// The memory that the send in flight takes, which is never 0.
    in_flight_bytes: u32,
    stage: Stage,
    /// The socket's peer is neither loopback nor a trusted proxy.
    is_remote: bool,
    /// `output` may begin with the rest of a frame whose start has gone out.
    begins_midway: bool,
    /// The client has ended its WebSocket or its TLS, or has had its answer over HTTP, and what it sends now is dropped.
    has_ended: bool,
    /// What a WebSocket's close frame is to be answered with, or 0.
    close_code: u16,
}

/// How much is known of the transport.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    MaybeProxied,
    #[default]
    Unknown,
    Http,
    Framed(Format),
}

impl Wire {
    pub fn accepted_from(peer: IpAddr, policy: &Policy) -> Self {
        let is_proxy = policy.proxies.iter().any(|network| network.contains(&peer.to_canonical()));
        let is_remote = !is_proxy && !peer.to_canonical().is_loopback();
        Self { stage: if is_proxy { Stage::MaybeProxied } else { Stage::Unknown }, is_remote, ..Self::default() }
    }

    /// How frames are encoded on this wire. Until that is known, it is taken to be TCP's format.
    pub fn format(&self) -> Format {
        if let Stage::Framed(format) = self.stage { format } else { Format::Tcp }
    }

    pub fn write(&mut self, frame: &ServerFrame) {
        // A `Sent` is followed by the sender's own event, which would otherwise make the buffer grow at once.
        if self.output.own_bytes() == 0 && matches!(frame.kind, Some(Kind::Sent(_))) {
            self.output.tail().reserve(SENT_AND_EVENTS_BYTES);
        }
        self.format().encode(frame, self.output.tail());
    }

    #[inline(always)]
    pub fn write_signal(&mut self, signal: SignalRef) {
        let (format, output) = (self.format(), self.output.tail());
        // A long run of signals would otherwise be copied at every doubling.
        if RUN_BYTES.contains(&output.len()) && output.capacity() - output.len() < *RUN_BYTES.start() {
            output.reserve_exact(output.len() * 7);
        }
        format.encode_signal(signal, output);
    }

    /// Queues frames that are already in this wire's format, without copying them.
    pub fn write_encoded(&mut self, frames: Bytes) {
        self.output.push_shared(frames);
    }

    /// Writes `frames` until the backlog has reached `limit`, and returns how many.
    pub fn write_shared<'a>(&mut self, frames: impl Iterator<Item = &'a SharedFrame> + Clone, limit: usize) -> usize {
        let (format, room) = (self.format(), limit.saturating_sub(self.backlog_bytes()));
        let frames = frames.map(|shared| shared.encoded(format as usize, |frame, bytes| format.encode(frame, bytes)));
        // The frames are measured first, so that the buffer is made once.
        let (mut count, mut bytes, mut measured) = (0, 0, frames.clone());
        while bytes < room
            && let Some(frame) = measured.next()
        {
            (count, bytes) = (count + 1, bytes + frame.len());
        }
        let output = self.output.tail();
        output.reserve(bytes);
        frames.take(count).for_each(|frame| output.extend_from_slice(frame));
        count
    }

    pub fn write_event(&mut self, entry: Entry, prev_seq: Seq) {
        self.format().encode_event(entry, prev_seq, self.output.tail());
    }

    pub fn write_websocket_ping(&mut self) {
        websocket::write_ping(self.output.tail());
    }

    /// Writes why the connection ends, as a `Goodbye` or an HTTP refusal. Nothing is written afterwards.
    pub fn write_goodbye(&mut self, Fault { problem, status }: Fault) {
        if self.stage == Stage::Http {
            http::write_refusal(status, &problem, self.output.tail());
        } else {
            self.close_code = status.unwrap_or_else(|| websocket::close_code(problem.code()));
            self.write(&Kind::Goodbye(problem).into());
        }
        self.finish();
    }

    /// Ends each layer in its own way, and forgets what is half read. Nothing is written afterwards.
    pub fn finish(&mut self) {
        if self.format().is_websocket() && self.close_code != 0 {
            websocket::write_close(self.close_code, self.output.tail());
        }
        if let Some(tls) = &mut self.tls {
            tls.close(&std::mem::take(&mut self.output).to_vec());
        }
        (self.unread, self.partial) = Default::default();
    }

    /// The bytes to send now, if there are any and the last send is done.
    pub fn take_output(&mut self) -> Option<Piece> {
        if self.is_sending() || self.backlog_bytes() == 0 {
            return None;
        }
        let mut bytes = self.output.take_first();
        self.begins_midway = false;
        if let Some(tls) = &mut self.tls {
            bytes = Piece::Own(tls.encrypt(&bytes));
        }
        self.in_flight_bytes = if bytes.is_empty() { 0 } else { bytes.own_bytes().try_into().unwrap_or(u32::MAX) };
        self.is_sending().then_some(bytes)
    }

    pub fn handle_flushed(&mut self) {
        self.in_flight_bytes = 0;
    }

    /// Forgets the frames that have not begun to go out.
    pub fn discard_output(&mut self) {
        if !self.begins_midway {
            self.output = Output::default();
        }
    }

    /// Forgets all output and wipes the TLS keys, since nothing more will go out.
    pub fn abandon_output(&mut self) {
        (self.output, self.begins_midway) = (Output::default(), false);
        if let Some(tls) = &mut self.tls {
            tls.abandon();
        }
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    pub fn is_sending(&self) -> bool {
        self.in_flight_bytes > 0
    }

    /// Whether a send is in flight, or anything waits behind one.
    pub fn has_unsent_output(&self) -> bool {
        self.is_sending() || self.backlog_bytes() > 0
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn is_between_frames(&self) -> bool {
        self.unread.is_empty() && self.partial.is_none()
    }

    /// How many bytes wait behind the send in flight.
    pub fn backlog_bytes(&self) -> usize {
        self.output.len() + self.tls.as_ref().map_or(0, |tls| tls.outgoing_bytes())
    }

    pub fn buffered_bytes(&self) -> usize {
        let layers = self
            .partial
            .iter()
            .map(|partial| partial.buffered_bytes())
            .chain(self.tls.iter().map(|tls| tls.buffered_bytes()));
        self.unread.held_bytes() + self.output.own_bytes() + self.in_flight_bytes as usize + layers.sum::<usize>()
    }
}
