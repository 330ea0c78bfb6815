//! What the client port accepts: TLS, connections without it, and PROXY headers.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use super::tls::TlsConfig;
use crate::ranking::Ranking;

/// From where the client port takes connections without TLS.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PlainFrom {
    #[default]
    Anywhere,
    /// From loopback, and from the proxies of `proxy.trusted`.
    LoopbackAndProxies,
    Nowhere,
}

impl PlainFrom {
    /// Whether a client that connects to `address` needs TLS. Only one that connects to loopback comes from there.
    pub fn needs_tls_at(self, address: IpAddr) -> bool {
        self == Self::Nowhere || (self == Self::LoopbackAndProxies && !address.to_canonical().is_loopback())
    }
}

/// What the client port accepts.
#[derive(Default)]
pub struct Policy {
    pub tls: Option<TlsConfig>,
    pub plain_from: PlainFrom,
    /// Connections from these may begin with a PROXY header.
    pub proxies: Vec<ipnet::IpNet>,
    pub ranking: Arc<Ranking>,
    /// Says whether the process can serve clients. It is set once the process runs, and must not block.
    pub readiness: OnceLock<Box<dyn Fn() -> bool + Send + Sync>>,
}

impl Policy {
    pub fn is_ready(&self) -> bool {
        self.readiness.get().is_some_and(|is_ready| is_ready())
            && self.certificate_trouble(std::time::SystemTime::now()).is_none()
    }

    /// Why clients would refuse the certificate that is served, if they would.
    pub fn certificate_trouble(&self, now: std::time::SystemTime) -> Option<String> {
        let lapse = self.tls.as_ref()?.certificate.leaf().check_dates(now).err()?;
        Some(format!("the certificate from tls.cert {lapse}"))
    }
}
