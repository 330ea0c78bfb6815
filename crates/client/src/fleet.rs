//! The gateways behind a discovery URL: which one is next, and whether the token may go there.

use std::io;
use std::sync::Arc;

use ringgate_protocol::Now;
use ringgate_protocol::client::discovery::{Entry, Rotation};
use rustls::ClientConfig;

use crate::Error;
use crate::connection::{Connection, Endpoint, trusting_the_system};
use crate::directory::Directory;

pub struct Fleet {
    pub directory: Directory,
    pub rotation: Rotation<Entry>,
    /// The system's authorities are loaded only when they are needed: a host without TLS may have none.
    trust: Option<Arc<ClientConfig>>,
    requires_tls: bool,
}

impl Fleet {
    pub fn parse(url: &str, mut trust: Option<Arc<ClientConfig>>) -> Result<Self, Error> {
        let directory = Directory::parse(url, || load(&mut trust))?;
        // By now there is a config if the URL is https or the app gave one. Either way the app expects TLS.
        Ok(Self { directory, rotation: Rotation::default(), requires_tls: trust.is_some(), trust })
    }

    /// Begins a connection to the next gateway. Returns `None` if a list has to be fetched first.
    pub fn connect(&mut self, now: Now) -> Option<impl Future<Output = io::Result<Connection>> + use<>> {
        let entry = self.rotation.take_next(now)?.clone();
        let endpoint = self.endpoint(&entry);
        Some(async move {
            let connection = async { endpoint?.connect().await }.await;
            connection.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", entry.address)))
        })
    }

    fn endpoint(&mut self, Entry { address, tls }: &Entry) -> io::Result<Endpoint> {
        let invalid = |why| io::Error::new(io::ErrorKind::InvalidData, why);
        if self.requires_tls && !tls {
            return Err(invalid("passed over, since it is listed without TLS and the token would go in the clear"));
        }
        let config = tls.then(|| load(&mut self.trust)).transpose().map_err(io::Error::other)?;
        Endpoint::new(&address.host, address.port, config).ok_or_else(|| invalid("that is not a host's name"))
    }
}

fn load(trust: &mut Option<Arc<ClientConfig>>) -> Result<Arc<ClientConfig>, Error> {
    let config = trust.take().map_or_else(trusting_the_system, Ok)?;
    Ok(trust.insert(config).clone())
}
