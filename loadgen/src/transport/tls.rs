//! A client's end of TLS. It turns the failures of the shared [`TlsStream`] into advice for the user.

use ringgate_core::transport::tls_stream::{Flow, TlsStream};
use rustls::client::UnbufferedClientConnection;

use super::trust::Trust;
use crate::protocol::Ending;
use crate::target::Target;

/// A TLS server's answer begins with one of these record types: an alert, or a handshake message.
const FIRST_BYTES: [u8; 2] = [0x15, 0x16];

pub struct Tls {
    stream: TlsStream<UnbufferedClientConnection>,
    is_answered: bool,
}

impl Tls {
    /// Begins a handshake. Its first message is then ready in `take_outgoing`.
    pub fn open(trust: &Trust, target: &Target) -> Self {
        let mut stream = TlsStream::new(trust.connect(target));
        stream.decrypt(&[], &mut Vec::new()).expect("nothing has come that could be wrong");
        Self { stream, is_answered: false }
    }

    /// Whether `fresh` is the start of the answer, and is not TLS.
    pub fn is_answered_in_plain(&self, fresh: &[u8]) -> bool {
        !self.is_answered && fresh.first().is_some_and(|first| !FIRST_BYTES.contains(first))
    }

    /// Appends to `plain` what `fresh` completes, even if it then fails.
    pub fn decrypt(&mut self, fresh: &[u8], plain: &mut Vec<u8>, trust: &Trust, target: &Target) -> Result<(), Ending> {
        self.is_answered = true;
        match self.stream.decrypt(fresh, plain) {
            Ok(Flow::Open) if !self.stream.is_over() => Ok(()),
            Ok(_) => {
                self.stream.abandon();
                Err(Ending::Lost("the gateway closed the connection".into()))
            }
            Err(rustls::Error::InvalidCertificate(error)) => Err(Ending::Mismatch(trust.explain(&error, target))),
            Err(error) if self.stream.state().is_handshaking() => {
                Err(Ending::Mismatch(format!("the TLS handshake failed: {error}")))
            }
            Err(error) => Err(Ending::Garbled(format!("TLS: {error}"))),
        }
    }

    pub fn has_outgoing(&self) -> bool {
        self.stream.outgoing_bytes() > 0
    }

    /// Returns the bytes for the socket. Once the handshake is done they include `unsent`, which is emptied.
    pub fn take_outgoing(&mut self, unsent: &mut Vec<u8>) -> Vec<u8> {
        if !unsent.is_empty() && !self.stream.state().is_handshaking() && self.stream.encrypt(unsent) {
            *unsent = Vec::new();
        }
        self.stream.take_outgoing()
    }
}
