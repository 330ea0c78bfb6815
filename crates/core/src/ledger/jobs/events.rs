//! The events of `hooks.events`. Those of a commit become jobs in that commit, so none is missed.

use prost::Message as _;
use ringgate_protocol::{Id, Seq, wire};

use super::*;
use crate::ledger::{Batch, StoredMessage, counters};

/// The most that goes into a job or a callback, by [`Event::weight`], unless one event is more. Express takes 100 kB.
pub const EVENT_BYTES: usize = 96_000;
/// A larger body fits no phone's notification, and would be repeated for every member of a group.
const UNDELIVERED_BODY_BYTES: usize = 4 << 10;
/// The names and numbers of an event and its message.
const FIELD_BYTES: usize = 256;
/// An ack is on disk within this time.
const SAVE_MS: u64 = 1000;

/// Which events about messages are wanted.
#[derive(Clone, Copy, Debug, Default)]
pub struct WantedEvents {
    pub stored: bool,
    pub undelivered_after_ms: Option<u64>,
}

impl WantedEvents {
    pub(super) fn destinations(self) -> impl Iterator<Item = &'static str> {
        let undelivered = self.undelivered_after_ms.map(|_| Destination::UNDELIVERED);
        self.stored.then_some(Destination::EVENTS).into_iter().chain(undelivered)
    }
}

impl Event {
    pub fn of_user(kind: EventKind, user: &Id, time_ms: u64) -> Self {
        Self { kind: kind.into(), time_ms, users: vec![Subject { user: user.to_string(), seq: 0 }], ..Self::default() }
    }

    /// The most that it takes in JSON, where data grows by a third, a quote doubles and a control character takes six.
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

impl Batch<'_> {
    /// `members` are those of its group, whose inboxes have it as their newest entry, as its participants' do.
    pub(in crate::ledger) fn note_message(&mut self, stored: &StoredMessage, members: &[Id]) {
        let (WantedEvents { stored: wants_stored, undelivered_after_ms }, time_ms) =
            (self.state.wanted_events, self.time_ms);
        let event = |kind: EventKind, message| Event { kind: kind.into(), time_ms, message, users: Vec::new() };
        if wants_stored {
            self.events.push(event(EventKind::Stored, stored.encoded.clone()));
        }
        if undelivered_after_ms.is_none() {
            return;
        }
        let message = match stored.body().1.len() {
            ..=UNDELIVERED_BODY_BYTES => stored.encoded.clone(),
            _ => wire::Message { body: None, ..stored.message.clone() }.encode_to_vec().into(),
        };
        let event = event(EventKind::Undelivered, message);
        let recipients = stored.conversation.participants().iter().chain(members);
        let subjects: Vec<_> = (recipients.filter(|user| user.as_str() != stored.message.from))
            .map(|user| Subject { user: user.to_string(), seq: self.state.heads.get(user).0 })
            .collect();
        let parts = subjects.chunks(EVENT_BYTES / (event.weight() + 2 * Id::MAX_BYTES));
        self.awaited.extend(parts.map(|users| Event { users: users.into(), ..event.clone() }));
    }

    /// Keeps the most that any of the user's devices has acked, for as long as somebody asks.
    pub(in crate::ledger) fn note_ack(&mut self, user: &Id, seq: Seq) {
        if self.state.wanted_events.undelivered_after_ms.is_some() {
            let acked = self.counter(&counters::acked(user.as_str()));
            *acked = seq.0.max(*acked);
        }
    }

    pub(super) fn report_undelivered(&mut self, Events { events }: &Events) {
        // With the hook off, acks are not kept, and all would seem undelivered.
        if self.state.wanted_events.undelivered_after_ms.is_none() {
            return;
        }
        for mut event in events.iter().cloned() {
            event.users.retain(|subject| *self.counter(&counters::acked(&subject.user)) < subject.seq);
            if !event.users.is_empty() {
                self.events.push(Event { time_ms: self.time_ms, ..event });
            }
        }
    }

    pub(in crate::ledger) fn file_events(&mut self) {
        let (events, awaited) = (std::mem::take(&mut self.events), std::mem::take(&mut self.awaited));
        let judged_ms = self.time_ms + self.state.wanted_events.undelivered_after_ms.unwrap_or(0) + SAVE_MS;
        self.file_in_parts(events, Destination::EVENTS, self.time_ms, Work::Events);
        self.file_in_parts(awaited, Destination::UNDELIVERED, judged_ms, Work::Undelivered);
    }

    fn file_in_parts(&mut self, events: Vec<Event>, destination: &str, due_ms: u64, work: fn(Events) -> Work) {
        let mut events = events.into_iter().peekable();
        while let Some(first) = events.next() {
            let (mut bytes, mut part) = (first.weight(), vec![first]);
            while let Some(event) = events.next_if(|event| bytes + event.weight() <= EVENT_BYTES) {
                bytes += event.weight();
                part.push(event);
            }
            let (_, job) = self.new_job(destination.into(), JobState::Unlisted, due_ms, work(Events { events: part }));
            self.file(job);
        }
    }
}
