//! Which certificate a run's TLS accepts: exactly the gateway's own, or one that an authority gave to the target.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use ringgate_auth::pem::PemFile;
use ringgate_auth::pinning::pinned;
use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, UnbufferedClientConnection, WebPkiServerVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{CertificateError, CipherSuite, ClientConfig, RootCertStore};

use super::tickets::Tickets;
use crate::target::Target;

#[derive(Clone)]
pub struct Trust {
    config: Arc<ClientConfig>,
    /// What to say of a certificate that is not accepted.
    complaint: String,
    checks_name: bool,
}

impl Trust {
    /// Trusts only the first certificate in the gateway's `tls.cert`.
    pub fn in_certificate(path: &Path) -> anyhow::Result<Self> {
        let certificate = PemFile::read("tls.cert", path)?.certificates()?.remove(0);
        let verifier = pinned(move |presented| {
            if *presented == certificate {
                Ok(())
            } else {
                Err(CertificateError::ApplicationVerificationFailure.into())
            }
        });
        let complaint = format!(
            "the gateway's certificate is not the one in tls.cert {}; name its authority with --ca FILE",
            path.display()
        );
        Self::new(verifier, complaint, false)
    }

    pub fn in_authorities(path: &Path) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        for certificate in PemFile::read("--ca", path)?.certificates()? {
            roots.add(certificate).with_context(|| format!("--ca {} cannot be used", path.display()))?;
        }
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), default_provider().into()).build()?;
        let complaint = format!("--ca {} does not vouch for the gateway's certificate", path.display());
        Self::new(verifier, complaint, true)
    }

    /// Lets the clients resume the sessions of earlier ones.
    pub fn resuming(mut self) -> Self {
        Arc::make_mut(&mut self.config).resumption = Resumption::store(Arc::new(Tickets::default()));
        self
    }

    /// Returns the config for requests for lists of gateways. Those are not what a run measures, so they may resume
    /// sessions.
    pub fn for_https(&self) -> ClientConfig {
        let mut config = ClientConfig::clone(&self.config);
        config.resumption = Resumption::default();
        config
    }

    pub(super) fn connect(&self, target: &Target) -> UnbufferedClientConnection {
        let name = target.server_name().expect("its route has checked it");
        UnbufferedClientConnection::new(self.config.clone(), name).expect("the settings are rustls's own")
    }

    pub(super) fn explain(&self, error: &CertificateError, target: &Target) -> String {
        let name = if self.checks_name { format!(" as {}", target.host) } else { String::new() };
        match error {
            CertificateError::ApplicationVerificationFailure => format!("{}{name}", self.complaint),
            _ => format!("{}{name}: {error}", self.complaint),
        }
    }

    fn new(verifier: Arc<dyn ServerCertVerifier>, complaint: String, checks_name: bool) -> anyhow::Result<Self> {
        // Browsers and phones ask for AES-128 first, where rustls would ask for AES-256.
        let mut provider = default_provider();
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        let versions = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        let mut config = versions.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
        // By default every login costs the gateway a full handshake, as that of a new client does.
        config.resumption = Resumption::disabled();
        Ok(Self { config: Arc::new(config), complaint, checks_name })
    }
}
