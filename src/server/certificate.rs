//! The client port's certificate, which follows its files.

use std::path::Path;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use prometheus_client::metrics::gauge::Gauge;
use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{InconsistentKeys, ServerConfig};
use tokio::signal::unix::Signal;

use crate::config::TlsFiles;

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Handshakes take whichever is current. Connections keep nothing of it, so a change drops nobody.
#[derive(Debug)]
pub struct Certificate {
    files: TlsFiles,
    current: RwLock<Arc<CertifiedKey>>,
    first: Contents,
}

/// Of the two files.
#[derive(Clone, PartialEq)]
struct Contents([Vec<u8>; 2]);

impl Certificate {
    pub fn load(files: &TlsFiles) -> anyhow::Result<Arc<Self>> {
        let first = Contents::read(files)?;
        Ok(Arc::new(Self { files: files.clone(), current: RwLock::new(first.parse(files)?), first }))
    }

    /// Sessions resume by tickets alone, so the gateway keeps nothing for them and shards share no cache.
    pub fn server_config(self: Arc<Self>) -> anyhow::Result<Arc<ServerConfig>> {
        let versions =
            ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
        let mut config = versions.with_no_client_auth().with_cert_resolver(self);
        (config.ticketer, config.session_storage) = (Ticketer::new()?, Arc::new(NoServerSessionStorage {}));
        Ok(Arc::new(config))
    }

    /// Compares contents and not times, which also notices a link that has been pointed elsewhere.
    pub async fn follow(self: Arc<Self>, mut hang_up: Signal, is_refused: Gauge) {
        let mut seen = Ok(self.first.clone());
        loop {
            let is_asked = tokio::time::timeout(CHECK_INTERVAL, hang_up.recv()).await.is_ok();
            let files = self.files.clone();
            let Ok(found) =
                tokio::task::spawn_blocking(move || Contents::read(&files).map_err(|error| format!("{error:#}"))).await
            else {
                return;
            };
            if std::mem::replace(&mut seen, found) == seen && !is_asked {
                continue;
            }
            let pair = seen.as_ref().map_err(|why| anyhow!("{why}")).and_then(|contents| contents.parse(&self.files));
            is_refused.set(pair.is_err().into());
            match pair {
                Ok(pair) => {
                    *self.current.write().expect("no holder panics") = pair;
                    tracing::info!("new handshakes now get the certificate in {}", self.files.cert.display());
                }
                Err(error) => tracing::error!("the earlier certificate stays in use: {error:#}"),
            }
        }
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.read().expect("no holder panics").clone())
    }
}

impl Contents {
    fn read(files: &TlsFiles) -> anyhow::Result<Self> {
        let read = |setting: &str, path: &Path| {
            let bytes = std::fs::read(path).with_context(|| format!("cannot read {setting} {}", path.display()))?;
            anyhow::Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
        };
        Ok(Self([read("tls.cert", &files.cert)?, read("tls.key", &files.key)?]))
    }

    /// The parser's own errors are left out, since they can quote the key.
    fn parse(&self, files: &TlsFiles) -> anyhow::Result<Arc<CertifiedKey>> {
        let ([chain, key], cert_path, key_path) = (&self.0, files.cert.display(), files.key.display());
        let chain =
            CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>().ok().filter(|chain| !chain.is_empty());
        let chain = chain.with_context(|| format!("tls.cert {cert_path} holds no whole PEM certificates"))?;
        let key = PrivateKeyDer::from_pem_slice(key).ok();
        let key = key.with_context(|| format!("tls.key {key_path} holds no PEM private key without a passphrase"))?;
        match CertifiedKey::from_der(chain, key, &default_provider()) {
            Ok(pair) => Ok(Arc::new(pair)),
            Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
                bail!("tls.key {key_path} is not the key of the first certificate in {cert_path}")
            }
            Err(error) => bail!("tls.cert {cert_path} and tls.key {key_path} cannot be used: {error}"),
        }
    }
}

impl std::fmt::Debug for Contents {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Contents(hidden)")
    }
}
