//! The admin port: health, readiness and metrics, on tokio and off the shards' threads.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::driver::Control;
use crate::metrics::{self, Metrics};
use crate::shard::Census;
use crate::store;

/// Further connections wait in the backlog, so this port cannot take the store's descriptors.
pub const MAX_CONNECTIONS: usize = 32;
/// Also ends a kept-alive connection that asks nothing more.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// Ends a connection that does not read its answers.
const LIFETIME: Duration = Duration::from_secs(300);
const HEAD_BYTES: usize = 16 << 10;
const ACCEPT_REST: Duration = Duration::from_millis(100);

pub struct Admin {
    pub metrics: Arc<Metrics>,
    pub census: Arc<Census>,
    pub control: Arc<Control>,
    pub store: Arc<store::Status>,
    pub store_timeout_ms: u64,
}

pub async fn serve(listener: TcpListener, admin: Admin) {
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape))
        .fallback((StatusCode::NOT_FOUND, "this port serves /metrics, /healthz and /readyz\n"))
        .with_state(Arc::new(admin));
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_REST).await;
            continue;
        };
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        tokio::spawn(async move {
            // A connection that fails concerns only its client.
            _ = tokio::time::timeout(LIFETIME, connection).await;
            drop(place);
        });
    }
}

/// Ready means that a message can be stored.
async fn readiness(State(admin): State<Arc<Admin>>) -> (StatusCode, String) {
    let draining = admin.control.draining.load(SeqCst).then_some("the gateway is stopping");
    match draining.or_else(|| admin.store.trouble(admin.store_timeout_ms)) {
        Some(trouble) => (StatusCode::SERVICE_UNAVAILABLE, format!("{trouble}\n")),
        None => (StatusCode::OK, "ready\n".into()),
    }
}

async fn scrape(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    let Admin { metrics, census, .. } = &*admin;
    metrics.connections.set(census.sessions.get() as i64);
    metrics.pending_connections.set(census.lobby.get() as i64);
    metrics.buffered_bytes.set(census.buffered_bytes.get() as i64);
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics.render())
}
