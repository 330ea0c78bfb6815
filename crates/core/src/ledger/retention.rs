//! How long a store keeps messages and inbox entries.
//!
//! The store records this itself, so that a gateway which is started with other settings, or with none, deletes nothing by
//! mistake. All times here are those of the [store clock](super::Stamp).

use std::fmt;
use std::time::Duration;

use super::stored::Retention;

const DAY_MS: u64 = 24 * 3_600_000;
const DEFAULT_INBOX: Period = Period(30 * DAY_MS);
/// A device's cursor is kept at least this long after its last use, however short the retention.
const LEAST_CURSOR_MS: u64 = 366 * DAY_MS;

/// A length of time in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub u64);

/// What an operator asks for. Where nothing is asked, the store's own value stands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Periods {
    pub messages: Option<Period>,
    /// The period for inbox entries, the records that repeats are judged by, and finished jobs.
    pub inbox: Option<Period>,
}

/// The times before which all that was stored has expired. The default value expires nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Horizon {
    pub messages_ms: u64,
    /// This is never before `messages_ms`, since an inbox entry points at its message.
    pub inbox_ms: u64,
    /// This is never after `inbox_ms`, so all that a forgotten cursor had passed has expired too.
    pub cursors_ms: u64,
}

/// The error for a gateway whose setting would delete what the store keeps.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "{setting} is {asked}, which is shorter than {limit}, and would delete what the store keeps. \
     Correct the setting or remove it. To shorten it on purpose, run `ringgate store set-retention` with the same \
     settings, which first says how much will go"
)]
pub struct Shorter {
    setting: &'static str,
    asked: Period,
    limit: String,
}

impl Periods {
    /// Checks the periods for a store that has data but no recorded retention, as after format 1. Its earlier setting
    /// is not known, so only a likely slip is refused, such as `30m` for `30d`.
    pub fn check_as_first(self) -> Result<(), Shorter> {
        match self.messages.filter(|asked| asked.0 < DAY_MS) {
            Some(asked) => Err(Shorter { setting: "store.retention", asked, limit: "a day".into() }),
            None => Ok(()),
        }
    }
}

impl Period {
    pub const FOREVER: Self = Self(u64::MAX);

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

impl Retention {
    /// What a store records when a gateway with these settings opens it at `store_ms`. A gateway can only lengthen it.
    pub fn settle(recorded: Option<Self>, asked: Periods, store_ms: u64) -> Result<Self, Shorter> {
        let Some(recorded) = recorded else {
            let (Period(messages_ms), Period(inbox_ms)) =
                (asked.messages.unwrap_or(Period::FOREVER), asked.inbox.unwrap_or(DEFAULT_INBOX));
            let inbox_applies_from_ms = store_ms.saturating_add(inbox_ms);
            return Ok(Self { messages_ms, inbox_ms, inbox_applies_from_ms, ..Self::default() });
        };
        let settled = recorded.changed(asked, store_ms);
        let pairs = [
            ("store.retention", settled.messages(), recorded.messages()),
            ("store.inbox_retention", settled.inbox(), recorded.inbox()),
        ];
        match pairs.into_iter().find(|(_, asked, recorded)| asked < recorded) {
            Some((setting, asked, own)) => Err(Shorter { setting, asked, limit: format!("the store's own {own}") }),
            None => Ok(settled),
        }
    }

    /// What a store records when its operator sets these periods on purpose. It applies to all that is stored.
    pub fn set(recorded: Option<Self>, asked: Periods, store_ms: u64) -> Self {
        let first = || Self { messages_ms: Period::FOREVER.0, inbox_ms: DEFAULT_INBOX.0, ..Self::default() };
        Self { inbox_applies_from_ms: 0, ..recorded.unwrap_or_else(first).changed(asked, store_ms) }
    }

    /// Also expires the messages that were stored before `store_ms`.
    pub fn expiring_before(self, store_ms: u64) -> Self {
        Self { least_messages_horizon_ms: self.least_messages_horizon_ms.max(store_ms), ..self }
    }

    pub fn messages(&self) -> Period {
        Period(self.messages_ms)
    }

    pub fn inbox(&self) -> Period {
        Period(self.inbox_ms.min(self.messages_ms))
    }

