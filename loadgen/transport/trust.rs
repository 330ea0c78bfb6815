//! Which certificate a run's TLS accepts: exactly the gateway's own, or one that an authority gave to the target.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use ringgate::cli::trust::pinned;
use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, UnbufferedClientConnection, WebPkiServerVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{CertificateError, ClientConfig, RootCertStore};

use crate::target::Target;

pub struct Trust {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
    /// What to say of a certificate that is not accepted.
    complaint: String,
}

impl Trust {
    /// The first certificate in the gateway's `tls.cert`.
    pub fn in_certificate(path: &Path, target: &Target) -> anyhow::Result<Self> {
        let certificate = read_certificates("tls.cert", path)?.remove(0);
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
        Self::new(verifier, target, complaint)
    }

    pub fn in_authorities(path: &Path, target: &Target) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        for certificate in read_certificates("--ca", path)? {
            roots.add(certificate).with_context(|| format!("--ca {} cannot be used", path.display()))?;
        }
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), default_provider().into()).build()?;
        let complaint =
            format!("--ca {} does not vouch for the gateway's certificate as {}", path.display(), target.host);
        Self::new(verifier, target, complaint)
    }

    pub(super) fn connect(&self) -> UnbufferedClientConnection {
        UnbufferedClientConnection::new(self.config.clone(), self.name.clone()).expect("the settings are rustls's own")
    }

    pub(super) fn explain(&self, error: &CertificateError) -> String {
        match error {
            CertificateError::ApplicationVerificationFailure => self.complaint.clone(),
            _ => format!("{}: {error}", self.complaint),
        }
    }

    fn new(verifier: Arc<dyn ServerCertVerifier>, target: &Target, complaint: String) -> anyhow::Result<Self> {
        let name = ServerName::try_from(target.host.clone())
            .map_err(|_| anyhow!("--target {} is not a name that a certificate can have", target.host))?;
        let versions =
            ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
        let mut config = versions.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
        // The clients would resume each other's sessions, and spare the gateway what a real crowd costs it.
        config.resumption = Resumption::disabled();
        Ok(Self { config: Arc::new(config), name, complaint })
    }
}

/// At least one. The parser's own errors are left out, since they can quote a key in the same file.
fn read_certificates(source: &str, path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {source} {}", path.display()))?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let found = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>().ok();
    (found.filter(|found| !found.is_empty()))
        .with_context(|| format!("{source} {} holds no whole PEM certificates", path.display()))
}
