//! The gateway's client port, with the name that it was given by.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use ringgate_config::values;

/// If every connection has failed for this long from the start, the address is taken to be wrong.
pub const FIRST_CONTACT_PATIENCE: Duration = Duration::from_secs(3);
use rustls::pki_types::ServerName;

#[derive(Clone, PartialEq)]
pub struct Target {
    pub address: SocketAddr,
    /// The host as it was given, which a certificate has to name. An IPv6 address has no brackets.
    pub host: String,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self, String> {
        let address = values::address(text)?;
        let (host, _) = text.trim().rsplit_once(':').expect("an address has a port");
        Ok(Self { address, host: host.trim_matches(['[', ']']).into() })
    }

    pub fn server_name(&self) -> Option<ServerName<'static>> {
        ServerName::try_from(self.host.clone()).ok()
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self { address, host: address.ip().to_string() }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, port) = (&self.host, self.address.port());
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
