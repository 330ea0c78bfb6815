//! The gateway's end of TLS. rustls does the handshake, and all of TLS 1.2. A connection of TLS 1.3 then goes on with
//! [`Records`], which takes a twentieth of the memory and can be handed to another process.

mod handshake;
mod packing;

#[cfg(test)]
pub mod test_peers;
#[cfg(test)]
mod tests;

use ringgate_protocol::wire::Problem;
use ringgate_tls::{Flow, Records};

use super::received::Received;
pub use handshake::TlsConfig;
use handshake::{Rustls, problem};

/// The type of a handshake record, with which every TLS connection begins.
pub const FIRST_BYTE: u8 = 0x16;

pub struct Tls {
    layer: Layer,
    sealed: Sealed,
}

// One more byte would take an allocation of 256.
const _: () = assert!(size_of::<Tls>() <= 224);

#[expect(clippy::large_enum_variant, reason = "nearly every connection has the large one")]
enum Layer {
    Rustls(Box<Rustls>),
    Records(Records),
    /// The keys have been wiped, so nothing is read or written any more.
    Ended,
}

/// Encrypted bytes that wait for the socket, ahead of all other output. There seldom are any, so they are boxed.
#[derive(Default)]
#[expect(clippy::box_collection)]
struct Sealed(Option<Box<Vec<u8>>>);

impl Tls {
    pub fn new(config: &TlsConfig) -> Self {
        Self { layer: Layer::Rustls(Box::new(Rustls::new(config))), sealed: Sealed::default() }
    }

    /// Takes the whole records off `bytes`, and appends their data to `plain`, even if it then fails. The handshake's
    /// progress is noted in `received`.
    pub fn decrypt(
        &mut self,
        bytes: &mut &[u8],
        plain: &mut Vec<u8>,
        received: &mut Received,
    ) -> Result<Flow, Problem> {
        if let Layer::Rustls(rustls) = &mut self.layer {
            let result = rustls.decrypt(bytes, plain, received);
            self.sealed.push(rustls.stream.take_outgoing());
            if result? == Flow::Closed {
                return Ok(Flow::Closed);
            }
            if rustls.has_finished_tls13_handshake()
                && let Layer::Rustls(rustls) = std::mem::replace(&mut self.layer, Layer::Ended)
            {
                self.layer = Layer::Records(rustls.into_records().ok_or_else(|| problem("its keys are missing"))?);
            }
        }
        let Layer::Records(records) = &mut self.layer else {
            return Ok(Flow::Open);
        };
        let result = records.open(bytes, plain);
        if let Err(error) = result {
            let mut alert = Vec::new();
            records.fail(error, &mut alert);
            self.sealed.push(alert);
            self.layer = Layer::Ended;
        }
        result.map_err(problem)
    }

    /// Returns the bytes for the socket: those that waited, and then `plain` as records. During the handshake no data can
    /// be sent, so it is dropped.
    pub fn encrypt(&mut self, plain: &[u8]) -> Vec<u8> {
        match &mut self.layer {
            Layer::Records(records) => {
                let mut out = self.sealed.take();
                records.seal(plain, &mut out);
                return out;
            }
            Layer::Rustls(rustls) if !plain.is_empty() => {
                rustls.stream.encrypt(plain);
                self.sealed.push(rustls.stream.take_outgoing());
            }
            Layer::Rustls(_) | Layer::Ended => {}
        }
        self.sealed.take()
    }

    /// Queues the last data and a `close_notify`, and wipes the keys.
    pub fn close(&mut self, last: &[u8]) {
        let mut out = self.encrypt(last);
        match &mut self.layer {
            Layer::Records(records) => records.close(&mut out),
            Layer::Rustls(rustls) => {
                rustls.stream.close();
                out.extend(rustls.stream.take_outgoing());
            }
            Layer::Ended => {}
        }
        self.sealed.push(out);
        self.layer = Layer::Ended;
    }

    /// Wipes the keys, and forgets what waits for the socket.
    pub fn abandon(&mut self) {
        self.layer = Layer::Ended;
        self.sealed = Sealed::default();
    }

    /// Takes back the rest of a send. Its sequence numbers are used, so it goes out as it is, and first.
    pub fn handle_recalled(&mut self, rest: Vec<u8>) {
        let later = self.sealed.take();
        self.sealed.push(rest);
        self.sealed.push(later);
    }

    pub fn outgoing_bytes(&self) -> usize {
        self.sealed.bytes().len()
    }

    pub fn buffered_bytes(&self) -> usize {
        let in_rustls = if let Layer::Rustls(rustls) = &self.layer { rustls.stream.buffer_capacity() } else { 0 };
        in_rustls + self.sealed.0.as_ref().map_or(0, |bytes| bytes.capacity())
    }
}

impl Sealed {
    fn push(&mut self, bytes: Vec<u8>) {
        match &mut self.0 {
            Some(earlier) => earlier.extend(bytes),
            None => self.0 = (!bytes.is_empty()).then(|| Box::new(bytes)),
        }
    }

    fn take(&mut self) -> Vec<u8> {
        self.0.take().map_or_else(Vec::new, |bytes| *bytes)
    }

    fn bytes(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |bytes| bytes)
    }
}
