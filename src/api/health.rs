//! Readiness and metrics. They need no key.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::SystemTime;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use ringgate_core::transport::ServedCertificate;

use super::backend::{Backend, Shared};
use crate::metrics;

pub fn routes() -> Router<Arc<Backend>> {
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness)).route("/metrics", get(scrape))
}

/// Ready means that a message can be stored, and that clients can accept the certificate.
async fn readiness(State(backend): Shared) -> (StatusCode, String) {
    match trouble(&backend) {
        Some(trouble) => (StatusCode::SERVICE_UNAVAILABLE, format!("{trouble}\n")),
        // Failing here would take a whole cluster out of service for one bad renewal, while it still serves well.
        None if backend.metrics.tls_files_refused.get() > 0 => (
            StatusCode::OK,
            "ready, but tls.cert and tls.key are refused, and an earlier certificate is served\n".into(),
        ),
        None => (StatusCode::OK, "ready\n".into()),
    }
}

async fn scrape(State(backend): Shared) -> impl IntoResponse {
    let Backend { metrics, shared_counters, .. } = &*backend;
    metrics.ready.set(trouble(&backend).is_none().into());
    metrics.connections.set(shared_counters.sessions.get() as i64);
    metrics.pending_connections.set(shared_counters.lobby.get() as i64);
    metrics.subscriptions.set(shared_counters.subscriptions.get() as i64);
    metrics.buffered_bytes.set(shared_counters.buffered_bytes.get() as i64);
    metrics.shard_queue.set(backend.store_client.router.queue_depth() as i64);
    let tls = backend.store_client.config.transport.tls.as_ref();
    metrics.tls_certificate_expiry.set(expiry_s(tls.map(|tls| &tls.certificate)));
    metrics.api_certificate_expiry.set(expiry_s(backend.api_certificate.as_ref()));
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics.render())
}

fn trouble(backend: &Backend) -> Option<String> {
    let leaving = backend.control.leaving.load(SeqCst).then_some("the gateway is stopping");
    let trouble = leaving.or_else(|| backend.store_client.store.status().trouble()).map(String::from);
    trouble.or_else(|| backend.store_client.config.transport.certificate_trouble(SystemTime::now()))
}

fn expiry_s(certificate: Option<&Arc<ServedCertificate>>) -> i64 {
    let since_epoch =
        certificate.and_then(|served| served.leaf().not_after.duration_since(SystemTime::UNIX_EPOCH).ok());
    since_epoch.map_or(0, |time| time.as_secs() as i64)
}
