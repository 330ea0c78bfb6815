//! Records why a connection ends: for its user's presence, for the metrics and in the log.

use ringgate_protocol::wire::{Code, Problem};

use super::Shard;
use crate::ledger::DeviceKey;
use crate::log_limit::Admitted;
use crate::shard::Key;
use crate::shard::cluster::RouteUpdate;
use crate::shard::disconnects::{Cause, Disconnect};

/// Whose connection ends, and since when they have had it.
pub struct Owner {
    pub device: DeviceKey,
    pub since_unix_ms: u64,
}

impl Shard {
    pub(super) fn owner_of(&self, key: Key) -> Option<Owner> {
        let session = self.connections.session_ref(key)?;
        let device = DeviceKey { user: session.user().id.clone(), device: session.state.device.clone() };
        Some(Owner { device, since_unix_ms: session.state.since_unix_ms })
    }

    /// Records a goodbye. It has no `owner` unless the connection has shown a good token.
    pub(super) fn note_goodbye(&mut self, key: Key, owner: Option<Owner>, problem: &Problem) {
        self.cx.effects.metrics.goodbyes.push(problem.code());
        if !self.connections[key].is_welcomed() {
            self.cx.effects.metrics.login_failures.push(problem.code());
            if let Some(owner) = &owner {
                self.cx.activity.count_refused_login(&owner.device.user);
            }
        }
        self.note_ending(key, owner, Cause::Goodbye(problem.code()), Some(&problem.reason));
    }

    /// Records that the client has left, if it was logged in.
    pub(super) fn note_departure(&mut self, key: Key) {
        if let Some(owner) = self.owner_of(key) {
            let metrics = &mut self.cx.effects.metrics;
            let (cause, count) = match self.connections[key].info.ended {
                true => (Cause::Closed, &mut metrics.closed),
                false => (Cause::Reset, &mut metrics.reset),
            };
            *count += 1;
            self.note_ending(key, Some(owner), cause, None);
        }
    }

    fn note_ending(&mut self, key: Key, owner: Option<Owner>, cause: Cause, reason: Option<&str>) {
        let (address, now) = (self.connections[key].info.client, self.cx.now);
        let (user, device) =
            owner.as_ref().map(|Owner { device, .. }| (device.user.as_str(), device.device.as_str())).unzip();
        match self.cx.counters.ending_log.admit(cause, owner.is_some(), now.ms) {
            Some(Admitted { skipped }) => {
                tracing::info!(user, device, %address, cause = cause.name(), reason, skipped, "a connection has ended");
            }
            None => tracing::debug!(user, device, %address, cause = cause.name(), reason, "a connection has ended"),
        }
        if let Some(Owner { device: DeviceKey { user, device }, since_unix_ms }) = owner {
            let duration_ms = now.unix_ms.saturating_sub(since_unix_ms);
            let disconnect = Disconnect { device, address, cause, unix_ms: now.unix_ms, duration_ms };
            // A user can cause these refusals without limit, so they must cost Redis nothing.
            if cause != Cause::Goodbye(Code::RateLimited) {
                self.cx
                    .update_routes(|| RouteUpdate::Disconnected { user: user.clone(), disconnect: disconnect.clone() });
            }
            self.disconnects.record(user, disconnect);
        }
    }
}
