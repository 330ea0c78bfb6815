//! The id service's routes.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::backend::Shared;
use super::failure::Failure;
use super::formats;
use super::input::{Ids, JsonBody, Nothing, Params, number};
use crate::ids::conversation::Target;

const MAX_COUNT: u64 = 100_000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CountParams {
    /// From 1, the default, to 100,000.
    #[serde(default, deserialize_with = "number")]
    #[param(minimum = 1, maximum = 100_000)]
    count: Option<u64>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ConversationParams {
    #[param(value_type = formats::ConversationAddress)]
    conversation: String,
    /// From 1, the default, to 100,000.
    #[serde(default, deserialize_with = "number")]
    #[param(minimum = 1, maximum = 100_000)]
    count: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct NewIds {
    /// Rising.
    ids: Vec<String>,
}

/// Take 63-bit ids that begin with their time
#[utoipa::path(post, path = "/v1/ids/snowflake", params(CountParams), responses((status = 200, body = NewIds)))]
pub async fn take_snowflakes(
    State(backend): Shared,
    Params(CountParams { count }): Params<CountParams>,
    _: JsonBody<Nothing>,
) -> Result<Json<NewIds>, Failure> {
    Ok(NewIds::of(backend.store_client.in_time(backend.ids.snowflakes(checked(count)?)).await?))
}

/// Take a tag's next numbers
#[utoipa::path(post, path = "/v1/ids/segment/{tag}", params(("tag" = String, Path), CountParams),
    responses((status = 200, body = NewIds)))]
pub async fn take_segment(
    State(backend): Shared,
    Ids([tag]): Ids<1>,
    Params(CountParams { count }): Params<CountParams>,
    _: JsonBody<Nothing>,
) -> Result<Json<NewIds>, Failure> {
    Ok(NewIds::of(backend.store_client.in_time(backend.ids.segment(&tag, checked(count)?)).await?))
}

/// Take numbers that are above all that the key has had
#[utoipa::path(post, path = "/v1/ids/sequence/{key}", params(("key" = String, Path), CountParams),
    responses((status = 200, body = NewIds)))]
pub async fn take_sequence(
    State(backend): Shared,
    Ids([key]): Ids<1>,
    Params(CountParams { count }): Params<CountParams>,
    _: JsonBody<Nothing>,
) -> Result<Json<NewIds>, Failure> {
    Ok(NewIds::of(backend.store_client.in_time(backend.ids.sequence(&key, checked(count)?)).await?))
}

/// Take 80-bit ids that sort by time and name their conversation
#[utoipa::path(post, path = "/v1/ids/conversation", params(ConversationParams),
    responses((status = 200, body = NewIds)))]
pub async fn take_conversation_ids(
    State(backend): Shared,
    Params(ConversationParams { conversation, count }): Params<ConversationParams>,
    _: JsonBody<Nothing>,
) -> Result<Json<NewIds>, Failure> {
    let target = Target::parse(&conversation).map_err(|error| Failure::invalid(format!("conversation: {error}")))?;
    Ok(NewIds::of(backend.store_client.in_time(backend.ids.conversation_ids(target, checked(count)?)).await?))
}

fn checked(count: Option<u64>) -> Result<u64, Failure> {
    let count = Some(count.unwrap_or(1)).filter(|count| (1..=MAX_COUNT).contains(count));
    count.ok_or_else(|| Failure::invalid(format!("count: expected a whole number from 1 to {MAX_COUNT}")))
}

impl NewIds {
    fn of(ids: impl IntoIterator<Item = impl ToString>) -> Json<Self> {
        Json(Self { ids: ids.into_iter().map(|id| id.to_string()).collect() })
    }
}
