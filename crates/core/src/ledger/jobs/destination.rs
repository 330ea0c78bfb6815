//! Where jobs go. Each destination is claimed by itself, so a backlog at one is in no other's way.
//!
//! Stores and backups hold it encoded. Fields may be added; none is ever renumbered.

use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use super::{JobState, NEVER_MS, Place};

/// A queue's is also the queue's own record. Any other exists only while it has jobs.
#[derive(Clone, PartialEq, Message)]
pub struct Destination {
    /// Of a queue's tasks, or of their confirmations.
    #[prost(string, tag = "1")]
    pub url: String,
    #[prost(string, optional, tag = "2")]
    pub confirm_url: Option<String>,
    /// Its queue has been deleted, and its jobs are being cancelled.
    #[prost(bool, tag = "3")]
    pub is_closing: bool,
    /// No job wakes before this. A scan starts here, and so passes over few that have been removed.
    #[prost(uint64, tag = "4")]
    pub floor_ms: u64,
    /// Where the next claim goes on.
    #[prost(message, required, tag = "5")]
    pub next: Place,
    #[prost(message, optional, tag = "6")]
    pub lease: Option<Lease>,
    #[prost(uint64, tag = "7")]
    pub waiting: u64,
    #[prost(uint64, tag = "8")]
    pub dead: u64,
    /// These two count on when their jobs expire.
    #[prost(uint64, tag = "9")]
    pub done: u64,
    #[prost(uint64, tag = "10")]
    pub cancelled: u64,
    /// No waiting job has a later `filed_ms`, apart from those that `search` has yet to reach.
    #[prost(uint64, tag = "11")]
    pub latest_filed_ms: u64,
    /// Where the search for jobs that were filed in the future goes on, while there is one.
    #[prost(message, optional, tag = "12")]
    pub search: Option<Place>,
    /// The `wake_ms` of the newest job of events.
    #[prost(uint64, tag = "13")]
    pub last_event_ms: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Lease {
    /// A gateway gets its number back after a restart, and so need not wait for its own leases to end.
    #[prost(uint32, tag = "1")]
    pub worker: u32,
    #[prost(uint64, tag = "2")]
    pub until_ms: u64,
    /// The holder has no job in memory that wakes later.
    #[prost(uint64, tag = "3")]
    pub through_ms: u64,
    /// When another gateway found `until_ms` too far ahead of its own clock. A renewal clears it.
    #[prost(uint64, optional, tag = "4")]
    pub doubted_ms: Option<u64>,
}

impl Destination {
    pub const DELAYED_MESSAGES: &str = "messages";
    pub const EVENTS: &str = "events";
    pub const UNDELIVERED: &str = "undelivered";
    const QUEUE_PREFIX: &str = "queue:";
    pub(super) const CHECKS_PREFIX: &str = "checks:";

    pub fn of_tasks(queue: &str) -> String {
        [Self::QUEUE_PREFIX, queue].concat()
    }

    pub fn of_confirms(queue: &str) -> String {
        ["confirm:", queue].concat()
    }

    /// One for each server, since every transaction may have a path of its own.
    pub fn of_checks(origin: &str) -> String {
        format!("{}{:016x}", Self::CHECKS_PREFIX, xxh3_64(origin.as_bytes()))
    }

    /// The queue, if `name` is that of its tasks.
    pub fn queue_of(name: &str) -> Option<&str> {
        name.strip_prefix(Self::QUEUE_PREFIX)
    }

    pub(super) fn empty() -> Self {
        Self { floor_ms: NEVER_MS, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting + self.dead == 0
    }

    pub(super) fn count_of(&mut self, state: JobState) -> &mut u64 {
        match state {
            JobState::Unlisted | JobState::Waiting | JobState::Prepared => &mut self.waiting,
            JobState::Dead => &mut self.dead,
            JobState::Done | JobState::Committed => &mut self.done,
            JobState::Cancelled | JobState::RolledBack => &mut self.cancelled,
        }
    }
}
