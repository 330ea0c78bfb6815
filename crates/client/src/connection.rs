//! One connection to the gateway: frames in and out, over TCP or TLS.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use ringgate_protocol::client::discovery::HostPort;
use ringgate_protocol::framing::{self, Unread};
use ringgate_protocol::wire::{ClientFrame, ServerFrame, client_frame::Kind};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::Error;

/// Past this many unwritten bytes, signals are dropped. The window bounds all else.
const SIGNAL_BACKLOG_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Endpoint {
    host: String,
    port: u16,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

pub struct Connection {
    stream: Pin<Box<dyn Stream>>,
    unread: Unread,
    unwritten: Vec<u8>,
    written: usize,
}

pub trait Stream: AsyncRead + AsyncWrite + Send {}

impl<S: AsyncRead + AsyncWrite + Send> Stream for S {}

impl Endpoint {
    pub fn parse(url: &str, config: Option<Arc<ClientConfig>>) -> Result<Self, Error> {
        let bad = || Error::Options(format!("{url:?} is not tls://HOST:PORT or tcp://HOST:PORT"));
        let (scheme, address) = url.split_once("://").ok_or_else(bad)?;
        let HostPort { host, port } = address.to_owned().try_into().map_err(|_| bad())?;
        let tls = match (scheme, config) {
            ("tcp", None) => None,
            ("tcp", Some(_)) => return Err(Error::Options(format!("a TLS config needs tls://, not {url:?}"))),
            ("tls", Some(config)) => Some(config),
            ("tls", None) => Some(trusting_the_system()?),
            _ => return Err(bad()),
        };
        Self::new(&host, port, tls).ok_or_else(bad)
    }

    /// Returns `None` if `host` is neither a name nor an IP address.
    pub fn new(host: &str, port: u16, tls: Option<Arc<ClientConfig>>) -> Option<Self> {
        let name = ServerName::try_from(host.to_owned()).ok()?;
        Some(Self { host: host.into(), port, tls: tls.map(|config| (config.into(), name)) })
    }

    /// Opens a connection that carries frames. It has not logged in yet.
    pub async fn connect(self) -> io::Result<Connection> {
        Ok(Connection { stream: self.open().await?, unread: Unread::default(), unwritten: Vec::new(), written: 0 })
    }

    /// Opens a plain byte stream, with the TLS handshake done if there is one. The gateway list is fetched over this.
    pub async fn open(self) -> io::Result<Pin<Box<dyn Stream>>> {
        let socket = TcpStream::connect((self.host, self.port)).await?;
        socket.set_nodelay(true)?;
        Ok(match self.tls {
            Some((connector, name)) => Box::pin(connector.connect(name, socket).await?),
            None => Box::pin(socket),
        })
    }
}

impl Connection {
    pub fn queue(&mut self, frame: &ClientFrame) {
        if !matches!(frame.kind, Some(Kind::Signal(_))) || self.unwritten.len() - self.written < SIGNAL_BACKLOG_BYTES {
            framing::encode(frame, &mut self.unwritten);
        }
    }

    /// Writes what is queued, until a read has added what it can to `frames`. It is safe to cancel.
    pub async fn exchange(&mut self, frames: &mut Vec<ServerFrame>) -> io::Result<()> {
        poll_fn(|context| {
            // Reading goes on after a failed write, since a goodbye may say why. It finds the end soon enough.
            if let Poll::Ready(Err(_)) = self.poll_write(context) {
                (self.unwritten, self.written) = (Vec::new(), 0);
            }
            let mut bytes = [0; 16 << 10];
            let mut buffer = ReadBuf::new(&mut bytes);
            ready!(self.stream.as_mut().poll_read(context, &mut buffer))?;
            if buffer.filled().is_empty() {
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")));
            }
            let decoded = self.unread.frames(buffer.filled(), |frame| frames.push(frame));
            Poll::Ready(decoded.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error)))
        })
        .await
    }

    /// Closes the connection, and waits for the gateway to close its end. To close with bytes unread would reset the
    /// connection, and lose the last ack.
    pub async fn close(mut self) -> io::Result<()> {
        poll_fn(|context| self.poll_write(context)).await?;
        poll_fn(|context| self.stream.as_mut().poll_shutdown(context)).await?;
        while self.exchange(&mut Vec::new()).await.is_ok() {}
        Ok(())
    }

    fn poll_write(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        loop {
            if self.written * 2 >= self.unwritten.len() {
                self.unwritten = self.unwritten.split_off(std::mem::take(&mut self.written));
            }
            if self.unwritten.is_empty() {
                return self.stream.as_mut().poll_flush(context);
            }
            match ready!(self.stream.as_mut().poll_write(context, &self.unwritten[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
    }
}

pub fn trusting_the_system() -> Result<Arc<ClientConfig>, Error> {
    use rustls_platform_verifier::BuilderVerifierExt;
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().and_then(|builder| builder.with_platform_verifier());
    Ok(builder.map_err(|error| Error::Options(format!("TLS: {error}")))?.with_no_client_auth().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_a_scheme_a_host_and_a_port() {
        let parse = |url| Endpoint::parse(url, None).ok().map(|endpoint| (endpoint.host, endpoint.port));
        assert_eq!(parse("tcp://[::1]:7700"), Some(("::1".into(), 7700)));
        assert_eq!(parse("tcp://chat.example.com:1"), Some(("chat.example.com".into(), 1)));
        for bad in ["localhost:7700", "ws://localhost:7700", "tcp://localhost", "tcp://:7700", "tcp://a:70000"] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
