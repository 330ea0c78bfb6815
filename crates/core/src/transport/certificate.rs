//! The certificate that handshakes get. Connections keep nothing of it, so replacing it drops nobody.

use std::sync::{Arc, RwLock};

use ringgate_auth::pem::Leaf;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

#[derive(Debug)]
pub struct ServedCertificate(RwLock<KeyPair>);

/// A certificate with its chain and its key.
#[derive(Clone, Debug)]
pub struct KeyPair {
    pub key: Arc<CertifiedKey>,
    pub leaf: Leaf,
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
}

impl ResolvesServerCert for ServedCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().expect("nothing panics while it has the lock").key.clone())
    }
}
