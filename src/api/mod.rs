//! The admin port: the backend's API, health, metrics and the console. It runs on tokio, off the shards' threads.
//!
//! A route checks its input, asks the store with a request from `ledger::ask`, and shapes the reply as JSON. The doc
//! comments of routes and of their types become the OpenAPI document, so they are written for the backend's developer.

mod backend;
mod console;
mod failure;
mod formats;
mod groups;
mod health;
mod idempotency;
mod ids;
mod input;
mod messages;
mod openapi;
mod port;
mod protocol_schemas;
mod queues;
mod tasks;
mod transactions;
mod undecided;
mod users;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use ringgate_protocol::wire::Code;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use backend::Shared;
pub use backend::{Backend, InFlight};
use failure::Failure;
pub use port::Port;

/// Serves the admin port. Dropping the future ends all its connections.
pub async fn serve(listener: TcpListener, port: Arc<Port>, backend: Backend) {
    let backend = Arc::new(backend);
    tokio::join!(port::serve(listener, port, router(backend.clone())), undecided::measure(&backend));
}

fn router(backend: Arc<Backend>) -> Router {
    let (routes, document) = OpenApiRouter::new()
        .routes(routes!(messages::post_message))
        .routes(routes!(messages::post_batch))
        .routes(routes!(messages::post_signal))
        .routes(routes!(users::get_inbox))
        .routes(routes!(users::get_history))
        .routes(routes!(users::list_conversations))
        .routes(routes!(users::mark_read))
        .routes(routes!(users::get_presence))
        .routes(routes!(users::revoke_tokens))
        .routes(routes!(groups::put_group, groups::get_group, groups::delete_group))
        .routes(routes!(groups::put_member, groups::delete_member))
        .routes(routes!(queues::list_queues))
        .routes(routes!(queues::put_queue, queues::get_queue, queues::delete_queue))
        .routes(routes!(tasks::post_task))
        .routes(routes!(tasks::list_tasks))
        .routes(routes!(tasks::get_task, tasks::cancel_task))
        .routes(routes!(tasks::retry_task))
        .routes(routes!(transactions::list_transactions))
        .routes(routes!(transactions::prepare_transaction, transactions::get_transaction))
        .routes(routes!(transactions::commit_transaction))
        .routes(routes!(transactions::roll_back_transaction))
        .routes(routes!(ids::take_snowflakes))
        .routes(routes!(ids::take_segment))
        .routes(routes!(ids::take_sequence))
        .routes(routes!(ids::take_conversation_ids))
        .split_for_parts();
    routes
        .merge(console::routes())
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(health::readiness))
        .route("/metrics", get(health::scrape))
        .route("/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], openapi::finish(document))))
        .fallback(async || {
            Failure::new(
                Code::NotFound,
                "no such route; this port serves the console at /, /metrics, /healthz, /readyz and what /openapi.json lists",
            )
        })
        .method_not_allowed_fallback(async |method: Method| {
            Failure::new(Code::Unsupported, format!("this route does not take {method}"))
        })
        .layer(middleware::from_fn_with_state(backend.clone(), admit))
        .with_state(backend)
}

/// Guards all of `/v1` and `/console`, before any of a body is read.
async fn admit(State(backend): Shared, request: Request, next: Next) -> Response {
    let is_api = request.uri().path().starts_with("/v1/");
    if !is_api && !request.uri().path().starts_with("/console/") {
        return next.run(request).await;
    }
    let _counted = backend.in_flight.enter();
    let response = match check_key(request.headers(), backend.api_key.as_str()) {
        Err(failure) => failure.into_response(),
        Ok(()) if backend.control.draining.load(SeqCst) => {
            Failure::new(Code::Draining, "the gateway is stopping").into_response()
        }
        Ok(()) => next.run(request).await,
    };
    if is_api {
        backend.metrics.count_api_answer(response.status().as_u16());
    }
    response
}

fn check_key(headers: &HeaderMap, key: &str) -> Result<(), Failure> {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        Some((_, given)) if given.trim().as_bytes().ct_eq(key.as_bytes()).into() => Ok(()),
        Some(_) => Err(Failure::new(Code::BadToken, "this is not the API key; `ringgate api-key` prints it")),
        None => Err(Failure::new(
            Code::BadToken,
            "send the header Authorization: Bearer KEY; `ringgate api-key` prints the key",
        )),
    }
}
