//! Checks the API key of every request to `/v1` and `/console`, and logs those that an operator may have to trace.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;

use axum::Extension;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderMap, Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use ringgate_config::secret::Secret;
use ringgate_core::log_limit::Admitted;
use ringgate_protocol::wire::Code;
use subtle::ConstantTimeEq;

use super::backend::Shared;
use super::failure::Failure;
use crate::metrics::KEY_NAMES;

/// Marks an answer whose request is to be logged, with what its path does not say. Every `DELETE` is logged anyway.
#[derive(Clone)]
pub struct Audited(Option<String>);

pub fn audited(detail: Option<String>) -> Extension<Audited> {
    Extension(Audited(detail))
}

/// Runs before any of a body is read.
pub async fn admit(
    State(backend): Shared,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let is_api = request.uri().path().starts_with("/v1/");
    if !is_api && !request.uri().path().starts_with("/console/") {
        return next.run(request).await;
    }
    let _counted = backend.in_flight.enter();
    let (address, now_ms) = (peer.ip().to_canonical(), || backend.store_client.clock.now().ms);
    let response = match check_key(request.headers(), &backend.secrets.get().api_keys) {
        Err(reason) => {
            // The path is left out, since a client that puts its key in the wrong place may have put it there.
            if let Some(Admitted { skipped }) = backend.audit_log.wrong_keys.admit(now_ms()) {
                tracing::info!(%address, skipped, "a request has been refused for a wrong or missing API key");
            }
            Failure::new(Code::BadToken, reason).into_response()
        }
        Ok(_) if backend.control.draining.load(SeqCst) => {
            Failure::new(Code::Draining, "the gateway is stopping").into_response()
        }
        Ok(place) => {
            backend.metrics.api_requests_by_key[place].inc();
            let (method, uri) = (request.method().clone(), request.uri().clone());
            let mut response = next.run(request).await;
            let is_deletion = method == Method::DELETE && response.status().is_success();
            let logged = match response.extensions_mut().remove() {
                Some(Audited(detail)) => Some((detail, &backend.audit_log.interventions)),
                None => is_deletion.then_some((None, &backend.audit_log.deletions)),
            };
            if let Some((detail, limit)) = logged
                && let Some(Admitted { skipped }) = limit.admit(now_ms())
            {
                let (path, key) = (percent_decode_str(uri.path()).decode_utf8_lossy(), KEY_NAMES[place]);
                tracing::info!(%method, path = &*path, detail, %address, key, skipped, "the API has carried out a request");
            }
            response
        }
    };
    if is_api {
        backend.metrics.count_api_answer(response.status().as_str());
    }
    response
}

/// Returns the place of the key that the request has.
fn check_key(headers: &HeaderMap, keys: &[Secret]) -> Result<usize, &'static str> {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let (_, given) = (given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")))
        .ok_or("send the header Authorization: Bearer KEY; `ringgate api-key` prints the key")?;
    let place = keys.iter().position(|key| given.trim().as_bytes().ct_eq(key.as_bytes()).into());
    place.ok_or("this is not the API key; `ringgate api-key` prints it")
}
