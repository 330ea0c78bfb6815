//! A job, as stores and backups hold it. Fields may be added; none is ever renumbered.

use bytes::Bytes;
use prost::{Enumeration, Message, Oneof};
use ringgate_protocol::Id;
use ringgate_protocol::wire::{self, send::Body};
use xxhash_rust::xxh3::xxh3_128;

use crate::ledger::{BackendMessage, Horizon, Stamp, When};

/// When a dead job wakes.
pub const NEVER_MS: u64 = i64::MAX as u64;
/// A scan through this time finds every waiting job, and no dead one.
pub(super) const LAST_WAKE_MS: u64 = NEVER_MS - 1;

#[derive(Clone, PartialEq, Message)]
pub struct Job {
    /// From [`task_key`] or [`transaction_key`].
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub destination: String,
    #[prost(enumeration = "JobState", tag = "3")]
    pub state: i32,
    #[prost(uint64, tag = "4")]
    pub due_ms: u64,
    /// When it is tried next.
    #[prost(uint64, tag = "5")]
    pub wake_ms: u64,
    #[prost(uint32, tag = "6")]
    pub attempts: u32,
    /// Why the last attempt failed.
    #[prost(string, tag = "7")]
    pub reason: String,
    /// The retention counts from here.
    #[prost(uint64, optional, tag = "8")]
    pub finished_ms: Option<u64>,
    /// The [lag](Stamp::lag_ms) of the store clock at that time.
    #[prost(sint64, tag = "30")]
    pub finish_lag_ms: i64,
    /// Of a task, or of the task that it confirms.
    #[prost(string, tag = "9")]
    pub queue: String,
    /// What a delayed message became.
    #[prost(message, optional, tag = "10")]
    pub sent: Option<wire::Sent>,
    #[prost(oneof = "Work", tags = "11, 12, 13, 14, 15, 16")]
    pub work: Option<Work>,
    /// How many of `attempts` do not count towards giving up.
    #[prost(uint32, tag = "17")]
    pub excused: u32,
    /// When the wait for `wake_ms` began. It is 0 in a job of format 1, and in one that waits for no time.
    #[prost(uint64, tag = "18")]
    pub filed_ms: u64,
    /// How far `filed_ms` and `wake_ms` were moved back, because the clock had gone back.
    #[prost(uint64, tag = "19")]
    pub moved_by_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Enumeration)]
