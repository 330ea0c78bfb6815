//! What the backend and a gateway's agenda ask about jobs, and what the agenda is told.

use std::sync::Arc;

use prost::Message as _;
use ringgate_protocol::Id;

use super::{Event, Job, Place, Task, Transaction};
use crate::ledger::IdempotencyKey;

/// What a command is taken to load where only the store knows.
const UNKNOWN_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub enum JobCommand {
    PutQueue {
        queue: Id,
        url: String,
        confirm_url: Option<String>,
    },
    DeleteQueue(Id),
    AddTask {
        task: Task,
        key: Option<IdempotencyKey>,
    },
    Cancel {
        key: String,
    },
    Retry {
        key: String,
    },
    Prepare {
        key: String,
        destination: String,
        transaction: Transaction,
        first_check_ms: u64,
    },
    Decide {
        key: String,
        verdict: Verdict,
    },
    Announce(Vec<Event>),
    Claim(Claim),
    /// Gives up the lease of this destination.
    Release(String),
    /// It does nothing unless the job is still waiting at `place`.
    Settle {
        place: Place,
        ending: Ending,
        bytes: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Commit,
    RollBack,
}

/// Takes or renews a destination's lease, and the jobs that have not been handed over yet.
#[derive(Clone, Debug)]
pub struct Claim {
    pub destination: String,
    pub unix_ms: u64,
    /// The holder has forgotten the jobs from here on.
    pub rewind: Option<Place>,
    pub room_bytes: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claimed {
    /// The lease was not this gateway's, so whatever it remembers may have changed.
    pub is_new: bool,
    pub url: String,
    pub jobs: Vec<Arc<Job>>,
    /// Another claim would bring more at once.
    pub has_more: bool,
    /// Nothing is due soon, so the lease need not be renewed.
    pub is_idle: bool,
}

/// How an attempt went.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    /// The callback succeeded, or the work is this commit's own.
    Done,
    Decided(Verdict),
    Again {
        reason: String,
        pause_ms: u64,
    },
    /// As `Again`, but this attempt does not count towards giving up.
    Excused {
        reason: String,
        pause_ms: u64,
    },
    /// The last of `attempts`. A task is then dead, and a transaction rolled back.
    GiveUp {
        reason: String,
        attempts: u32,
    },
}

/// What a commit tells its own gateway's agenda.
#[derive(Clone, Debug, PartialEq)]
pub enum JobNews {
    /// It lies in what has been claimed already.
    Handed(Arc<Job>),
    /// This destination has something to claim.
    DueSoon(String),
    Withdrawn(Arc<Job>),
    /// All that was claimed from this destination must be claimed again.
    Void(String),
    /// Likewise for all, after a commit whose outcome is unknown.
    AllVoid,
}

impl JobCommand {
    /// The job that it changes, if that may exist already.
    pub(super) fn key(&self) -> Option<&String> {
        match self {
            Self::Cancel { key }
            | Self::Retry { key }
            | Self::Prepare { key, .. }
            | Self::Decide { key, .. }
            | Self::Settle { place: Place { key, .. }, .. } => Some(key),
            _ => None,
        }
    }

    /// About how much it makes a commit load and write.
    pub fn bytes(&self) -> usize {
        match self {
            Self::AddTask { task, .. } => task.message.len(),
            Self::Prepare { transaction, .. } => transaction.encoded_len(),
            Self::Announce(events) => events.len() * size_of::<Event>() * 2,
            Self::Settle { bytes, .. } => *bytes,
            Self::Cancel { .. } | Self::Retry { .. } | Self::Decide { .. } | Self::Claim(_) => UNKNOWN_BYTES,
            Self::PutQueue { .. } | Self::DeleteQueue(_) | Self::Release(_) => 0,
        }
    }
}
