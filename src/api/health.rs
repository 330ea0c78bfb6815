//! Readiness and metrics. They need no key.

use std::sync::atomic::Ordering::SeqCst;
use std::time::SystemTime;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;

use super::backend::{Backend, Shared};
use crate::metrics;

/// Ready means that a message can be stored, and that clients can accept the certificate.
pub async fn readiness(State(backend): Shared) -> (StatusCode, String) {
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

pub async fn scrape(State(backend): Shared) -> impl IntoResponse {
    let Backend { metrics, shared_counters, .. } = &*backend;
    metrics.ready.set(trouble(&backend).is_none().into());
    metrics.connections.set(shared_counters.sessions.get() as i64);
    metrics.pending_connections.set(shared_counters.lobby.get() as i64);
    metrics.subscriptions.set(shared_counters.subscriptions.get() as i64);
    metrics.buffered_bytes.set(shared_counters.buffered_bytes.get() as i64);
    metrics.shard_queue.set(backend.store_client.router.queue_depth() as i64);
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics.render())
}

fn trouble(backend: &Backend) -> Option<String> {
    let leaving = backend.control.leaving.load(SeqCst).then_some("the gateway is stopping");
    let trouble = leaving.or_else(|| backend.store_client.store.status().trouble()).map(String::from);
    trouble.or_else(|| backend.store_client.config.transport.certificate_trouble(SystemTime::now()))
}
