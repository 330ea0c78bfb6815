//! One end of a TLS connection on rustls, for the gateway and for the load generator. No I/O.
//!
//! It drives rustls's unbuffered interface, because the usual one keeps 4 KiB for every connection, idle or not.

pub use ringgate_tls::Flow;
use rustls::CommonState;
use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic};

const RECORD_BYTES: usize = 16 << 10;
/// The most bytes that a record adds to its payload, with any cipher on offer.
const RECORD_OVERHEAD_BYTES: usize = 32;

/// A server's or a client's rustls connection. rustls gives the two the same methods, but no common trait.
pub trait Side {
    type Data;
    /// Whether a failure is explained to the peer with an alert.
    const SENDS_ALERTS: bool;

    fn process<'c, 'i>(&'c mut self, incoming: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data>;
    fn state(&self) -> &CommonState;
}

pub struct TlsStream<S> {
    side: S,
    /// Received bytes that do not yet make a whole record or handshake message.
    incoming: Vec<u8>,
    /// Encrypted bytes that wait for the socket.
    outgoing: Vec<u8>,
    /// Set after a failure or our own close. Nothing is read or written from then on.
    is_over: bool,
}

impl<S: Side> TlsStream<S> {
    pub fn new(side: S) -> Self {
        Self { side, incoming: Vec::new(), outgoing: Vec::new(), is_over: false }
    }

    pub fn state(&self) -> &CommonState {
        self.side.state()
    }

    /// Takes in `fresh`, and appends the payload of each record that it completes to `plain`, even if a later record fails.
    pub fn decrypt(&mut self, fresh: &[u8], plain: &mut Vec<u8>) -> Result<Flow, rustls::Error> {
        self.incoming.extend_from_slice(fresh);
        self.run(plain, |_, _| {})
    }

    /// Queues `plain` as records. Returns false, and queues nothing, during the handshake and after the end.
    pub fn encrypt(&mut self, plain: &[u8]) -> bool {
        let room = plain.len() + plain.len().div_ceil(RECORD_BYTES) * RECORD_OVERHEAD_BYTES;
        self.write(|traffic, out| append(out, room, |space| traffic.encrypt(plain, space)))
    }

    /// Queues a `close_notify`, and ends the stream.
    pub fn close(&mut self) {
        self.write(|traffic, out| append(out, RECORD_OVERHEAD_BYTES, |space| traffic.queue_close_notify(space)));
        self.abandon();
    }

    /// Ends the stream without telling the peer.
    pub fn abandon(&mut self) {
        self.is_over = true;
        self.incoming = Vec::new();
    }

    /// Gives rustls's connection back, unless it has failed or any bytes wait in either direction.
    pub fn into_side(self) -> Option<S> {
        (!self.is_over && self.incoming.is_empty() && self.outgoing.is_empty()).then_some(self.side)
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    pub fn take_outgoing(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.outgoing)
    }

    pub fn incoming_bytes(&self) -> usize {
        self.incoming.len()
    }

    pub fn outgoing_bytes(&self) -> usize {
        self.outgoing.len()
    }

    /// Returns the memory that the two buffers take.
    pub fn buffer_capacity(&self) -> usize {
        self.incoming.capacity() + self.outgoing.capacity()
    }

    /// Calls `write` if rustls is ready for data, and returns whether it was.
    fn write(&mut self, write: impl FnOnce(&mut WriteTraffic<S::Data>, &mut Vec<u8>)) -> bool {
        let mut was_ready = false;
        // `decrypt` has read every whole record by now, so this reads none and cannot fail.
        _ = self.run(&mut Vec::new(), |traffic, out| {
            was_ready = true;
            write(traffic, out);
        });
        was_ready
    }

    /// Steps rustls until it waits for input, and then calls `write` if the handshake is done.
    fn run(
        &mut self,
        plain: &mut Vec<u8>,
        write: impl FnOnce(&mut WriteTraffic<S::Data>, &mut Vec<u8>),
    ) -> Result<Flow, rustls::Error> {
        let (mut used, mut flow) = (0, Flow::Open);
        while !self.is_over {
            let UnbufferedStatus { discard, state } = self.side.process(&mut self.incoming[used..]);
            used += discard;
            match state {
                Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                    while let Some(record) = traffic.next_record().transpose()? {
                        plain.extend_from_slice(record.payload);
                        used += record.discard;
                    }
                }
                Ok(ConnectionState::EncodeTlsData(mut data)) => encode(&mut data, &mut self.outgoing),
                // The bytes are already in `outgoing`, ahead of all that follows, so they count as sent.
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

    /// Queues the alert that tells the peer what went wrong, and ends the stream.
    fn fail(&mut self, used: usize) {
        while S::SENDS_ALERTS
            && self.state().wants_write()
            && let Ok(ConnectionState::EncodeTlsData(mut alert)) = self.side.process(&mut self.incoming[used..]).state
        {
            encode(&mut alert, &mut self.outgoing);
        }
        self.abandon();
    }
}

impl Side for UnbufferedServerConnection {
    type Data = ServerConnectionData;
    const SENDS_ALERTS: bool = true;

    fn process<'c, 'i>(&'c mut self, incoming: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(incoming)
    }

    fn state(&self) -> &CommonState {
        self
    }
}

impl Side for UnbufferedClientConnection {
    type Data = ClientConnectionData;
    const SENDS_ALERTS: bool = false;

    fn process<'c, 'i>(&'c mut self, incoming: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(incoming)
    }

    fn state(&self) -> &CommonState {
        self
    }
}

fn encode<D>(data: &mut EncodeTlsData<D>, out: &mut Vec<u8>) {
    append(out, 0, |space| {
        data.encode(space).map_err(|error| match error {
            EncodeError::InsufficientSize(size) => EncryptError::InsufficientSize(size),
            EncodeError::AlreadyEncoded => unreachable!("each is encoded once"),
        })
    });
}

/// Lets `fill` append to `out`. It gets `room` bytes at first, and more if it asks for them.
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