pub enum JobState {
    /// Waiting, and the gateway's own business: it is not listed, and leaves no record when it is done.
    Unlisted = 0,
    Waiting = 1,
    Dead = 2,
    Done = 3,
    Cancelled = 4,
    Prepared = 5,
    Committed = 6,
    RolledBack = 7,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Work {
    #[prost(message, tag = "11")]
    Task(Task),
    #[prost(message, tag = "12")]
    Confirm(Confirm),
    #[prost(message, tag = "13")]
    DelayedMessage(DelayedMessage),
    #[prost(message, tag = "14")]
    Transaction(Transaction),
    /// For `hooks.events`.
    #[prost(message, tag = "15")]
    Events(Events),
    /// The `Undelivered` events that there will be, for those who have not acked by then.
    #[prost(message, tag = "16")]
    Undelivered(Events),
}

#[derive(Clone, PartialEq, Message)]
pub struct Task {
    #[prost(string, tag = "1")]
    pub queue: String,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(string, optional, tag = "3")]
    pub confirm_id: Option<String>,
    #[prost(uint64, tag = "4")]
    pub delay_ms: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Confirm {
    #[prost(fixed64, tag = "1")]
    pub task: u64,
    #[prost(string, optional, tag = "2")]
    pub confirm_id: Option<String>,
}

/// A [`BackendMessage`] that is kept for later.
#[derive(Clone, PartialEq, Message)]
pub struct DelayedMessage {
    #[prost(string, optional, tag = "1")]
    pub from: Option<String>,
    #[prost(string, tag = "2")]
    pub to: String,
    #[prost(oneof = "Body", tags = "4, 5")]
    pub body: Option<Body>,
    #[prost(oneof = "When", tags = "6, 7")]
    pub when: Option<When>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Transaction {
    #[prost(string, tag = "1")]
    pub check_url: String,
    #[prost(message, repeated, tag = "2")]
    pub letters: Vec<DelayedMessage>,
    #[prost(message, repeated, tag = "3")]
    pub tasks: Vec<Task>,
    /// Of the fields above, which are emptied by the verdict.
    #[prost(bytes = "vec", tag = "4")]
    pub digest: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Events {
    #[prost(message, repeated, tag = "1")]
    pub events: Vec<Event>,
}

/// With `users`, it stands for one event for each of them.
#[derive(Clone, PartialEq, Message)]
pub struct Event {
    #[prost(enumeration = "EventKind", tag = "1")]
    pub kind: i32,
    #[prost(uint64, tag = "2")]
    pub time_ms: u64,
    /// An encoded [`wire::Message`].
    #[prost(bytes = "bytes", tag = "3")]
    pub message: Bytes,
    #[prost(message, repeated, tag = "4")]
    pub users: Vec<Subject>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum EventKind {
    Stored = 0,
    Undelivered = 1,
    Online = 2,
    Offline = 3,
}

#[derive(Clone, PartialEq, Message)]
pub struct Subject {
    #[prost(string, tag = "1")]
    pub user: String,
    /// Of the message in their inbox.
    #[prost(uint64, tag = "2")]
    pub seq: u64,
}

/// Where a job stands among those of its destination.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Place {
    #[prost(uint64, tag = "1")]
    pub wake_ms: u64,
    #[prost(string, tag = "2")]
    pub key: String,
}

/// They sort as their ids do.
pub fn task_key(id: u64) -> String {
    format!("{id:019}")
}

pub fn transaction_key(id: &Id) -> String {
    format!("/{id}")
}

impl Job {
    /// A task's id, or a transaction's.
    pub fn name(&self) -> &str {
        self.key.strip_prefix('/').unwrap_or_else(|| self.key.trim_start_matches('0'))
    }

    pub fn place(&self) -> Place {
        Place { wake_ms: self.wake_ms, key: self.key.clone() }
    }

    /// The attempts that count towards `callbacks.attempts` or `transactions.max_checks`.
    pub fn counted_attempts(&self) -> u32 {
        match self.work {
            // Format 1 does not say which checks were answered.
            Some(Work::Transaction(_)) if self.filed_ms == 0 => 0,
            _ => self.attempts.saturating_sub(self.excused),
        }
    }

    /// Whether its work is a request to the backend, and not a commit.
    pub fn is_callback(&self) -> bool {
        !matches!(self.work, Some(Work::DelayedMessage(_) | Work::Undelivered(_)))
    }

    /// Those that it takes to the hook.
    pub fn events(&self) -> &[Event] {
        if let Some(Work::Events(Events { events })) = &self.work { events } else { &[] }
    }

    pub fn has_expired(&self, horizon: Horizon) -> bool {
        self.finished_store_ms().is_some_and(|store_ms| store_ms < horizon.inbox_ms)
    }

    pub fn finished_store_ms(&self) -> Option<u64> {
        self.finished_ms.map(|unix_ms| Stamp::with_lag(unix_ms, self.finish_lag_ms).store_ms)
    }
}

impl JobState {
    /// The states that a job under this key can be in, the likeliest first.
    pub fn all_for(key: &str) -> &'static [Self] {
        match key.starts_with('/') {
            true => &[Self::Prepared, Self::Committed, Self::RolledBack],
            false => &[Self::Waiting, Self::Unlisted, Self::Done, Self::Dead, Self::Cancelled],
        }
    }

    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Unlisted | Self::Waiting | Self::Prepared)
    }

    /// It is then written for the last time.
    pub fn is_finished(self) -> bool {
        !self.is_waiting() && self != Self::Dead
    }
}

impl EventKind {
    pub const ALL: [Self; 4] = [Self::Stored, Self::Undelivered, Self::Online, Self::Offline];

    pub fn name(self) -> &'static str {
        ["message.stored", "message.undelivered", "user.online", "user.offline"][self as usize]
    }
}

impl Work {
    /// Leaves what a finished job still needs.
    pub(super) fn drop_bodies(&mut self) {
        match self {
            Self::Task(task) => task.message = String::new(),
            Self::DelayedMessage(letter) => letter.body = None,
            Self::Transaction(whole) => {
                *whole = Transaction { digest: std::mem::take(&mut whole.digest), ..Transaction::default() };
            }
            Self::Events(events) | Self::Undelivered(events) => events.events = Vec::new(),
            Self::Confirm(_) => {}
        }
    }
}

impl Transaction {
    pub fn new(check_url: String, postings: &[BackendMessage], tasks: Vec<Task>) -> Self {
        let whole = Self { check_url, letters: postings.iter().map(Into::into).collect(), tasks, digest: Vec::new() };
        Self { digest: xxh3_128(&whole.encode_to_vec()).to_be_bytes().into(), ..whole }
    }
}

impl DelayedMessage {
    /// `None` once it has no body.
    pub fn backend_message(&self) -> Option<BackendMessage> {
        let from = self.from.as_deref().map(str::parse).transpose().ok()?;
        Some(BackendMessage { from, to: self.to.parse().ok()?, body: self.body.clone()?, when: self.when })
    }
}

impl From<&BackendMessage> for DelayedMessage {
    fn from(BackendMessage { from, to, body, when }: &BackendMessage) -> Self {
        Self { from: from.as_ref().map(Id::to_string), to: to.to_string(), body: Some(body.clone()), when: *when }
    }
}

impl Place {
    /// Before every job of this time.
    pub fn at(wake_ms: u64) -> Self {
        Self { wake_ms, key: String::new() }
    }

    /// The least that is above it.
    pub(super) fn successor(mut self) -> Self {
        self.key.push('\0');
        self
    }
}
