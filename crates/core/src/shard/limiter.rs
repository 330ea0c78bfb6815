//! Charges users for their work, at the prices in [`cost`](super::cost), and says when they have to wait.

use ringgate_protocol::wire::Problem;
use ringgate_protocol::{Id, Now};

use super::config::ShardConfig;
use super::cost;
use super::state::{Rate, SessionMut, Users};
use crate::ledger::DeviceKey;

/// The rate limit of one session at one moment. For a session that has none, everything passes and nothing is taken.
#[derive(Clone, Copy)]
pub struct Limiter {
    rate: Option<Rate>,
    now: Now,
}

impl Limiter {
    #[inline]
    pub fn new(config: &ShardConfig, is_unlimited: bool, now: Now) -> Self {
        Self { rate: config.user_rate().filter(|_| !is_unlimited), now }
    }

    pub fn applies(self) -> bool {
        self.rate.is_some()
    }

    /// Pays for a frame, or refuses it. A refusal costs nothing.
    #[inline]
    pub fn charge(self, session: &mut SessionMut, tokens: u64) -> Result<(), Problem> {
        self.charge_if_bucket_has(session, tokens, tokens)
    }

    /// Pays for the recipients of a frame that has been charged, unless an earlier frame has overdrawn the bucket.
    pub fn charge_rest(self, session: &mut SessionMut, tokens: u64) -> Result<(), Problem> {
        self.charge_if_bucket_has(session, 0, tokens)
    }

    /// Pays for a send whose reach only its commit has shown.
    pub fn charge_done(self, users: &mut Users, user: &Id, tokens: u64) {
        if let Some(rate) = self.rate {
            users.sending_bucket(user).take(self.now, rate, tokens);
        }
    }

    /// Refuses a login or a query of a user who has overdrawn their bucket for reading.
    pub fn check_reading(self, users: &Users, user: &Id) -> Result<(), Problem> {
        self.rate.map_or(Ok(()), |rate| users.reading_bucket(user).check(self.now, rate.for_reading(), 0))
    }

    /// Whether the next page of a replay may be read. Replays leave half of the bucket to logins and queries.
    pub fn may_replay(self, session: &SessionMut) -> bool {
        let bucket = || session.users.reading_bucket(&session.user().id);
        self.rate.is_none_or(|rate| bucket().is_half_full(self.now, rate.for_reading()))
    }

    /// Pays for what has been read for the user.
    pub fn charge_reading(self, users: &mut Users, user: &Id, tokens: u64) {
        if let Some(rate) = self.rate {
            users.reading_debt(user).bucket.take(self.now, rate.for_reading(), tokens);
        }
    }

    /// Refuses a subscription that asks for earlier posts, unless a quarter of the bucket for reading is left.
    pub fn check_subscribing(self, session: &SessionMut) -> Result<(), Problem> {
        let check = |rate: Rate| {
            session.users.reading_bucket(&session.user().id).check(self.now, rate, u64::from(rate.burst / 4))
        };
        self.rate.map(Rate::for_reading).map_or(Ok(()), check)
    }

    /// Pays in advance for the posts that a subscription is about to get. That never overdraws the bucket, since a busy
    /// channel would then lock its subscribers out.
    pub fn charge_subscribing(self, session: &mut SessionMut, tokens: impl FnOnce() -> u64) {
        if let Some(rate) = self.rate {
            let user = session.user().id.clone();
            session.users.reading_debt(&user).bucket.take_at_most(self.now, rate.for_reading(), tokens());
        }
    }

    /// Pays for a login. `is_known` says that the store has a record of the session's device.
    pub fn charge_login(self, session: &mut SessionMut, is_known: bool) {
        if let Some(rate) = self.rate {
            let DeviceKey { user, device } = session.device_key();
            let debt = session.users.reading_debt(&user);
            let is_new = !is_known && debt.new_device.replace(device.clone()) != Some(device);
            debt.bucket.take(self.now, rate.for_reading(), cost::LOGIN + if is_new { cost::NEW_DEVICE } else { 0 });
        }
    }

    /// Like `charge_reading`, for a session's user. The cost is worked out only if the limit applies.
    pub fn charge_session_for_reading(self, session: &mut SessionMut, tokens: impl FnOnce() -> u64) {
        if self.applies() {
            let user = session.user().id.clone();
            self.charge_reading(session.users, &user, tokens());
        }
    }

    #[inline]
    fn charge_if_bucket_has(self, session: &mut SessionMut, needed: u64, tokens: u64) -> Result<(), Problem> {
        if let Some(rate) = self.rate {
            let bucket = &mut session.user_mut().bucket;
            bucket.check(self.now, rate, needed)?;
            bucket.take(self.now, rate, tokens);
        }
        Ok(())
    }
}
