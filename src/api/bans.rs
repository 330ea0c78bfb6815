//! Bans. One is in force on this gateway once it is answered, and on the others of a fleet a moment later.

use axum::extract::State;
use axum::{Extension, Json};
use ringgate_core::clock;
use ringgate_core::ledger::ask::{ChangeBan, GetBan, ListBans};
use ringgate_core::ledger::{self, NewBan};
use ringgate_protocol::Id;
use ringgate_protocol::wire::Code;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::admission::{Audited, audited};
use super::backend::Shared;
use super::failure::Failure;
use super::input::{self, Ids, JsonBody, ListParams, Millis, Nothing, Params};
use super::openapi::Empty;

const MAX_REASON_BYTES: usize = 1024;
/// A list reads this many stored bans at a time, and passes over those that are over.
const BANS_PER_READ: usize = 500;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"reason": "spam", "only_sending": true})))]
pub struct BanTerms {
    /// When it ends, in Unix milliseconds. By default it lasts until it is lifted.
    #[schema(value_type = Option<u64>)]
    until_ms: Option<Millis>,
    /// A note of up to 1,024 bytes for your operators. The user is not told it.
    reason: Option<String>,
    /// The user stays connected and receives, and only their sends and signals are refused.
    only_sending: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct Ban {
    user: String,
    /// When it was made, in Unix milliseconds.
    time_ms: String,
    /// When it ends, or `null` if it lasts until it is lifted.
    until_ms: Option<String>,
    reason: String,
    only_sending: bool,
}

#[derive(Serialize, ToSchema)]
pub struct BanList {
    bans: Vec<Ban>,
    /// The `page` that follows, or empty at the end.
    next: String,
}

/// Ban a user
///
/// It ends their connections and refuses all their tokens, also new ones. It replaces an earlier ban.
#[utoipa::path(put, path = "/v1/users/{user}/ban", params(("user" = String, Path)), request_body = Option<BanTerms>,
    responses((status = 200, body = Ban)))]
pub async fn put_ban(
    State(backend): Shared,
    Ids([user]): Ids<1>,
    _: Params<Nothing>,
    JsonBody(terms): JsonBody<BanTerms>,
) -> Result<(Extension<Audited>, Json<Ban>), Failure> {
    let stored = backend.store_client.ask(ChangeBan { user: user.clone(), ban: Some(terms.check()?) }).await?;
    let ban = Ban::of(&user, stored);
    let detail = serde_json::json!({"until_ms": ban.until_ms, "only_sending": ban.only_sending, "reason": ban.reason});
    Ok((audited(Some(detail.to_string())), Json(ban)))
}

/// Read a user's ban
///
/// The answer is 404 unless one is in force.
#[utoipa::path(get, path = "/v1/users/{user}/ban", params(("user" = String, Path)), responses((status = 200, body = Ban)))]
pub async fn get_ban(State(backend): Shared, Ids([user]): Ids<1>, _: Params<Nothing>) -> Result<Json<Ban>, Failure> {
    let stored = backend.store_client.ask(GetBan(user.clone())).await?;
    let in_force = stored.state().is_in_force(clock::unix_ms()).then(|| Json(Ban::of(&user, stored)));
    in_force.ok_or_else(|| Failure::new(Code::NotFound, "this user is not banned"))
}

/// Lift a user's ban, if they have one
#[utoipa::path(delete, path = "/v1/users/{user}/ban", params(("user" = String, Path)), responses((status = 200, body = Empty)))]
pub async fn delete_ban(
    State(backend): Shared,
    Ids([user]): Ids<1>,
    _: Params<Nothing>,
    _: JsonBody<Nothing>,
) -> Result<(Extension<Audited>, Json<Empty>), Failure> {
    backend.store_client.ask(ChangeBan { user, ban: None }).await?;
    Ok((audited(None), Json(Empty {})))
}

/// List the bans that are in force, by user
#[utoipa::path(get, path = "/v1/bans", params(ListParams), responses((status = 200, body = BanList)))]
pub async fn list_bans(
    State(backend): Shared,
    Params(ListParams { page, limit }): Params<ListParams>,
) -> Result<Json<BanList>, Failure> {
    let after = page.filter(|page| !page.is_empty()).map(|page| page.parse()).transpose();
    let mut after = after.map_err(|_| Failure::invalid("page is not the next of an earlier list"))?;
    let (limit, now_ms, mut bans) = (input::page_limit(limit), clock::unix_ms(), Vec::new());
    // One ban beyond the limit shows whether there are more.
    while bans.len() <= limit {
        let stored = backend.store_client.ask(ListBans { after, limit: BANS_PER_READ }).await?;
        after = stored.get(BANS_PER_READ - 1).map(|(user, _)| user.clone());
        let in_force = stored.into_iter().filter(|(_, ban)| ban.state().is_in_force(now_ms));
        bans.extend(in_force.map(|(user, ban)| Ban::of(&user, ban)));
        if after.is_none() {
            break;
        }
    }
    let next = if bans.len() > limit { bans[limit - 1].user.clone() } else { String::new() };
    bans.truncate(limit);
    Ok(Json(BanList { bans, next }))
}

impl BanTerms {
    fn check(self) -> Result<NewBan, Failure> {
        let until_ms = self.until_ms.map(|until| until.as_time("until_ms")).transpose()?;
        if until_ms.is_some_and(|until_ms| until_ms <= clock::unix_ms()) {
            return Err(Failure::invalid("until_ms: it has passed; give a time in Unix milliseconds, not a duration"));
        }
        let reason = self.reason.unwrap_or_default();
        if reason.len() > MAX_REASON_BYTES {
            return Err(Failure::invalid(format!(
                "reason: it has {} bytes, and the most is {MAX_REASON_BYTES}",
                reason.len()
            )));
        }
        Ok(NewBan { until_ms, only_sending: self.only_sending.unwrap_or(false), reason })
    }
}

impl Ban {
    fn of(user: &Id, ledger::Ban { until_ms, only_sending, reason, time_ms, .. }: ledger::Ban) -> Self {
        let until_ms = (until_ms != ledger::Ban::FOREVER).then(|| until_ms.to_string());
        Self { user: user.to_string(), time_ms: time_ms.to_string(), until_ms, reason, only_sending }
    }
}
