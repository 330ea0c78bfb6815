//! Clients over TLS and WebSocket, from rustls and tungstenite.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion};
use serde_json::{Value, json};
use tungstenite::{ClientRequestBuilder, Message, WebSocket};

use super::{Certificates, Gateway, hello};

pub type TlsStream = StreamOwned<ClientConnection, TcpStream>;

/// A WebSocket that speaks JSON.
pub struct Tab<S>(pub WebSocket<S>);

impl Gateway {
    pub fn with_certificate(self, certificates: &Certificates) -> Self {
        self.set("tls.cert", certificates.path("server.pem")).set("tls.key", certificates.path("server.key"))
    }

    /// Opens a TLS connection. The handshake runs with the first read or write.
    pub fn connect_tls(&self, config: &Arc<ClientConfig>) -> TlsStream {
        StreamOwned::new(
            ClientConnection::new(config.clone(), "localhost".try_into().unwrap()).unwrap(),
            self.connect().stream,
        )
    }
}

impl Certificates {
    pub fn trusted_over(&self, version: &'static SupportedProtocolVersion) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.path("ca.pem")).unwrap()).unwrap();
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth()
            .into()
    }
}

pub fn open_websocket<S: Read + Write>(stream: S, subprotocol: Option<&str>) -> WebSocket<S> {
    let request = ClientRequestBuilder::new("ws://gateway/ws".parse().unwrap());
    let request = subprotocol.into_iter().fold(request, ClientRequestBuilder::with_sub_protocol);
    tungstenite::client(request, stream).unwrap_or_else(|error| panic!("{error}")).0
}

impl<S: Read + Write> Tab<S> {
    pub fn open(stream: S) -> Self {
        Self(open_websocket(stream, None))
    }

    /// Opens a WebSocket, logs in, and reads past `welcome` and `synced`.
    pub fn log_in(stream: S, user: &str) -> Self {
        let mut tab = Self::open(stream);
        tab.say(json!({"hello": {"token": hello(user, "").token, "device": "tab", "skip_backlog": true}}));
        assert!(tab.next()["welcome"]["user"] == user && tab.next()["synced"].is_object());
        tab
    }

    pub fn say(&mut self, frame: Value) {
        self.0.send(Message::text(frame.to_string())).unwrap();
    }

    /// Returns the next frame. WebSocket pings are answered and skipped.
    #[track_caller]
    pub fn next(&mut self) -> Value {
        match self.0.read().unwrap() {
            Message::Text(text) => serde_json::from_str(&text).unwrap(),
            Message::Ping(_) => self.next(),
            other => panic!("expected text, got {other:?}"),
        }
    }

    /// The next frame, which must be a goodbye, and the close code behind it.
    #[track_caller]
    pub fn goodbye(&mut self) -> (String, u16) {
        let goodbye = self.next()["goodbye"].take();
        match self.0.read().unwrap() {
            Message::Close(Some(close)) => (format!("{} {}", goodbye["code"], goodbye["reason"]), close.code.into()),
            other => panic!("expected a close, got {other:?}"),
        }
    }
}
