//! The certificate that handshakes get. Connections keep nothing of it, so replacing it drops nobody.

use std::sync::{Arc, RwLock};

use ringgate_auth::pem::Leaf;
use ringgate_tls::TicketKeys;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

#[derive(Debug)]
pub struct ServedCertificate(RwLock<KeyPair>);

/// A certificate with its chain and its key.
#[derive(Clone, Debug)]
pub struct KeyPair {
    pub leaf: Leaf,
    key: Arc<CertifiedKey>,
    ticket_keys: Arc<TicketKeys>,
}

impl KeyPair {
    /// `leaf` describes the first certificate of `chain`.
    pub fn new(
        chain: Vec<CertificateDer<'static>>,
        leaf: Leaf,
        key: PrivateKeyDer<'static>,
    ) -> Result<Self, rustls::Error> {
        let ticket_keys = Arc::new(TicketKeys::new(key.secret_der()));
        Ok(Self { leaf, key: Arc::new(CertifiedKey::from_der(chain, key, &default_provider())?), ticket_keys })
    }

    /// Makes a pair whose certificate is no real one.
    #[cfg(test)]
    pub(super) fn with_stand_in(leaf: Leaf, key: PrivateKeyDer<'static>) -> Self {
        let ticket_keys = Arc::new(TicketKeys::new(key.secret_der()));
        let key = default_provider().key_provider.load_private_key(key).unwrap();
        Self { leaf, key: Arc::new(CertifiedKey::new(vec![vec![0].into()], key)), ticket_keys }
    }
}

impl ServedCertificate {
    pub fn new(pair: KeyPair) -> Self {
        Self(RwLock::new(pair))
    }

    pub fn replace(&self, pair: KeyPair) {
        *self.0.write().expect("nothing panics while it has the lock") = pair;
    }

    pub fn leaf(&self) -> Leaf {
        self.0.read().expect("nothing panics while it has the lock").leaf.clone()
    }

    pub(super) fn ticket_keys(&self) -> Arc<TicketKeys> {
        self.0.read().expect("nothing panics while it has the lock").ticket_keys.clone()
    }
}

impl ResolvesServerCert for ServedCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().expect("nothing panics while it has the lock").key.clone())
    }
}
