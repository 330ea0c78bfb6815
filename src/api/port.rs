//! Accepts and serves the connections of the admin port or the metrics port, within limits on their number and age. The port can be paused for a
//! hand-over.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, State};
use axum::http::HeaderValue;
use axum::middleware::map_response_with_state;
use axum::response::Response;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use ringgate_core::transport::ServedCertificate;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

/// How long a request's head may take. This also ends a kept-alive connection that asks nothing more.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// Tells pools to give up an idle connection before it is closed under them.
const KEEP_ALIVE: HeaderValue = HeaderValue::from_static("timeout=4");
/// After this time a connection closes with its next answer. One that does not read its answers is cut after as long
/// again.
const LIFETIME: Duration = Duration::from_secs(300);
const HEAD_BYTES: usize = 16 << 10;
const ACCEPT_REST: Duration = Duration::from_millis(100);
/// In a pause, an idle connection is closed after this. One that is in use is told to close with its next answer.
const PAUSE_GRACE: Duration = Duration::from_millis(100);
/// In a pause, a connection that has still not ended after this is cut, so that a stuck client cannot prevent an
/// upgrade.
const PAUSE_LIMIT: Duration = Duration::from_secs(2);

/// The type of the record with which every TLS connection begins.
const TLS_FIRST_BYTE: u8 = 0x16;
const NOT_TLS: &str = "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Type: application/json\r\n\r\n\
                       {\"code\":\"INVALID\",\"reason\":\"api.tls_cert is set, so this port takes only https\"}";

/// A port that is ready to be served.
pub struct Listening {
    pub port: Arc<Port>,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
}

/// A port's limit and its pause switch. Connections beyond `most` wait in the backlog, so this port cannot take
/// the store's descriptors.
pub struct Port {
    most: usize,
    /// The number of open connections, plus one while the port accepts. So it is 0 only once a pause has taken effect.
    open: AtomicUsize,
    is_paused: watch::Sender<bool>,
}

impl Listening {
    /// With a `certificate`, the port takes only TLS.
    pub fn new(
        listener: &std::net::TcpListener,
        most: usize,
        certificate: Option<Arc<ServedCertificate>>,
    ) -> anyhow::Result<Self> {
        let versions =
            ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
        Ok(Self {
            port: Arc::new(Port { most, open: 1.into(), is_paused: watch::Sender::new(false) }),
            listener: TcpListener::from_std(listener.try_clone()?)?,
            tls: certificate.map(|served| Arc::new(versions.with_no_client_auth().with_cert_resolver(served)).into()),
        })
    }
}

impl Port {
    /// Stops accepting. New connections wait in the backlog, and the open ones end after their answers.
    pub fn pause(&self) {
        self.is_paused.send_replace(true);
    }

    pub fn resume(&self) {
        self.is_paused.send_replace(false);
    }

    /// Whether a pause has taken effect, and the last connection has ended.
    pub fn is_empty(&self) -> bool {
        self.open.load(SeqCst) == 0
    }
}

pub async fn serve(Listening { port, listener, tls }: Listening, routes: Router) {
    let routes = routes.layer(map_response_with_state(port.clone(), set_keep_alive));
    let (mut connections, mut pauses) = (JoinSet::new(), port.is_paused.subscribe());
    loop {
        let is_paused = *pauses.borrow_and_update();
        port.open.store(connections.len() + usize::from(!is_paused), SeqCst);
        tokio::select! {
            Some(_) = connections.join_next() => {}
            _ = pauses.changed() => {}
            accepted = listener.accept(), if !is_paused && connections.len() < port.most => match accepted {
                Ok((stream, peer)) => _ = connections.spawn(serve_socket(stream, peer, tls.clone(), routes.clone(), pauses.clone())),
                Err(_) => sleep(ACCEPT_REST).await,
            },
        }
    }
}

/// Tells the client whether to keep its connection. None is kept while the port is nearly full, so a large pool cannot
/// lock out the health checks.
async fn set_keep_alive(State(port): State<Arc<Port>>, mut response: Response) -> Response {
    match *port.is_paused.borrow() || port.open.load(SeqCst) > port.most - port.most / 8 + 1 {
        true => response.headers_mut().insert("connection", HeaderValue::from_static("close")),
        false => response.headers_mut().insert("keep-alive", KEEP_ALIVE),
    };
    response
}

/// Serves one connection. Its errors are ignored, since they concern only its client.
async fn serve_socket(
    stream: TcpStream,
    peer: SocketAddr,
    tls: Option<TlsAcceptor>,
    routes: Router,
    mut pauses: watch::Receiver<bool>,
) {
    let Some(tls) = tls else {
        return serve_http(stream, peer, routes, pauses).await;
    };
    let stream = tokio::select! {
        stream = shake_hands(stream, tls) => stream,
        _ = timeout(HEAD_TIMEOUT, paused_for(&mut pauses, PAUSE_LIMIT)) => None,
    };
    if let Some(stream) = stream {
        serve_http(stream, peer, routes, pauses).await;
    }
}

/// A client that speaks plain HTTP is told so.
async fn shake_hands(mut stream: TcpStream, tls: TlsAcceptor) -> Option<TlsStream<TcpStream>> {
    let mut first = [0];
    if stream.peek(&mut first).await.ok()? == 0 || first[0] == TLS_FIRST_BYTE {
        return tls.accept(stream).await.ok();
    }
    stream.write_all(NOT_TLS.as_bytes()).await.ok()?;
    stream.shutdown().await.ok()?;
    // Closing on unread bytes would reset the connection, which can destroy the answer.
    _ = tokio::io::copy(&mut stream.take(HEAD_BYTES as u64), &mut tokio::io::sink()).await;
    None
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: SocketAddr,
    routes: Router,
    mut pauses: watch::Receiver<bool>,
) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|mut request: hyper::Request<_>| {
        request.extensions_mut().insert(ConnectInfo(peer));
        routes.call(request)
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(HEAD_BYTES)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service)
    );
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = timeout(LIFETIME, paused_for(&mut pauses, PAUSE_GRACE)) => connection.as_mut().graceful_shutdown(),
    }
    tokio::select! {
        _ = connection => {}
        _ = timeout(LIFETIME, paused_for(&mut pauses, PAUSE_LIMIT)) => {}
    }
}

/// Returns `time` after the port has been paused.
async fn paused_for(pauses: &mut watch::Receiver<bool>, time: Duration) {
    _ = pauses.wait_for(|is_paused| *is_paused).await;
    sleep(time).await;
}
