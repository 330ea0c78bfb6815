//! Accepts and serves the admin port's connections, within limits on their number and age. The port can be paused for a
//! hand-over.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::HeaderValue;
use axum::middleware::map_response_with_state;
use axum::response::Response;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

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

/// The admin port's limit and its pause switch. Connections beyond `most` wait in the backlog, so this port cannot take
/// the store's descriptors.
pub struct Port {
    most: usize,
    /// The number of open connections, plus one while the port accepts. So it is 0 only once a pause has taken effect.
    open: AtomicUsize,
    is_paused: watch::Sender<bool>,
}

impl Port {
    pub fn new(most: usize) -> Self {
        Self { most, open: 1.into(), is_paused: watch::Sender::new(false) }
    }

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

pub async fn serve(listener: TcpListener, port: Arc<Port>, routes: Router) {
    let routes = routes.layer(map_response_with_state(port.clone(), set_keep_alive));
    let (mut connections, mut pauses) = (JoinSet::new(), port.is_paused.subscribe());
    loop {
        let is_paused = *pauses.borrow_and_update();
        port.open.store(connections.len() + usize::from(!is_paused), SeqCst);
        tokio::select! {
            Some(_) = connections.join_next() => {}
            _ = pauses.changed() => {}
            accepted = listener.accept(), if !is_paused && connections.len() < port.most => match accepted {
                Ok((stream, _)) => _ = connections.spawn(serve_connection(stream, routes.clone(), pauses.clone())),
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
async fn serve_connection(stream: TcpStream, routes: Router, mut pauses: watch::Receiver<bool>) {
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(HEAD_BYTES)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
    );
    let mut paused_for = async |time| {
        _ = pauses.wait_for(|is_paused| *is_paused).await;
        sleep(time).await;
    };
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = timeout(LIFETIME, paused_for(PAUSE_GRACE)) => connection.as_mut().graceful_shutdown(),
    }
    tokio::select! {
        _ = connection => {}
        _ = timeout(LIFETIME, paused_for(PAUSE_LIMIT)) => {}
    }
}