    pub fn horizon(&self, store_ms: u64) -> Horizon {
        let messages_ms = store_ms.saturating_sub(self.messages_ms).max(self.least_messages_horizon_ms);
        let by_period = if store_ms < self.inbox_applies_from_ms { 0 } else { store_ms.saturating_sub(self.inbox_ms) };
        let inbox_ms = by_period.max(self.least_inbox_horizon_ms).max(messages_ms);
        Horizon { messages_ms, inbox_ms, cursors_ms: inbox_ms.min(store_ms.saturating_sub(LEAST_CURSOR_MS)) }
    }

    fn changed(self, asked: Periods, store_ms: u64) -> Self {
        let horizon = self.horizon(store_ms);
        Self {
            messages_ms: asked.messages.map_or(self.messages_ms, |period| period.0),
            inbox_ms: asked.inbox.map_or(self.inbox_ms, |period| period.0),
            least_messages_horizon_ms: horizon.messages_ms,
            least_inbox_horizon_ms: horizon.inbox_ms,
            inbox_applies_from_ms: self.inbox_applies_from_ms,
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::FOREVER => f.write_str("forever"),
            // The library would write 90 days in months, days, hours and minutes.
            Self(ms) if ms % DAY_MS == 0 => write!(f, "{}d", ms / DAY_MS),
            period => humantime::format_duration(period.duration()).fmt(f),
        }
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "messages {}, inboxes {}", self.messages(), self.inbox())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_MS: u64 = 1000 * DAY_MS;

    fn days(messages: Option<u64>, inbox: Option<u64>) -> Periods {
        let period = |days: u64| Period(days * DAY_MS);
        Periods { messages: messages.map(period), inbox: inbox.map(period) }
    }

    fn first(asked: Periods) -> Option<Retention> {
        Some(Retention::settle(None, asked, NOW_MS).unwrap())
    }

    #[test]
    fn messages_are_kept_forever_and_inboxes_for_30_days_but_never_for_longer_than_messages() {
        assert_eq!(first(days(None, None)).unwrap().to_string(), "messages forever, inboxes 30d");
        assert_eq!(first(days(Some(7), Some(90))).unwrap().to_string(), "messages 7d, inboxes 7d");
    }

    #[test]
    fn a_gateway_follows_the_store_or_lengthens_it_and_cannot_shorten_it() {
        let settle = |asked| match Retention::settle(first(days(Some(90), Some(60))), asked, NOW_MS) {
            Ok(settled) => settled.to_string(),
            Err(shorter) => shorter.setting.into(),
        };
        assert_eq!(settle(days(None, None)), "messages 90d, inboxes 60d");
        assert_eq!(settle(days(Some(100), None)), "messages 100d, inboxes 60d");
        assert_eq!(settle(days(Some(89), None)), "store.retention");
        assert_eq!(settle(days(None, Some(59))), "store.inbox_retention");
    }

    #[test]
    fn what_has_expired_stays_so_under_a_longer_period() {
        let (short, later_ms) = (first(days(Some(2), Some(1))), NOW_MS + 5 * DAY_MS);
        let long = Retention::settle(short, days(Some(100), Some(100)), later_ms).unwrap();
        let (after, before) = (long.horizon(later_ms + DAY_MS), short.unwrap().horizon(later_ms));
        assert_eq!((after.messages_ms, after.inbox_ms), (before.messages_ms, before.inbox_ms));
    }

    #[test]
    fn older_inbox_entries_get_one_period_of_grace_unless_it_is_set_on_purpose() {
        let recorded = first(days(None, None));
        let inbox_ms = |after_days: u64| recorded.unwrap().horizon(NOW_MS + after_days * DAY_MS).inbox_ms;
        assert_eq!([inbox_ms(29), inbox_ms(31)], [0, NOW_MS + DAY_MS]);
        let set = Retention::set(recorded, days(None, Some(7)), NOW_MS);
        assert_eq!(
            set.horizon(NOW_MS),
            Horizon { messages_ms: 0, inbox_ms: NOW_MS - 7 * DAY_MS, cursors_ms: NOW_MS - 366 * DAY_MS }
        );
    }
}
