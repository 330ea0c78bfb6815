//! Which of a user's tokens no longer log in.

use ringgate_protocol::Id;

use super::{Batch, Notification, Outcome};

/// The clocks of a fleet's gateways may differ by this much. A revocation that is dated further ahead than that was made
/// while a clock was wrong, and repeating it replaces its date.
pub const CLOCK_LEEWAY_S: u64 = 60;

/// Whose tokens a revocation is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Holder {
    pub user: Id,
    pub scope: Scope,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    User,
    /// Whatever logs in under this device id.
    Device(Id),
    /// The tokens that name no device. Revoking a device revokes these too, since whoever has the device could
    /// otherwise log in with one under any other device id.
    Unbound,
}

/// What bears on the logins of one device: for each scope, the last second in Unix time whose tokens are revoked.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Revocations {
    pub user_s: Option<u64>,
    pub device_s: Option<u64>,
    pub unbound_s: Option<u64>,
}

impl Holder {
    /// One device, or else the whole user.
    pub fn new(user: Id, device: Option<Id>) -> Self {
        Self { user, scope: device.map_or(Scope::User, Scope::Device) }
    }

    /// The revocation that goes with this one, if this is of a device.
    pub fn implied(&self) -> Option<Self> {
        matches!(self.scope, Scope::Device(_)).then(|| Self { user: self.user.clone(), scope: Scope::Unbound })
    }
}

impl Scope {
    /// What MySQL, backups and other gateways call it. No device has either of the other two names.
    pub fn name(&self) -> &str {
        match self {
            Self::User => "",
            Self::Device(device) => device.as_str(),
            Self::Unbound => "\t",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "" => Some(Self::User),
            "\t" => Some(Self::Unbound),
            device => device.parse().ok().map(Self::Device),
        }
    }

    /// Whether it bears on the logins of `device`.
    pub fn concerns(&self, device: &Id) -> bool {
        !matches!(self, Self::Device(other) if other != device)
    }
}

impl Revocations {
    /// The later of each.
    pub fn and(self, other: Self) -> Self {
        Self {
            user_s: self.user_s.max(other.user_s),
            device_s: self.device_s.max(other.device_s),
            unbound_s: self.unbound_s.max(other.unbound_s),
        }
    }

    pub fn of_scope(&mut self, scope: &Scope) -> &mut Option<u64> {
        match scope {
            Scope::User => &mut self.user_s,
            Scope::Device(_) => &mut self.device_s,
            Scope::Unbound => &mut self.unbound_s,
        }
    }
}

impl Batch<'_> {
    pub(super) fn revoke(&mut self, holder: &Holder) {
        let now_s = self.time_ms / 1000;
        // Only a repeat corrects a date. Otherwise a clock that is behind would undo the revocations of other devices.
        let corrects = self.state.revocations.get(holder).is_some_and(|stored_s| stored_s > now_s + CLOCK_LEEWAY_S);
        if corrects {
            tracing::warn!(
                user = ?holder.user.as_str(),
                "a revocation was dated ahead of this clock, and is dated anew; if this clock is behind, revoke again once it is right"
            );
        }
        for holder in [holder.clone()].into_iter().chain(holder.implied()) {
            let stored_s = self.state.revocations.get_mut(&holder);
            let through_s = stored_s.filter(|_| !corrects).unwrap_or(0).max(now_s);
            *stored_s = Some(through_s);
            self.outcomes.push(Outcome::Notification(Notification::Revoked { holder, through_s }));
        }
    }
}
