//! A client's TLS, on rustls's interface without buffers: the usual one keeps 4 KiB for every connection.

use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic};

use super::Trust;
use crate::protocol::Ending;
use crate::target::Target;

/// An alert, or a handshake message.
const FIRST_BYTES: [u8; 2] = [0x15, 0x16];

pub struct Tls {
    connection: UnbufferedClientConnection,
    /// The start of a record, or of a handshake message.
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    is_answered: bool,
    is_over: bool,
}

impl Tls {
    pub fn open(trust: &Trust, target: &Target) -> Self {
        let (incoming, outgoing) = Default::default();
        let mut tls =
            Self { connection: trust.connect(target), incoming, outgoing, is_answered: false, is_over: false };
        tls.run(&mut Vec::new(), &mut Vec::new()).expect("nothing has come that could be wrong");
        tls
    }

    /// Whether `fresh` is the start of the answer, and is not TLS.
    pub fn is_answered_in_plain(&self, fresh: &[u8]) -> bool {
        !self.is_answered && fresh.first().is_some_and(|first| !FIRST_BYTES.contains(first))
    }

    /// Adds to `plain` what `fresh` completes, also if it then fails.
    pub fn decrypt(&mut self, fresh: &[u8], plain: &mut Vec<u8>, trust: &Trust, target: &Target) -> Result<(), Ending> {
        self.is_answered = true;
        self.incoming.extend_from_slice(fresh);
        match self.run(plain, &mut Vec::new()) {
            Ok(()) if self.is_over => Err(Ending::Lost("the gateway closed the connection".into())),
            Ok(()) => Ok(()),
            Err(rustls::Error::InvalidCertificate(error)) => Err(Ending::Mismatch(trust.explain(&error, target))),
            Err(error) if self.connection.is_handshaking() => {
                Err(Ending::Mismatch(format!("the TLS handshake failed: {error}")))
            }
            Err(error) => Err(Ending::Garbled(format!("TLS: {error}"))),
        }
    }

    pub fn has_outgoing(&self) -> bool {
        !self.outgoing.is_empty()
    }

    /// Takes `unsent` too, once the handshake is done.
    pub fn take_outgoing(&mut self, unsent: &mut Vec<u8>) -> Vec<u8> {
        if !unsent.is_empty() && !self.connection.is_handshaking() {
            // Every whole record has been read by now, so this reads none and cannot fail.
            _ = self.run(&mut Vec::new(), unsent);
        }
        std::mem::take(&mut self.outgoing)
    }

    /// Goes on until rustls waits for input.
    fn run(&mut self, plain: &mut Vec<u8>, unsent: &mut Vec<u8>) -> Result<(), rustls::Error> {
        let mut used = 0;
        while !self.is_over {
            let UnbufferedStatus { discard, state } = self.connection.process_tls_records(&mut self.incoming[used..]);
            used += discard;
            match state.inspect_err(|_| self.is_over = true)? {
                ConnectionState::ReadTraffic(mut traffic) => {
                    while let Some(record) = traffic.next_record().transpose()? {
                        plain.extend_from_slice(record.payload);
                        used += record.discard;
                    }
                }
                ConnectionState::EncodeTlsData(mut data) => encode(&mut data, &mut self.outgoing),
                // It is in line for the socket, ahead of all that follows.
                ConnectionState::TransmitTlsData(data) => data.done(),
                ConnectionState::PeerClosed => self.is_over = true,
                ConnectionState::WriteTraffic(mut traffic) if !unsent.is_empty() => {
                    encrypt(&mut traffic, &std::mem::take(unsent), &mut self.outgoing);
                    break;
                }
                _ => break,
            }
        }
        if used > 0 {
            self.incoming = self.incoming[used..].to_vec();
        }
        Ok(())
    }
}

/// Like the next, it learns the size from a first try without room.
fn encode(data: &mut EncodeTlsData<ClientConnectionData>, out: &mut Vec<u8>) {
    if let Err(EncodeError::InsufficientSize(needed)) = data.encode(&mut []) {
        let start = out.len();
        out.resize(start + needed.required_size, 0);
        data.encode(&mut out[start..]).expect("it has the room that it asked for");
    }
}

fn encrypt(traffic: &mut WriteTraffic<ClientConnectionData>, plain: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    loop {
        match traffic.encrypt(plain, &mut out[start..]) {
            Ok(written) => return out.truncate(start + written),
            Err(EncryptError::InsufficientSize(needed)) => out.resize(start + needed.required_size, 0),
            // Only TLS 1.2's keys can wear out. rustls has queued its close, so the client comes back with new ones.
            Err(EncryptError::EncryptExhausted) => return out.truncate(start),
        }
    }
}
