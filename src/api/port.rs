//! The admin port's connections.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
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
use tokio::task::JoinSet;
use tokio::time::timeout;

/// Also ends a kept-alive connection that asks nothing more.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// Tells pools to give up an idle connection before it is closed under them.
const KEEP_ALIVE: HeaderValue = HeaderValue::from_static("timeout=4");
/// A connection then closes after its next answer. One that does not read its answers is cut after as long again.
const LIFETIME: Duration = Duration::from_secs(300);
const HEAD_BYTES: usize = 16 << 10;
const ACCEPT_REST: Duration = Duration::from_millis(100);

/// Connections beyond `most` wait in the backlog, so this port cannot take the store's descriptors.
pub async fn serve(listener: TcpListener, most: usize, routes: Router) {
    let is_crowded = Arc::new(AtomicBool::new(false));
    let routes = routes.layer(map_response_with_state(is_crowded.clone(), advise));
    let mut connections = JoinSet::new();
    loop {
        is_crowded.store(connections.len() > most - most / 8, Relaxed);
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < most => match accepted {
                Ok((stream, _)) => _ = connections.spawn(converse(stream, routes.clone())),
                Err(_) => tokio::time::sleep(ACCEPT_REST).await,
            },
        }
    }
}

/// While the port is nearly full no connection is kept, so a large pool cannot lock out the health checks.
async fn advise(State(is_crowded): State<Arc<AtomicBool>>, mut response: Response) -> Response {
    match is_crowded.load(Relaxed) {
        true => response.headers_mut().insert("connection", HeaderValue::from_static("close")),
        false => response.headers_mut().insert("keep-alive", KEEP_ALIVE),
    };
    response
}

/// A connection that fails concerns only its client.
async fn converse(stream: TcpStream, routes: Router) {
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(HEAD_BYTES)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
    );
    if timeout(LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        _ = timeout(LIFETIME, connection).await;
    }
}
