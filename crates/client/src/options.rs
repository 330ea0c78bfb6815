//! How a client is set up and started.

use std::io;
use std::sync::Arc;

use prost::Message;
use ringgate_protocol::Id;
use ringgate_protocol::client::device::{Device, Saved};

use crate::connection::Endpoint;
use crate::driver::{Destination, Driver};
use crate::fleet::Fleet;
use crate::shared::{Handle, Shared};
use crate::tokens::Tokens;
use crate::{Client, Error, Events, Storage};

/// What a client is started from.
#[must_use]
pub struct Options {
    url: String,
    discovers: bool,
    device: String,
    tokens: Tokens,
    tls: Option<Arc<rustls::ClientConfig>>,
    /// The user that the storage belongs to. It is empty if there is no storage.
    user: String,
    storage: Option<Box<dyn Storage>>,
    cursor: Option<u64>,
    skip_backlog: bool,
}

impl Options {
    /// `url` is `tls://HOST:PORT` or `tcp://HOST:PORT`, and `device` names this installation of the app.
    ///
    /// `token` is called at the start, before a token expires, and when the gateway wants another. If it fails or takes
    /// more than a minute, it is called again after a growing wait.
    pub fn new<F, E>(url: &str, device: &str, token: impl FnMut() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: std::fmt::Display,
    {
        let (url, device, tokens) = (url.into(), device.into(), Tokens::new(token));
        let user = String::new();
        Self {
            url,
            discovers: false,
            device,
            tokens,
            tls: None,
            user,
            storage: None,
            cursor: None,
            skip_backlog: false,
        }
    }

    /// As [`new`](Self::new), for a fleet: `url` is the `https://` or `http://` address that lists its gateways.
    ///
    /// Without a path it means `/v1/gateways`. The client tries the list in order, and asks again when that is used up
    /// or old. With `https://`, or with a [`tls`](Self::tls) config, it passes over gateways listed without TLS.
    pub fn discover<F, E>(url: &str, device: &str, token: impl FnMut() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: std::fmt::Display,
    {
        Self { discovers: true, ..Self::new(url, device, token) }
    }

    /// Uses this for a `tls://` or `https://` URL and for discovered gateways, and not the system's authorities.
    pub fn tls(self, config: Arc<rustls::ClientConfig>) -> Self {
        Self { tls: Some(config), ..self }
    }

    /// Keeps the cursor and the unsent messages across a restart of the app. Each user and device needs its own.
    ///
    /// `user` is the `sub` of the tokens. It gives an author to what is queued before the first login.
    pub fn storage(self, user: &str, storage: impl Storage) -> Self {
        Self { user: user.into(), storage: Some(Box::new(storage)), ..self }
    }

    /// Starts after this seq, whatever the storage holds or the device has acked.
    pub fn after(self, seq: u64) -> Self {
        Self { cursor: Some(seq), ..self }
    }

    /// A device that has no cursor anywhere starts with new events, and not with the whole inbox.
    pub fn skip_backlog(self) -> Self {
        Self { skip_backlog: true, ..self }
    }

    /// Loads the saved state and spawns the client's task. It does not wait for a connection.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn start(mut self) -> Result<(Client, Events), Error> {
        self.device.parse::<Id>().map_err(|error| Error::Options(format!("device: {error}")))?;
        if self.storage.is_some() {
            self.user.parse::<Id>().map_err(|error| Error::Options(format!("user: {error}")))?;
        }
        let mut saved = self.load().map_err(Error::storage)?;
        if self.cursor.is_some() && self.cursor != saved.cursor {
            saved.cursor = self.cursor;
            saved.mark = 0;
        }
        let destination = match self.discovers {
            true => Destination::Fleet(Box::new(Fleet::parse(&self.url, self.tls)?)),
            false => Destination::Gateway(Endpoint::parse(&self.url, self.tls)?),
        };
        let shared = Arc::new(Shared::new(Device::new(saved, self.skip_backlog, fastrand::u64(..))));
        tokio::spawn(Driver::new(shared.clone(), destination, self.tokens, self.storage).run());
        let handle = Arc::new(Handle(shared));
        Ok((Client(handle.clone()), Events(handle)))
    }

    fn load(&mut self) -> io::Result<Saved> {
        let Some(bytes) = self.storage.as_mut().map_or(Ok(None), |storage| storage.load())? else {
            return Ok(Saved { user: self.user.clone(), device: self.device.clone(), ..Saved::default() });
        };
        let fault = match Saved::decode(bytes.as_slice()) {
            Ok(saved) if saved.user != self.user => format!("it is that of user {:?}, not {:?}", saved.user, self.user),
            Ok(saved) if saved.device == self.device => return Ok(saved),
            // Cids count for one device only, so under another a message could be stored twice.
            Ok(saved) => format!("it is that of device {:?}, not {:?}", saved.device, self.device),
            Err(error) => format!("it is damaged: {error}"),
        };
        Err(io::Error::new(io::ErrorKind::InvalidData, fault))
    }
}
