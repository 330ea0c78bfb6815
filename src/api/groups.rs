//! Groups and their members. A change is ordered with the group's messages, and is in force once it is answered.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::State;
use ringgate_core::ledger::GroupChange;
use ringgate_core::ledger::ask::ChangeGroup;
use ringgate_protocol::Id;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::backend::{Backend, Shared};
use super::failure::Failure;
use super::formats;
use super::input::{Ids, JsonBody, JsonId, Nothing, Params};
use super::openapi::Empty;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"members": ["ana", "bob"]})))]
pub struct NewGroup {
    /// User ids.
    #[schema(value_type = Vec<formats::Id>)]
    members: Vec<JsonId>,
}

#[derive(Serialize, ToSchema)]
pub struct Group {
    /// All of them, sorted by their bytes.
    members: Vec<String>,
}

/// Make a group, or replace its members
#[utoipa::path(put, path = "/v1/groups/{group}", params(("group" = String, Path)), request_body = NewGroup,
    responses((status = 200, body = Group)))]
pub async fn put_group(
    State(backend): Shared,
    Ids([group]): Ids<1>,
    _: Params<Nothing>,
    JsonBody(NewGroup { members }): JsonBody<NewGroup>,
) -> Result<Json<Group>, Failure> {
    let members: BTreeSet<_> = members.into_iter().map(|JsonId(user)| user).collect();
    let answer = Group::of(&members);
    change(&backend, group, GroupChange::Set(members)).await.map(|_| answer)
}

/// List a group's members
#[utoipa::path(get, path = "/v1/groups/{group}", params(("group" = String, Path)), responses((status = 200, body = Group)))]
pub async fn get_group(
    State(backend): Shared,
    Ids([group]): Ids<1>,
    _: Params<Nothing>,
) -> Result<Json<Group>, Failure> {
    Ok(Group::of(&backend.members(group).await?))
}

/// Remove every member, and the group
#[utoipa::path(delete, path = "/v1/groups/{group}", params(("group" = String, Path)),
    responses((status = 200, body = Group)))]
pub async fn delete_group(
    State(backend): Shared,
    Ids([group]): Ids<1>,
    _: Params<Nothing>,
    _: JsonBody<Nothing>,
) -> Result<Json<Group>, Failure> {
    change(&backend, group, GroupChange::Delete).await.map(|_| Group::of([]))
}

/// Add a member, unless they are one
#[utoipa::path(put, path = "/v1/groups/{group}/members/{user}",
    params(("group" = String, Path), ("user" = String, Path)), responses((status = 200, body = Empty)))]
pub async fn put_member(
    State(backend): Shared,
    Ids([group, user]): Ids<2>,
    _: Params<Nothing>,
    _: JsonBody<Nothing>,
) -> Result<Json<Empty>, Failure> {
    change(&backend, group, GroupChange::Add(user)).await
}

/// Remove a member, if they are one
#[utoipa::path(delete, path = "/v1/groups/{group}/members/{user}",
    params(("group" = String, Path), ("user" = String, Path)), responses((status = 200, body = Empty)))]
pub async fn delete_member(
    State(backend): Shared,
    Ids([group, user]): Ids<2>,
    _: Params<Nothing>,
    _: JsonBody<Nothing>,
) -> Result<Json<Empty>, Failure> {
    change(&backend, group, GroupChange::Remove(user)).await
}

async fn change(backend: &Backend, group: Id, change: GroupChange) -> Result<Json<Empty>, Failure> {
    backend.store_client.ask(ChangeGroup { group, change, max_members: backend.max_group_members }).await?;
    Ok(Json(Empty {}))
}

impl Group {
    fn of<'a>(members: impl IntoIterator<Item = &'a Id>) -> Json<Self> {
        Json(Self { members: members.into_iter().map(Id::to_string).collect() })
    }
}
