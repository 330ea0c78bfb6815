//! TLS to the gateway on this machine, which must hold the very certificate in `tls.cert`.
//!
//! Names and authorities cannot tell: the certificate names the public host, and the commands connect to loopback.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

use crate::pem::PemFile;

/// Accepts the certificate that `check` does, whatever its names and dates, from a peer that proves to have its key.
struct Pinned<F> {
    check: F,
    algorithms: WebPkiSupportedAlgorithms,
}

/// A client that accepts only the certificate in `file`, which `setting` names.
pub fn only(setting: &'static str, file: &Path) -> anyhow::Result<Arc<ClientConfig>> {
    let file = file.to_owned();
    let read = move |file: &Path| PemFile::read(setting, file)?.certificates();
    read(&file)?;
    // The file is read at each handshake, so that a running command outlasts a renewal.
    client_config(move |presented| {
        if read(&file).is_ok_and(|chain| chain[0] == *presented) {
            return Ok(());
        }
        Err(Error::General(format!("the gateway's certificate is not the one in {}", file.display())))
    })
}

/// A client that accepts the certificates that `check` does.
pub fn client_config(
    check: impl Fn(&CertificateDer) -> Result<(), Error> + Send + Sync + 'static,
) -> anyhow::Result<Arc<ClientConfig>> {
    let provider = crypto::aws_lc_rs::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(pinned(check)).with_no_client_auth().into())
}

pub fn pinned(
    check: impl Fn(&CertificateDer) -> Result<(), Error> + Send + Sync + 'static,
) -> Arc<dyn ServerCertVerifier> {
    Arc::new(Pinned { check, algorithms: crypto::aws_lc_rs::default_provider().signature_verification_algorithms })
}

impl<F> std::fmt::Debug for Pinned<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Pinned")
    }
}

impl<F: Fn(&CertificateDer) -> Result<(), Error> + Send + Sync> ServerCertVerifier for Pinned<F> {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        (self.check)(presented).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
