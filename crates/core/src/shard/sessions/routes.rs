//! Describes sessions to the cluster, and decides between two logins of one device on different gateways.

use crate::shard::Key;
use crate::shard::cluster::{Presence, Route, RouteResync, RouteUpdate, Takeover};
use crate::shard::context::Context;
use crate::shard::state::{Connections, SessionRef};

/// How many keys one step of a resync covers.
const KEYS_PER_RESYNC_STEP: Key = 256;

pub fn presence_of(session: SessionRef) -> Presence {
    Presence {
        device: session.state.device.clone(),
        address: session.info.client,
        since_unix_ms: session.state.since_unix_ms,
    }
}

pub fn route_of(session: SessionRef) -> Route {
    Route {
        user: session.user().id.clone(),
        serial: session.info.serial,
        presence: presence_of(session),
        attempt: session.state.attempt,
        is_welcomed: session.state.is_welcomed(),
    }
}

/// Returns the session that the takeover ends. If that session is the later login, it contests the takeover instead.
pub fn judge_takeover(connections: &Connections, takeover: &Takeover, cx: &mut Context) -> Option<Key> {
    let session = connections.sessions_by_id(&takeover.user).find(|session| session.info.serial == takeover.serial)?;
    let attempt = session.state.attempt;
    let is_newer = takeover.since_unix_ms.is_some_and(|since_ms| session.state.since_unix_ms > since_ms);
    // A client has given up its earlier attempts, whenever they arrive.
    if attempt.is_later_than(takeover.attempt) || is_newer && !takeover.attempt.is_later_than(attempt) {
        cx.effects.route_updates.push(RouteUpdate::Contested(route_of(session), takeover.by));
        return None;
    }
    Some(session.key)
}

/// Repeats the routes of the next few sessions, and of the channels that they subscribe to.
pub fn resync_routes(connections: &Connections, resync: RouteResync, cx: &mut Context) {
    let updates = &mut cx.effects.route_updates;
    let end = connections.key_limit().min(resync.from + KEYS_PER_RESYNC_STEP);
    let mut channels = Vec::new();
    for session in (resync.from..end).filter_map(|key| connections.session_ref(key)) {
        channels.extend(session.state.subscriptions().iter().map(|subscription| subscription.channel.clone()));
        updates.push(RouteUpdate::Resynced(route_of(session)));
    }
    channels.sort_unstable();
    channels.dedup();
    updates.extend(channels.into_iter().map(RouteUpdate::Subscribed));
    if end < connections.key_limit() {
        updates.push(RouteUpdate::ResyncedUpTo(RouteResync { from: end, ..resync }));
    }
}
