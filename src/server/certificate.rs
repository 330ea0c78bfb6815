//! Loads a port's certificate, and follows its files.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use prometheus_client::metrics::gauge::Gauge;
use ringgate_auth::pem::{Leaf, PemFile};
use ringgate_config::TlsFiles;
use ringgate_core::transport::{KeyPair, ServedCertificate};
use rustls::InconsistentKeys;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tokio::signal::unix::{Signal, SignalKind, signal};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Keeps the served certificate in step with its two files.
pub struct CertificateWatcher {
    files: TlsFiles,
    served: Arc<ServedCertificate>,
    /// The contents of the files that the served pair was made from. Comparing contents and not times also notices a
    /// symbolic link that has been pointed elsewhere.
    contents: Contents,
}

#[derive(PartialEq)]
struct Contents {
    cert: PemFile,
    key: PemFile,
}

/// Reads the files as a start does, whatever the certificate's dates.
pub fn examine(files: &TlsFiles) -> anyhow::Result<Leaf> {
    Ok(Contents::read(files)?.parse(files)?.leaf)
}

impl CertificateWatcher {
    /// Loads the certificate, even if it is out of date. The API and plain connections still work then, and the gateway
    /// becomes ready by itself once the files or the clock are put right.
    fn load(files: &TlsFiles) -> anyhow::Result<Self> {
        let contents = Contents::read(files)?;
        let served = Arc::new(ServedCertificate::new(contents.parse(files)?));
        Ok(Self { files: files.clone(), served, contents })
    }

    /// Follows the files on a task of its own, and returns the certificate that is kept in step with them.
    pub fn start(files: &TlsFiles, is_refused: Gauge) -> anyhow::Result<Arc<ServedCertificate>> {
        let watcher = Self::load(files)?;
        let served = watcher.served.clone();
        tokio::spawn(watcher.follow(signal(SignalKind::hangup())?, is_refused));
        Ok(served)
    }

    /// Checks the files every few seconds and on SIGHUP. Refused files are judged again each time, since time alone can
    /// make them valid.
    async fn follow(mut self, mut hang_up: Signal, is_refused: Gauge) {
        let (mut last_refusal, mut last_lapse) = (None, None);
        loop {
            let lapse = self.served.leaf().check_dates(SystemTime::now()).err();
            if let Some(lapse) = lapse.as_ref().filter(|_| lapse != last_lapse) {
                tracing::error!("the certificate from {} {lapse}, so clients refuse it", self.files.cert.display());
            }
            last_lapse = lapse;

            let is_asked = tokio::time::timeout(CHECK_INTERVAL, hang_up.recv()).await.is_ok();
            let files = self.files.clone();
            let Ok(found) = tokio::task::spawn_blocking(move || Contents::read(&files)).await else {
                return;
            };
            let refusal = found.and_then(|contents| self.take(contents)).err().map(|error| format!("{error:#}"));
            is_refused.set(refusal.is_some().into());
            if let Some(why) = refusal.as_ref().filter(|_| is_asked || refusal != last_refusal) {
                tracing::error!("the earlier certificate stays in use: {why}");
            }
            last_refusal = refusal;
        }
    }

    fn take(&mut self, contents: Contents) -> anyhow::Result<()> {
        if contents == self.contents {
            return Ok(());
        }
        let setting = self.files.cert_setting;
        let (pair, path, now) = (contents.parse(&self.files)?, self.files.cert.display(), SystemTime::now());
        if let Err(lapse) = pair.leaf.check_dates(now)
            && self.served.leaf().check_dates(now).is_ok()
        {
            bail!("the certificate in {setting} {path} {lapse}");
        }
        self.served.replace(pair);
        self.contents = contents;
        tracing::info!("new handshakes now get the certificate in {path}");
        Ok(())
    }
}

impl Contents {
    fn read(files: &TlsFiles) -> anyhow::Result<Self> {
        Ok(Self {
            cert: PemFile::read(files.cert_setting, &files.cert)?,
            key: PemFile::read(files.key_setting, &files.key)?,
        })
    }

    /// The PEM parser's own errors are left out, since they can quote the key.
    fn parse(&self, files: &TlsFiles) -> anyhow::Result<KeyPair> {
        let TlsFiles { cert_setting, key_setting, .. } = files;
        let (cert_path, key_path) = (files.cert.display(), files.key.display());
        let (chain, leaf) = (self.cert.certificates()?, self.cert.leaf()?);
        let key = PrivateKeyDer::from_pem_slice(self.key.text().as_bytes()).ok();
        let key =
            key.with_context(|| format!("{key_setting} {key_path} holds no PEM private key without a passphrase"))?;
        match KeyPair::new(chain, leaf, key) {
            Ok(pair) => Ok(pair),
            Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
                bail!("{key_setting} {key_path} is not the key of the first certificate in {cert_path}")
            }
            Err(error) => bail!("{cert_setting} {cert_path} and {key_setting} {key_path} cannot be used: {error}"),
        }
    }
}
