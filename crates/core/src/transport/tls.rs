//! The gateway's end of TLS. To the shared [`TlsStream`] it adds a limit on the handshake, and reports how that ended.

use std::sync::Arc;

use ringgate_protocol::framing::MAX_FIRST_FRAME_BYTES;
use ringgate_protocol::wire::{Code, Problem};
use rustls::server::UnbufferedServerConnection;
use rustls::{HandshakeKind, ServerConfig};

use super::received::{Handshake, Received};
pub use super::tls_stream::Flow;
use super::tls_stream::TlsStream;

/// The type of a handshake record, with which every TLS connection begins.
pub const FIRST_BYTE: u8 = 0x16;

pub struct Tls(TlsStream<UnbufferedServerConnection>);

impl Tls {
    pub fn new(config: Arc<ServerConfig>) -> Self {
        Self(TlsStream::new(UnbufferedServerConnection::new(config).expect("the fragment size is rustls's own")))
    }

    /// Appends to `plain` what `fresh` completes, even if it then fails, and notes the handshake's progress in `received`.
    pub fn decrypt(&mut self, fresh: &[u8], plain: &mut Vec<u8>, received: &mut Received) -> Result<Flow, Problem> {
        let stream = &mut self.0;
        let was_handshaking = stream.state().is_handshaking();
        let had_outgoing = stream.outgoing_bytes();
        let mut result =
            stream.decrypt(fresh, plain).map_err(|error| Problem::new(Code::BadFrame, format!("TLS: {error}")));
        let is_handshaking = stream.state().is_handshaking();
        if is_handshaking && stream.incoming_bytes() > MAX_FIRST_FRAME_BYTES {
            result = Err(Problem::new(
                Code::TooLarge,
                format!("a TLS handshake message has over {MAX_FIRST_FRAME_BYTES} bytes"),
            ));
        }
        received.took_handshake_step = was_handshaking && stream.outgoing_bytes() > had_outgoing;
        received.handshake = match (was_handshaking, is_handshaking, stream.state().handshake_kind()) {
            (true, false, Some(HandshakeKind::Resumed)) => Some(Handshake::Resumed),
            (true, false, _) => Some(Handshake::Full),
            (true, true, _) if result.is_err() => Some(Handshake::Failed),
            _ => None,
        };
        result
    }

    /// Queues `plain` for the client. During the handshake no data can be sent, so it is dropped.
    pub fn encrypt(&mut self, plain: &[u8]) {
        if !plain.is_empty() {
            self.0.encrypt(plain);
        }
    }

    pub fn close(&mut self) {
        self.0.close();
    }

    pub fn take_outgoing(&mut self) -> Vec<u8> {
        self.0.take_outgoing()
    }

    pub fn outgoing_bytes(&self) -> usize {
        self.0.outgoing_bytes()
    }

    pub fn buffered_bytes(&self) -> usize {
        self.0.buffer_capacity()
    }
}
