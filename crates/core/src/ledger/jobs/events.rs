//! The events of `hooks.events`: which are wanted, and how large each is.

use ringgate_protocol::Id;

use crate::ledger::stored::{Destination, Event, EventKind, Subject};

/// The most bytes of events in one job or callback, by [`Event::weight`], unless a single event is larger. It is below
/// the 100 kB that Express accepts by default.
pub const EVENT_BYTES: usize = 96_000;
/// What the field names and numbers of an event and its message take in JSON.
const FIELD_BYTES: usize = 256;

/// Which events about messages the backend has asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct WantedEvents {
    pub stored: bool,
    pub undelivered_after_ms: Option<u64>,
}

impl WantedEvents {
    pub fn destinations(self) -> impl Iterator<Item = &'static str> {
        let undelivered = self.undelivered_after_ms.map(|_| Destination::UNDELIVERED);
        self.stored.then_some(Destination::EVENTS).into_iter().chain(undelivered)
    }
}

impl Event {
    pub fn of_user(kind: EventKind, user: &Id, time_ms: u64) -> Self {
        Self { kind: kind.into(), time_ms, users: vec![Subject { user: user.to_string(), seq: 0 }], ..Self::default() }
    }

    /// The most bytes that the event takes in JSON, where data grows by a third, a quote doubles and a control
    /// character takes six.
    pub fn weight(&self) -> usize {
        let growth = |byte: &u8| match byte {
            ..b' ' => 5,
            b'"' | b'\\' => 1,
            _ => 0,
        };
        let message = self.message.len() * 4 / 3 + self.message.iter().map(growth).sum::<usize>() + FIELD_BYTES;
        self.users.iter().map(|subject| message + 2 * subject.user.len()).sum::<usize>().max(message)
    }
}
