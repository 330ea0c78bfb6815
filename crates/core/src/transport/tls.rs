//! TLS, on rustls's interface without buffers: the usual one keeps 4 KiB for every connection, idle or not.

use std::sync::Arc;

use ringgate_protocol::framing::MAX_FIRST_FRAME_BYTES;
use ringgate_protocol::wire::{Code, Problem};
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic};
use rustls::{HandshakeKind, ServerConfig};

use super::Received;

pub const FIRST_BYTE: u8 = 0x16;
const RECORD_BYTES: usize = 16 << 10;
/// What a record adds at most, with any cipher on offer.
const RECORD_OVERHEAD_BYTES: usize = 32;

pub struct Tls {
    connection: UnbufferedServerConnection,
    /// The start of a record, or of a handshake message.
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    /// After a fatal alert or our own close.
    is_over: bool,
}

#[derive(PartialEq, Eq)]
pub enum Flow {
    Open,
    /// The client has said that it will send no more.
    Closed,
}

/// How one ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handshake {
    Full,
    Resumed,
    Failed,
}

impl Tls {
    pub fn new(config: Arc<ServerConfig>) -> Self {
        let connection = UnbufferedServerConnection::new(config).expect("the fragment size is rustls's own");
        Self { connection, incoming: Vec::new(), outgoing: Vec::new(), is_over: false }
    }

    /// Adds to `plain` what `fresh` completes, also if it then fails.
    pub fn decrypt(&mut self, fresh: &[u8], plain: &mut Vec<u8>, received: &mut Received) -> Result<Flow, Problem> {
        let (was_handshaking, had_outgoing) = (self.connection.is_handshaking(), self.outgoing.len());
        self.incoming.extend_from_slice(fresh);
        let mut result =
            self.run(plain, |_, _| {}).map_err(|error| Problem::new(Code::BadFrame, format!("TLS: {error}")));
        if self.connection.is_handshaking() && self.incoming.len() > MAX_FIRST_FRAME_BYTES {
            result = Err(Problem::new(
                Code::TooLarge,
                format!("a TLS handshake message has over {MAX_FIRST_FRAME_BYTES} bytes"),
            ));
        }
        received.shook_hands = was_handshaking && self.outgoing.len() > had_outgoing;
        received.handshake = match (was_handshaking, self.connection.is_handshaking(), self.connection.handshake_kind())
        {
            (true, false, Some(HandshakeKind::Resumed)) => Some(Handshake::Resumed),
            (true, false, _) => Some(Handshake::Full),
            (true, true, _) if result.is_err() => Some(Handshake::Failed),
            _ => None,
        };
        result
    }

    /// During the handshake nothing can be said, and `plain` is dropped.
    pub fn encrypt(&mut self, plain: &[u8]) {
        if !plain.is_empty() {
            let room = plain.len() + plain.len().div_ceil(RECORD_BYTES) * RECORD_OVERHEAD_BYTES;
            self.write(|traffic, out| append(out, room, |space| traffic.encrypt(plain, space)));
        }
    }

    pub fn close(&mut self) {
        self.write(|traffic, out| append(out, RECORD_OVERHEAD_BYTES, |space| traffic.queue_close_notify(space)));
        (self.is_over, self.incoming) = (true, Vec::new());
    }

    pub fn take_outgoing(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.outgoing)
    }

    pub fn outgoing_bytes(&self) -> usize {
        self.outgoing.len()
    }

    pub fn held_bytes(&self) -> usize {
        self.incoming.capacity() + self.outgoing.capacity()
    }

    /// Every whole record has been read by now, so this reads none.
    fn write(&mut self, write: impl FnOnce(&mut WriteTraffic<ServerConnectionData>, &mut Vec<u8>)) {
        _ = self.run(&mut Vec::new(), write);
    }

    /// Goes on until rustls waits for input, and then calls `write` if the handshake is done.
    fn run(
        &mut self,
        plain: &mut Vec<u8>,
        write: impl FnOnce(&mut WriteTraffic<ServerConnectionData>, &mut Vec<u8>),
    ) -> Result<Flow, rustls::Error> {
        let (mut used, mut flow) = (0, Flow::Open);
        while !self.is_over {
            let UnbufferedStatus { discard, state } = self.connection.process_tls_records(&mut self.incoming[used..]);
            used += discard;
            match state {
                Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                    while let Some(record) = traffic.next_record().transpose()? {
                        plain.extend_from_slice(record.payload);
                        used += record.discard;
                    }
                }
                Ok(ConnectionState::EncodeTlsData(mut data)) => encode(&mut data, &mut self.outgoing),
                // It is in line for the socket, ahead of all that follows.
                Ok(ConnectionState::TransmitTlsData(data)) => data.done(),
                Ok(ConnectionState::PeerClosed) => flow = Flow::Closed,
                Ok(ConnectionState::WriteTraffic(mut traffic)) => {
                    write(&mut traffic, &mut self.outgoing);
                    break;
                }
                Ok(_) => break,
                Err(error) => {
                    self.fail(used);
                    return Err(error);
                }
            }
        }
        if used > 0 {
            self.incoming = self.incoming[used..].to_vec();
        }
        Ok(flow)
    }

    /// Sends the alert that says why.
    fn fail(&mut self, used: usize) {
        while self.connection.wants_write()
            && let Ok(ConnectionState::EncodeTlsData(mut alert)) =
                self.connection.process_tls_records(&mut self.incoming[used..]).state
        {
            encode(&mut alert, &mut self.outgoing);
        }
        (self.is_over, self.incoming) = (true, Vec::new());
    }
}

fn encode(data: &mut EncodeTlsData<ServerConnectionData>, out: &mut Vec<u8>) {
    append(out, 0, |space| {
        data.encode(space).map_err(|error| match error {
            EncodeError::InsufficientSize(size) => EncryptError::InsufficientSize(size),
            EncodeError::AlreadyEncoded => unreachable!("each is encoded once"),
        })
    });
}

/// Lets `fill` write behind `out`, in `room` bytes or as many as it asks for.
fn append(out: &mut Vec<u8>, mut room: usize, mut fill: impl FnMut(&mut [u8]) -> Result<usize, EncryptError>) {
    let start = out.len();
    loop {
        out.resize(start + room, 0);
        match fill(&mut out[start..]) {
            Ok(written) => return out.truncate(start + written),
            Err(EncryptError::InsufficientSize(needed)) => room = needed.required_size,
            // Only TLS 1.2's keys can wear out. rustls has queued its close, so the client comes back with new ones.
            Err(EncryptError::EncryptExhausted) => return out.truncate(start),
        }
    }
}
