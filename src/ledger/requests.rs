//! What shards ask of a store, and what comes back. Every request gets one outcome with its ticket.

use std::fmt;

use bytes::Bytes;
use ringgate_protocol::wire::{self, Code, Problem};
use ringgate_protocol::{Address, Cid, Id, Seq};

/// What a client is told to wait while the store cannot answer. Sooner retries would feed an overload.
const UNAVAILABLE_RETRY_MS: u32 = 1000;

/// Finds the asker again. A store hands it back untouched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket {
    pub shard: u32,
    pub key: u32,
    /// Never used twice on a shard, so a late outcome cannot reach the key's next connection.
    pub serial: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceKey {
    pub user: Id,
    pub device: Id,
}

/// Names one history of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch(pub u64);

#[derive(Clone, Debug)]
pub enum Write {
    Send(SendRequest),
    SaveCursors { ticket: Ticket, cursors: Vec<(DeviceKey, Seq)> },
}

#[derive(Clone, Debug)]
pub struct SendRequest {
    pub ticket: Ticket,
    pub sender: DeviceKey,
    pub cid: Cid,
    pub prev_cid: Option<Cid>,
    pub to: Address,
    pub body: wire::send::Body,
    /// Judged after the chain, so that a stored message is never answered `FORBIDDEN`.
    pub may_send: bool,
    /// If its commit has not begun by then, it is refused. Under overload the store then works only for clients who
    /// are still waiting.
    pub stale_at_ms: u64,
}

#[derive(Clone, Debug)]
pub enum Read {
    Standing { ticket: Ticket, device: DeviceKey },
    Page { ticket: Ticket, range: PageRange },
}

/// The first entries of an inbox after `after`, none beyond `through`.
#[derive(Clone, Debug)]
pub struct PageRange {
    pub user: Id,
    pub after: Seq,
    pub through: Seq,
    pub max_entries: usize,
    /// The page ends with the entry that reaches this.
    pub max_bytes: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Answered {
        ticket: Ticket,
        answer: Answer,
    },
    CursorsSaved {
        ticket: Ticket,
        saved: bool,
    },
    /// `None` if the store could not be read, here and in `Page`.
    Standing {
        ticket: Ticket,
        standing: Option<Standing>,
    },
    Page {
        ticket: Ticket,
        page: Option<Page>,
    },
    /// For the user's home shard: their inbox has a new entry.
    Appended {
        user: Id,
        entry: Entry,
    },
    /// For the user's home shard: their inbox reaches this far, whatever it was told before.
    Advanced {
        user: Id,
        head: Seq,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Sent(wire::Sent),
    /// `last_cid` is 0 where the store was not asked.
    Refused {
        problem: Problem,
        last_cid: Cid,
    },
}

/// What a login needs to know.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Standing {
    pub epoch: Epoch,
    pub head: Seq,
    pub last_cid: Cid,
    /// The last seq that the device acked in this epoch.
    pub cursor: Option<Seq>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Page {
    pub after: Seq,
    pub through: Seq,
    /// In order. A seq that is passed over has expired; with no entries, all through `through` have.
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub seq: Seq,
    /// An encoded [`wire::Message`].
    pub message: Bytes,
}

/// Whose shard an outcome is for.
pub enum Addressee<'a> {
    Shard(u32),
    HomeOf(&'a Id),
}

impl Write {
    /// The outcome when the store cannot take this write, or cannot tell whether it did.
    pub fn unavailable(&self, reason: &str) -> Outcome {
        match self {
            Self::Send(send) => Outcome::Answered { ticket: send.ticket, answer: Answer::unavailable(reason) },
            &Self::SaveCursors { ticket, .. } => Outcome::CursorsSaved { ticket, saved: false },
        }
    }

    pub fn is_stale(&self, now_ms: u64) -> bool {
        matches!(self, Self::Send(send) if now_ms > send.stale_at_ms)
    }

    /// How many records it writes, at most.
    pub fn rows(&self) -> usize {
        match self {
            Self::Send(_) => 10,
            Self::SaveCursors { cursors, .. } => cursors.len(),
        }
    }

    /// About how much memory it takes on its way through a commit.
    pub fn bytes(&self) -> usize {
        let body = if let Self::Send(send) = self { send.body.as_bytes().len() } else { 0 };
        body + self.rows() * 100
    }
}

impl Read {
    pub fn unavailable(&self) -> Outcome {
        match *self {
            Self::Standing { ticket, .. } => Outcome::Standing { ticket, standing: None },
            Self::Page { ticket, .. } => Outcome::Page { ticket, page: None },
        }
    }
}

impl Outcome {
    /// What is left of the ledger's outcome when its commit has failed.
    pub fn undone(self, reason: &str) -> Option<Self> {
        match self {
            Self::Answered { ticket, .. } => Some(Self::Answered { ticket, answer: Answer::unavailable(reason) }),
            Self::CursorsSaved { ticket, .. } => Some(Self::CursorsSaved { ticket, saved: false }),
            _ => None,
        }
    }

    pub fn addressee(&self) -> Addressee<'_> {
        match self {
            Self::Answered { ticket, .. }
            | Self::CursorsSaved { ticket, .. }
            | Self::Standing { ticket, .. }
            | Self::Page { ticket, .. } => Addressee::Shard(ticket.shard),
            Self::Appended { user, .. } | Self::Advanced { user, .. } => Addressee::HomeOf(user),
        }
    }
}

impl Answer {
    pub fn refused(problem: Problem) -> Self {
        Self::Refused { problem, last_cid: Cid(0) }
    }

    pub fn unavailable(reason: &str) -> Self {
        Self::refused(unavailable(reason))
    }
}

pub fn unavailable(reason: &str) -> Problem {
    Problem::new(Code::Unavailable, reason).retry_after(UNAVAILABLE_RETRY_MS)
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
