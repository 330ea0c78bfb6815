//! The routes that cover only the gateway that is asked: its heaviest users, its connections, and sending some of those away.

use std::net::IpAddr;

use axum::extract::State;
use axum::{Extension, Json};
use ipnet::IpNet;
use ringgate_core::shard::{self, ACTIVITY_MINUTES, ConnectionFilter, Key, ListedConnection, Measure, Rest};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::admission::{Audited, audited};
use super::backend::Shared;
use super::failure::Failure;
use super::formats;
use super::input::{self, JsonBody, Millis, Nothing, Params, choice, number};

const DEFAULT_TOP_USERS: u64 = 20;
const MOST_TOP_USERS: u64 = 100;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TopParams {
    /// `sends`, the default, counts sends and signals, also refused ones. `bytes` counts their bodies.
    #[serde(default, deserialize_with = "choice")]
    #[param(inline)]
    by: Option<By>,
    /// 20 by default; above 100 means 100.
    #[serde(default, deserialize_with = "number")]
    limit: Option<u64>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum By {
    Sends,
    Bytes,
    Refusals,
}

#[derive(Serialize, ToSchema)]
pub struct TopUsers {
    /// The gateway that this covers, by its address for clients.
    gateway: String,
    /// The counts are of this many minutes, with the one that has begun.
    minutes: u64,
    /// The heaviest is first.
    users: Vec<TopUser>,
}

#[derive(Serialize, ToSchema)]
struct TopUser {
    user: String,
    /// It is never too high. Among very many users, that of a light one is too low.
    count: u64,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ConnectionParams {
    #[param(value_type = Option<formats::Id>)]
    user: Option<String>,
    /// An IP address, or a network such as `192.0.2.0/24`.
    address: Option<String>,
    /// The `next` of the page before.
    page: Option<String>,
    /// 50 by default; above 500 means 500.
    #[serde(default, deserialize_with = "number")]
    limit: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct ConnectionList {
    /// The gateway that this covers, by its address for clients.
    gateway: String,
    connections: Vec<Connection>,
    /// The `page` that follows, or empty at the end.
    next: String,
}

#[derive(Serialize, ToSchema)]
struct Connection {
    user: String,
    device: String,
    /// The IP address that it connects from, or that a PROXY header names.
    address: String,
    /// `tcp`, `tls`, `ws` or `wss`.
    transport: &'static str,
    /// When it logged in, in Unix milliseconds.
    since_ms: String,
    /// How long ago its last frame came.
    silent_ms: u64,
    buffered_bytes: u64,
    /// How many events of its inbox it has not acked.
    unacked: u64,
    subscriptions: u64,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"share": 0.25, "over_ms": 60_000})))]
pub struct DrainOrder {
    /// The part of the clients to send away. 0 stops a drain that is under way.
    #[schema(minimum = 0, maximum = 1)]
    share: f64,
    /// They are sent away evenly over this time. By default it is `drain.duration`.
    #[schema(value_type = Option<formats::Delay>)]
    over_ms: Option<Millis>,
}

#[derive(Serialize, ToSchema)]
pub struct Draining {
    gateway: String,
    /// How many clients will be sent away.
    connections: u64,
}

/// List this gateway's heaviest users of the last minutes
#[utoipa::path(get, path = "/v1/top-users", params(TopParams), responses((status = 200, body = TopUsers)))]
pub async fn list_top_users(
    State(backend): Shared,
    Params(TopParams { by, limit }): Params<TopParams>,
) -> Result<Json<TopUsers>, Failure> {
    let most = limit.filter(|limit| *limit > 0).unwrap_or(DEFAULT_TOP_USERS).min(MOST_TOP_USERS) as usize;
    let measure = match by.unwrap_or(By::Sends) {
        By::Sends => Measure::Sends,
        By::Bytes => Measure::Bytes,
        By::Refusals => Measure::Refusals,
    };
    let mut leaders = Vec::new();
    for index in backend.shards() {
        leaders.extend(backend.inspect(index, move |shard| shard.heaviest_users(measure, most)).await?);
    }
    let users = shard::highest(leaders.into_iter(), most).into_iter();
    let users = users.map(|(user, count)| TopUser { user: user.to_string(), count }).collect();
    Ok(Json(TopUsers { gateway: backend.name.clone(), minutes: ACTIVITY_MINUTES, users }))
}

