//! A connection while rustls has it, and how its secrets are taken out of rustls.

use std::fmt;
use std::sync::{Arc, OnceLock};

use ringgate_protocol::framing::MAX_FIRST_FRAME_BYTES;
use ringgate_protocol::wire::{Code, Problem};
use ringgate_tls::{Direction, Flow, Records, State, TICKET_LIFETIME_S, TicketKeys, record_length};
use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::pki_types::UnixTime;
use rustls::server::{NoServerSessionStorage, ProducesTickets, UnbufferedServerConnection};
use rustls::{HandshakeKind, KeyLog, ProtocolVersion, ServerConfig};
use zeroize::Zeroizing;

use crate::transport::certificate::ServedCertificate;
use crate::transport::received::{Handshake, Received};
use crate::transport::tls_stream::TlsStream;

/// What all of a gateway's handshakes share.
pub struct TlsConfig {
    pub certificate: Arc<ServedCertificate>,
    rustls: ServerConfig,
}

pub struct Rustls {
    pub stream: TlsStream<UnbufferedServerConnection>,
    secrets: Arc<Secrets>,
}

/// One connection's key log and maker of tickets. Key updates need the traffic secrets, which rustls gives only to a key
/// log. Having those also shows that a ticket is for TLS 1.3, which rustls does not tell.
struct Secrets {
    of_client: OnceLock<Zeroizing<Vec<u8>>>,
    of_server: OnceLock<Zeroizing<Vec<u8>>>,
    tls13_tickets: Arc<TicketKeys>,
    /// The keys for TLS 1.2 are random, and never leave the process.
    tls12_tickets: Arc<dyn ProducesTickets>,
}

impl TlsConfig {
    /// Sessions resume by tickets alone, so the gateway keeps nothing for them and shards share no cache.
    pub fn new(certificate: Arc<ServedCertificate>) -> Result<Self, rustls::Error> {
        let versions =
            ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
        let mut rustls = versions.with_no_client_auth().with_cert_resolver(certificate.clone());
        rustls.ticketer = Ticketer::new()?;
        rustls.session_storage = Arc::new(NoServerSessionStorage {});
        rustls.enable_secret_extraction = true;
        Ok(Self { certificate, rustls })
    }
}

impl Rustls {
    pub fn new(config: &TlsConfig) -> Self {
        let secrets = Arc::new(Secrets {
            of_client: OnceLock::new(),
            of_server: OnceLock::new(),
            tls13_tickets: config.certificate.ticket_keys(),
            tls12_tickets: config.rustls.ticketer.clone(),
        });
        let mut own = config.rustls.clone();
        own.key_log = secrets.clone();
        own.ticketer = secrets.clone();
        let connection = UnbufferedServerConnection::new(own.into()).expect("the fragment size is rustls's own");
        Self { stream: TlsStream::new(connection), secrets }
    }

    /// Gives rustls what is for it of `bytes`. After a handshake of TLS 1.3, that is nothing more.
    pub fn decrypt(
        &mut self,
        bytes: &mut &[u8],
        plain: &mut Vec<u8>,
        received: &mut Received,
    ) -> Result<Flow, Problem> {
        // rustls gets one record at a time, so that it reads nothing behind the client's `Finished`.
        while self.stream.state().is_handshaking() {
            // A record that is too long is rustls's to refuse.
            let length = record_length(bytes).unwrap_or(Some(bytes.len()));
            let Some(record) = length.and_then(|length| bytes.split_off(..length)) else {
                return Ok(Flow::Open);
            };
            let result = self.take_handshake_record(record, plain);
            received.took_handshake_step |= self.stream.outgoing_bytes() > 0;
            received.handshake = match self.stream.state().handshake_kind() {
                _ if self.stream.state().is_handshaking() => result.is_err().then_some(Handshake::Failed),
                Some(HandshakeKind::Resumed) => Some(Handshake::Resumed),
                _ => Some(Handshake::Full),
            };
            if result? == Flow::Closed {
                return Ok(Flow::Closed);
            }
        }
        if self.has_finished_tls13_handshake() {
            return Ok(Flow::Open);
        }
        self.stream.decrypt(std::mem::take(bytes), plain).map_err(problem)
    }

    pub fn has_finished_tls13_handshake(&self) -> bool {
        let state = self.stream.state();
        !state.is_handshaking() && state.protocol_version() == Some(ProtocolVersion::TLSv1_3)
    }

    /// Goes on from a finished handshake of TLS 1.3. The caller has taken the outgoing bytes, whose tickets have used
    /// the first sequence numbers.
    pub fn into_records(self) -> Option<Records> {
        let suite = self.stream.state().negotiated_cipher_suite()?.suite().into();
        let (extracted, _) = self.stream.into_side()?.dangerous_into_kernel_connection().ok()?;
        Records::new(State {
            suite,
            receiving: Direction { secret: self.secrets.of_client.get()?, seq: extracted.rx.0 },
            sending: Direction { secret: self.secrets.of_server.get()?, seq: extracted.tx.0 },
            owes_update: false,
            update_bytes: 0,
        })
    }

    fn take_handshake_record(&mut self, record: &[u8], plain: &mut Vec<u8>) -> Result<Flow, Problem> {
        let flow = self.stream.decrypt(record, plain).map_err(problem)?;
        if self.stream.incoming_bytes() > MAX_FIRST_FRAME_BYTES {
            let reason = format!("a TLS handshake message has over {MAX_FIRST_FRAME_BYTES} bytes");
            return Err(Problem::new(Code::TooLarge, reason));
        }
        Ok(flow)
    }
}

impl Secrets {
    fn slot(&self, label: &str) -> Option<&OnceLock<Zeroizing<Vec<u8>>>> {
        match label {
            "CLIENT_TRAFFIC_SECRET_0" => Some(&self.of_client),
            "SERVER_TRAFFIC_SECRET_0" => Some(&self.of_server),
            _ => None,
        }
    }

    fn is_tls13(&self) -> bool {
        self.of_server.get().is_some()
    }
}

impl KeyLog for Secrets {
    fn will_log(&self, label: &str) -> bool {
        self.slot(label).is_some()
    }

    fn log(&self, label: &str, _client_random: &[u8], secret: &[u8]) {
        if let Some(slot) = self.slot(label) {
            slot.get_or_init(|| Zeroizing::new(secret.into()));
        }
    }
}

impl ProducesTickets for Secrets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        if self.is_tls13() { TICKET_LIFETIME_S } else { self.tls12_tickets.lifetime() }
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        match self.is_tls13() {
            true => self.tls13_tickets.seal(session, UnixTime::now().as_secs()),
            false => self.tls12_tickets.encrypt(session),
        }
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.tls13_tickets.open(ticket, UnixTime::now().as_secs()).or_else(|| self.tls12_tickets.decrypt(ticket))
    }
}

/// rustls asks for this trait. It shows no secret.
impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}

pub fn problem(error: impl fmt::Display) -> Problem {
    Problem::new(Code::BadFrame, format!("TLS: {error}"))
}
