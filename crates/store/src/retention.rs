//! Changes a store's retention on purpose, after counting what that would delete.

use ringgate_core::ledger::{Horizon, Periods, Retention};

use super::Error;

/// What a change of retention needs from a store. All times but `unix_ms` are those of the store clock.
pub trait RetentionStore {
    fn recorded(&mut self) -> Result<(Option<Retention>, u64), Error>;
    /// Returns a time before which no future message will be stored.
    fn earliest_next_ms(&mut self) -> Result<u64, Error>;
    /// When the first message was stored whose date is `unix_ms` or later.
    fn first_dated_from(&mut self, unix_ms: u64) -> Result<Option<u64>, Error>;
    /// How many messages, and how many inbox entries, lie between two horizons.
    fn count_between(&mut self, from: Horizon, to: Horizon) -> Result<[u64; 2], Error>;
    fn record(&mut self, retention: Retention) -> Result<(), Error>;
}

/// A change that has been worked out, and not yet made.
pub struct RetentionChange {
    pub before: Option<Retention>,
    pub after: Retention,
    /// How many messages and inbox entries the change makes expire at once.
    pub messages: u64,
    pub entries: u64,
}

impl RetentionChange {
    /// Works out the change. The store clock does not count the time in which no gateway ran. Here an operator vouches
    /// for the wall clock, so the messages that are too old by their dates go too.
    pub fn plan(store: &mut dyn RetentionStore, asked: Periods, unix_ms: u64) -> Result<Self, Error> {
        let (before, store_ms) = store.recorded()?;
        let mut after = Retention::set(before, asked, store_ms);
        if let Some(oldest_kept_ms) = unix_ms.checked_sub(after.messages().0) {
            let earliest_next_ms = store.earliest_next_ms()?;
            let first_kept_ms = store.first_dated_from(oldest_kept_ms)?.unwrap_or(u64::MAX);
            after = after.expiring_before(first_kept_ms.min(earliest_next_ms));
        }
        let horizon_before = before.map(|before| before.horizon(store_ms)).unwrap_or_default();
        let [messages, entries] = store.count_between(horizon_before, after.horizon(store_ms))?;
        Ok(Self { before, after, messages, entries })
    }
}
