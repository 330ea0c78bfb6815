//! The backend's messages and signals.

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use ringgate_protocol::Address;
use ringgate_protocol::wire::{self, Code, send::Body};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use xxhash_rust::xxh3::Xxh3;

use super::input::{self, JsonBody, JsonId, Nothing, Params};
use super::openapi::Empty;
use super::{Backend, Failure, Shared};
use crate::ledger::{self, Command, IdempotencyKey, Posting};
use crate::shard::Relay;

const MAX_BATCH: usize = 1000;
const MAX_KEY_BYTES: usize = 255;

/// It has `text` or `data`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    /// `user:ID`, `group:ID` or `channel:ID`.
    #[schema(example = "user:bob")]
    to: String,
    /// A user id, who need not be in the group. Without it this is a notice.
    #[schema(value_type = Option<String>)]
    from: Option<JsonId>,
    text: Option<String>,
    /// Base64.
    data: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    #[schema(max_items = 1000)]
    #[serde(deserialize_with = "input::objects")]
    messages: Vec<NewMessage>,
}

/// The message is on disk.
#[derive(Serialize, ToSchema)]
pub struct Stored {
    id: String,
    position: String,
    time_ms: String,
    /// It was stored before under this `Idempotency-Key`, and the other fields are those of the first time.
    duplicate: bool,
}

#[derive(Serialize, ToSchema)]
pub struct BatchResults {
    /// In the order of the messages.
    results: Vec<Stored>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header, rename_all = "kebab-case")]
struct Idempotency {
    /// Up to 255 ASCII characters. The same request again gets the first answer, and another request 409.
    idempotency_key: Option<String>,
}

/// Store and deliver a message
#[utoipa::path(post, path = "/v1/messages", params(Idempotency), request_body = NewMessage,
    responses((status = 200, body = Stored)))]
pub async fn post_message(
    State(backend): Shared,
    _: Params<Nothing>,
    headers: HeaderMap,
    JsonBody(message): JsonBody<NewMessage>,
) -> Result<Json<Stored>, Failure> {
    let posting = message.check(&backend)?;
    Ok(Json(post(&backend, Idempotency::read(&headers)?, "one", vec![posting]).await?.remove(0)))
}

/// Store and deliver up to 1,000 messages, all or none
#[utoipa::path(post, path = "/v1/messages/batch", params(Idempotency), request_body = Batch,
    responses((status = 200, body = BatchResults)))]
pub async fn post_batch(
    State(backend): Shared,
    _: Params<Nothing>,
    headers: HeaderMap,
    JsonBody(Batch { messages }): JsonBody<Batch>,
) -> Result<Json<BatchResults>, Failure> {
    if messages.len() > MAX_BATCH {
        return Err(Failure::new(
            Code::TooLarge,
            format!("{} messages are over the limit of {MAX_BATCH}", messages.len()),
        ));
    }
    let check = |(index, message): (usize, NewMessage)| {
        message.check(&backend).map_err(|failure| failure.at(format_args!("messages[{index}]")))
    };
    let postings = messages.into_iter().enumerate().map(check).collect::<Result<_, _>>()?;
    Ok(Json(BatchResults { results: post(&backend, Idempotency::read(&headers)?, "batch", postings).await? }))
}

/// Send a signal to whoever is online, without storing it
#[utoipa::path(post, path = "/v1/signals", request_body = NewMessage, responses((status = 200, body = Empty)))]
pub async fn post_signal(
    State(backend): Shared,
    _: Params<Nothing>,
    JsonBody(message): JsonBody<NewMessage>,
) -> Result<Json<Empty>, Failure> {
    let Posting { from, to, body } = message.check(&backend)?;
    let body = Some(match body {
        Body::Text(text) => wire::signal::Body::Text(text),
        Body::Data(data) => wire::signal::Body::Data(data),
    });
    let signal = wire::Signal { from: from.map(|from| from.to_string()).unwrap_or_default(), to: to.to_string(), body };
    let homes = backend.rules.homes;
    let relays = match to {
        Address::User(user) => Relay::to_users(homes, vec![user], (&signal).into()).collect(),
        Address::Group(group) => Relay::to_users(homes, backend.members(group).await?, (&signal).into()).collect(),
        Address::Channel(channel) => Relay::to_channel(homes, channel, (&signal).into()).collect(),
    };
    backend.metrics.signals_dropped.inc_by(backend.office.relay(&mut { relays }));
    Ok(Json(Empty {}))
}

async fn post(
    backend: &Backend,
    once: Idempotency,
    route: &str,
    messages: Vec<Posting>,
) -> Result<Vec<Stored>, Failure> {
    let key = once.idempotency_key.map(|key| IdempotencyKey { key, digest: digest(route, &messages) });
    let stored = |wire::Sent { id, position, time_ms, duplicate, .. }| {
        let [id, position, time_ms] = [id, position, time_ms].map(|number| number.to_string());
        Stored { id, position, time_ms, duplicate }
    };
    Ok(backend.command(Command::Post { messages, key }).await?.into_iter().map(stored).collect())
}

/// Of what a request means, however its JSON is written. It is stored, so it never changes.
fn digest(route: &str, messages: &[Posting]) -> u128 {
    let mut hasher = Xxh3::new();
    hasher.update(route.as_bytes());
    for Posting { from, to, body } in messages {
        let addresses = format!("{}\t{to}", from.as_ref().map_or("", |from| from.as_str()));
        hasher.update(&ledger::digest(&addresses, matches!(body, Body::Text(_)), body.as_bytes()).to_be_bytes());
    }
    hasher.digest128()
}

impl NewMessage {
    fn check(self, backend: &Backend) -> Result<Posting, Failure> {
        let body = input::body(self.text, self.data)?;
        let to = ledger::check_message(&self.to, body.as_ref().map(Body::as_bytes), backend.rules.body_bytes)?;
        Ok(Posting { from: self.from.map(|JsonId(from)| from), to, body: body.expect("checked above") })
    }
}

impl Idempotency {
    fn read(headers: &HeaderMap) -> Result<Self, Failure> {
        let mut given = headers.get_all("idempotency-key").iter().map(|value| value.to_str().ok());
        match (given.next(), given.next()) {
            (None, _) => Ok(Self { idempotency_key: None }),
            (Some(Some(key)), None) if (1..=MAX_KEY_BYTES).contains(&key.len()) => {
                Ok(Self { idempotency_key: Some(key.into()) })
            }
            _ => {
                Err(Failure::invalid(format!("give Idempotency-Key once, with 1 to {MAX_KEY_BYTES} ASCII characters")))
            }
        }
    }
}
