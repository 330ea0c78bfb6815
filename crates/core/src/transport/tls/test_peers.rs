//! A gateway's TLS settings and a rustls client, for tests. The certificate is a stand-in, which the client does not check.

use std::io::{ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::SystemTime;

use aws_lc_rs::signature::Ed25519KeyPair;
use ringgate_auth::pem::Leaf;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme, SupportedCipherSuite};

use super::TlsConfig;
use crate::transport::{KeyPair, Policy, ServedCertificate};

pub static SUITES: [&SupportedCipherSuite; 3] = [
    &cipher_suite::TLS13_AES_128_GCM_SHA256,
    &cipher_suite::TLS13_AES_256_GCM_SHA384,
    &cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
];

pub struct Client {
    pub rustls: ClientConnection,
    /// All the data that it has read.
    pub plain: Vec<u8>,
}

#[derive(Debug)]
struct TrustsAll;

pub fn policy() -> Policy {
    let key = Ed25519KeyPair::generate().unwrap().to_pkcs8v1().unwrap().as_ref().to_vec();
    let leaf = Leaf { not_before: SystemTime::UNIX_EPOCH, not_after: SystemTime::UNIX_EPOCH, host: None };
    let pair = KeyPair::with_stand_in(leaf, PrivatePkcs8KeyDer::from(key).into());
    Policy { tls: Some(TlsConfig::new(Arc::new(ServedCertificate::new(pair))).unwrap()), ..Policy::default() }
}

impl Client {
    /// Its suite and the size of its records are drawn from `rng`.
    pub fn new(rng: &mut fastrand::Rng) -> Self {
        let mut provider = default_provider();
        provider.cipher_suites = vec![*rng.choice(SUITES).unwrap()];
        let versions =
            ClientConfig::builder_with_provider(provider.into()).with_protocol_versions(&[&rustls::version::TLS13]);
        let mut config =
            versions.unwrap().dangerous().with_custom_certificate_verifier(Arc::new(TrustsAll)).with_no_client_auth();
        config.max_fragment_size = rng.bool().then(|| rng.usize(32..2000));
        config.enable_secret_extraction = true;
        let mut rustls = ClientConnection::new(config.into(), "gateway".try_into().unwrap()).unwrap();
        rustls.set_buffer_limit(None);
        Self { rustls, plain: Vec::new() }
    }

    /// Returns the bytes for the socket. `plain` waits in rustls until the handshake is done.
    pub fn write(&mut self, plain: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        self.rustls.writer().write_all(plain).unwrap();
        while self.rustls.wants_write() {
            self.rustls.write_tls(&mut out).unwrap();
        }
        out
    }

    /// Returns whether the gateway has sent its `close_notify`.
    pub fn read(&mut self, mut bytes: &[u8]) -> Result<bool, Error> {
        let mut is_closed = false;
        while !bytes.is_empty() {
            assert!(self.rustls.read_tls(&mut bytes).unwrap() > 0, "bytes follow the close");
            is_closed = self.rustls.process_new_packets()?.peer_has_closed();
            let result = self.rustls.reader().read_to_end(&mut self.plain);
            assert!(result.err().is_none_or(|error| error.kind() == ErrorKind::WouldBlock));
        }
        Ok(is_closed)
    }
}

impl ServerCertVerifier for TrustsAll {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        unreachable!("the client offers only TLS 1.3")
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}