/// List the connections that are logged in to this gateway
///
/// One that stays connected while you page is listed once.
#[utoipa::path(get, path = "/v1/connections", params(ConnectionParams), responses((status = 200, body = ConnectionList)))]
pub async fn list_connections(
    State(backend): Shared,
    Params(params): Params<ConnectionParams>,
) -> Result<Json<ConnectionList>, Failure> {
    let (filter, limit) = (params.filter()?, input::page_limit(params.limit));
    let (first_shard, first_key) = params.start()?;
    let home = filter.user.as_ref().map(|user| backend.store_client.router.homes().of(user));
    let (gateway, mut connections) = (backend.name.clone(), Vec::new());
    for index in backend.shards().filter(|&index| index >= first_shard && home.is_none_or(|home| home == index)) {
        let mut from = if index == first_shard { first_key } else { 0 };
        loop {
            let (filter, room) = (filter.clone(), limit - connections.len());
            let (listed, rest) =
                backend.inspect(index, move |shard| shard.list_connections(&filter, from, room)).await?;
            connections.extend(listed.into_iter().map(Connection::from));
            match rest {
                Rest::None => break,
                Rest::Unsearched(key) => from = key,
                Rest::Found(key) => {
                    return Ok(Json(ConnectionList { gateway, connections, next: format!("{index}.{key}") }));
                }
            }
        }
    }
    Ok(Json(ConnectionList { gateway, connections, next: String::new() }))
}

/// Send a part of this gateway's clients away, gradually
///
/// They get `DRAINING` and log in again, mostly elsewhere. The gateway stays ready. This replaces an earlier drain.
#[utoipa::path(post, path = "/v1/drain", request_body = DrainOrder, responses((status = 200, body = Draining)))]
pub async fn drain(
    State(backend): Shared,
    _: Params<Nothing>,
    JsonBody(DrainOrder { share, over_ms }): JsonBody<DrainOrder>,
) -> Result<(Extension<Audited>, Json<Draining>), Failure> {
    if !(0.0..=1.0).contains(&share) {
        return Err(Failure::invalid("share: expected a number from 0 to 1, such as 0.25 for a quarter"));
    }
    let over_ms = over_ms.map_or(Ok(backend.drain_ms), |time| time.as_delay("over_ms"))?;
    // What one shard's rounding leaves over goes to the next, so that the sum is right with few clients too.
    let (mut sessions, mut shed) = (0, 0);
    for index in backend.shards() {
        sessions += backend.inspect(index, |shard| shard.session_count()).await?;
        let own = (sessions as f64 * share).round() as usize - shed;
        backend.inspect(index, move |shard| shard.shed(own, over_ms)).await?;
        shed += own;
    }
    let answer = Draining { gateway: backend.name.clone(), connections: shed as u64 };
    Ok((audited(Some(format!("{shed} connections over {over_ms} ms"))), Json(answer)))
}

impl ConnectionParams {
    fn filter(&self) -> Result<ConnectionFilter, Failure> {
        let user = self.user.as_deref().filter(|user| !user.is_empty()).map(str::parse).transpose();
        let address = self.address.as_deref().map(str::trim).filter(|address| !address.is_empty());
        Ok(ConnectionFilter {
            user: user.map_err(|error| Failure::invalid(format!("user: {error}")))?,
            network: address.map(parse_network).transpose()?,
        })
    }

    /// The shard and the key at which the page begins.
    fn start(&self) -> Result<(u32, Key), Failure> {
        let Some(page) = self.page.as_deref().filter(|page| !page.is_empty()) else {
            return Ok((0, 0));
        };
        let start = page.split_once('.').and_then(|(shard, key)| Some((shard.parse().ok()?, key.parse().ok()?)));
        start.ok_or_else(|| Failure::invalid("page is not the next of an earlier list"))
    }
}

fn parse_network(text: &str) -> Result<IpNet, Failure> {
    let single = || text.trim_matches(['[', ']']).parse::<IpAddr>().map(|address| address.to_canonical().into());
    (text.parse().or_else(|_| single())).map_err(|_| {
        Failure::invalid("address: expected an IP address without a port, or a network such as 192.0.2.0/24")
    })
}

impl From<ListedConnection> for Connection {
    fn from(listed: ListedConnection) -> Self {
        Self {
            user: listed.user.to_string(),
            device: listed.presence.device.to_string(),
            address: listed.presence.address.to_string(),
            transport: match (listed.is_websocket, listed.is_encrypted) {
                (false, false) => "tcp",
                (false, true) => "tls",
                (true, false) => "ws",
                (true, true) => "wss",
            },
            since_ms: listed.presence.since_unix_ms.to_string(),
            silent_ms: listed.silent_ms,
            buffered_bytes: listed.buffered_bytes as u64,
            unacked: listed.unacked,
            subscriptions: listed.subscriptions as u64,
        }
    }
}
