//! What shards, the scheduler and the API ask of a store, in the form that its queues carry.
//!
//! A [`Write`] goes to the committer and a [`Read`] to a reader. Each carries a [`Ticket`], and gets exactly one
//! outcome with that ticket, even when the store is overloaded or has failed.

use std::collections::BTreeSet;

use ringgate_protocol::framing::MAX_FRAME_BYTES;
use ringgate_protocol::wire::{self, Code, Problem, send::Body};
use ringgate_protocol::{Address, Cid, Id, Position, Seq};

use super::bans::NewBan;
use super::contacts::ListCursor;
use super::conversation::Conversation;
use super::counters::Count;
use super::inbox::{DeviceKey, Epoch};
use super::jobs::{JobCommand, JobQuery};
use super::logins::{Attempt, LoginNumber};
use super::messages::{BackendMessage, IdempotencyKey};
use super::outcomes::{Answer, Outcome, Ticket, unavailable};
use super::revocations::Holder;
use super::stamp::Mark;
use super::usage::DailyLimits;

/// How many bytes of list a frame has room for, beside its own few fields.
pub(super) const LIST_BYTES: usize = MAX_FRAME_BYTES - 64;
const ROWS_PER_MESSAGE: usize = 10;
/// About what a record takes beside its body.
const ROW_BYTES: usize = 100;
const BULK_BYTES: usize = 16 << 10;
const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 500;

#[derive(Clone, Debug)]
pub enum Write {
    Send(SendRequest),
    /// Saves how far devices have acked. The cursors are dropped if the store is no longer in `epoch`.
    SaveCursors {
        ticket: Ticket,
        epoch: Epoch,
        cursors: Vec<(DeviceKey, Seq)>,
    },
    Command {
        ticket: Ticket,
        command: Command,
        stale_at_ms: u64,
    },
}

/// A message from a device.
#[derive(Clone, Debug)]
pub struct SendRequest {
    pub ticket: Ticket,
    pub sender: DeviceKey,
    /// The number of the login whose connection the send came on.
    pub login: LoginNumber,
    pub cid: Cid,
    pub prev_cid: Option<Cid>,
    pub to: Address,
    pub body: Body,
    /// Whether the token permits this send. It is checked after the cids, so that a repeat of a stored message is never
    /// answered `FORBIDDEN`.
    pub may_send: bool,
    /// The refusal of `hooks.before_send` or of a ban, if there is one. It is checked last.
    pub veto: Option<Box<Problem>>,
    /// The size of the group, as the sender's rate was charged for it.
    pub paid_members: u32,
    /// The size of the group as its shard last heard it, or 0.
    pub expected_members: u32,
    pub daily_limits: DailyLimits,
    /// When the send was read, in Unix microseconds. The metrics time its delivery from then.
    pub arrived_us: u64,
    /// The send is refused if its commit has not begun by this time. Under overload the store then works only for
    /// clients who are still waiting.
    pub stale_at_ms: u64,
}

#[derive(Clone, Debug)]
pub enum Command {
    MarkRead {
        user: Id,
        conversation: Conversation,
        position: Position,
    },
    /// Stores the backend's messages, all or none.
    SendMessages {
        messages: Vec<BackendMessage>,
        key: Option<IdempotencyKey>,
    },
    ChangeGroup {
        group: Id,
        change: GroupChange,
        max_members: usize,
    },
    Revoke(Holder),
    /// Replaces the user's ban. `None` lifts it.
    Ban {
        user: Id,
        ban: Option<NewBan>,
    },
    /// Makes this login its device's latest, in a fleet.
    LogIn {
        device: DeviceKey,
        attempt: Attempt,
        /// When the login reached its shard, if it is to give way to one that has overtaken it since.
        arrived_unix_ms: Option<u64>,
    },
    Job(JobCommand),
    Count(Count),
    /// Takes this many message ids in a row, for the id service. The reply is the first.
    TakeIds(u64),
}

#[derive(Clone, Debug)]
pub enum GroupChange {
    /// Replaces the members, and makes the group if there is none.
    Set(BTreeSet<Id>),
    Add(Id),
    Remove(Id),
    Delete,
}

#[derive(Clone, Debug)]
pub enum Read {
    LoginState {
        ticket: Ticket,
        device: DeviceKey,
        marked: Marked,
    },
    Page {
        ticket: Ticket,
        range: PageRange,
    },
    /// The first posts after `after`, none beyond `through`.
    Posts {
        ticket: Ticket,
        channel: Id,
        after: Position,
        through: Position,
    },
    Query {
        ticket: Ticket,
        query: Query,
    },
}

/// The inbox entry whose mark a login wants to know.
#[derive(Clone, Copy, Debug)]
pub enum Marked {
    None,
    At(Seq),
    /// The entry at the device's saved cursor. If the device has none and `or_head` is set, the entry at the head.
    AtSavedCursor {
        or_head: bool,
    },
}

/// The post after which a subscriber asks to start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PostCursor {
    pub position: Position,
    /// The post's id, or 0 if the subscriber does not know it.
    pub id: u64,
}

/// The first entries of an inbox after `after`, none beyond `through`.
#[derive(Clone, Debug)]
pub struct PageRange {
    pub user: Id,
    pub after: Seq,
    pub through: Seq,
    pub max_entries: usize,
    /// The page ends with the entry that reaches this many bytes.
    pub max_bytes: usize,
}

#[derive(Clone, Debug)]
pub enum Query {
    /// Reads a conversation backwards from `before`, or forwards if `after` is set.
    History {
        user: Id,
        conversation: Conversation,
        before: Position,
        after: Option<Position>,
        limit: usize,
        max_bytes: usize,
    },
    /// Lists the user's conversations that come after `below`.
    Conversations {
        user: Id,
        below: ListCursor,
        limit: usize,
        max_bytes: usize,
    },
    /// Reads the user's inbox after `after`, or from its start if `mark` shows that `after` is from before a restore.
    Inbox {
        user: Id,
        after: Seq,
        mark: Option<Mark>,
        limit: usize,
    },
    Members {
        group: Id,
    },
    /// Finds where a subscription can start that asks for the posts after `after`, or else for new posts only.
    Channel {
        channel: Id,
        after: Option<PostCursor>,
    },
    /// Reads the stored bans of the first `limit` users after `after`, also those that are over.
    Bans {
        after: Option<Id>,
        limit: usize,
    },
    /// Reads the stored ban of one user.
    Ban(Id),
    Jobs(JobQuery),
}

impl Command {
    /// `address` is the conversation as the user addresses it.
    pub fn mark_read(user: Id, address: &str, position: Position) -> Result<Self, Problem> {
        match Conversation::addressed_by(&user, address)? {
            Conversation::Channel(_) => Err(Problem::new(Code::Invalid, "a channel has no read position")),
            conversation => Ok(Self::MarkRead { user, conversation, position }),
        }
    }
}

impl Write {
    /// The outcome when the store cannot take this write, or cannot tell whether it did.
    pub fn unavailable(&self, reason: &str) -> Outcome {
        match *self {
            Self::Send(ref send) => Outcome::Answered { ticket: send.ticket, answer: Answer::unavailable(reason) },
            Self::SaveCursors { ticket, .. } => Outcome::CursorsSaved { ticket, saved: false },
            Self::Command { ticket, .. } => Outcome::Done { ticket, result: Err(unavailable(reason)) },
        }
    }

    pub fn is_claim(&self) -> bool {
        matches!(self, Self::Command { command: Command::Job(JobCommand::Claim(_)), .. })
    }

    /// Whether this write brings a body that is to be stored. Those are refused while the disk is nearly full.
    pub fn adds_content(&self) -> bool {
        match self {
            Self::Send(_) | Self::Command { command: Command::SendMessages { .. }, .. } => true,
            Self::Command { command: Command::Job(command), .. } => {
                matches!(command, JobCommand::AddTask { .. } | JobCommand::Prepare { .. })
            }
            Self::Command { .. } | Self::SaveCursors { .. } => false,
        }
    }

    /// Whether this is a large request of the backend, such as an announcement.
    pub fn is_bulk(&self) -> bool {
        matches!(self, Self::Command { ticket: Ticket { shard: Ticket::BACKEND, .. }, .. }) && self.bytes() > BULK_BYTES
    }

    pub fn is_stale(&self, now_ms: u64) -> bool {
        match *self {
            Self::Send(SendRequest { stale_at_ms, .. }) | Self::Command { stale_at_ms, .. } => now_ms > stale_at_ms,
            Self::SaveCursors { .. } => false,
        }
    }

    /// About how many records this write makes, apart from a group's inbox entries: only the store knows how many those
    /// are.
    pub fn rows(&self) -> usize {
        match self {
            Self::SaveCursors { cursors, .. } => cursors.len(),
            Self::Command { command: Command::SendMessages { messages, .. }, .. } => messages.len() * ROWS_PER_MESSAGE,
            Self::Command { command: Command::ChangeGroup { change: GroupChange::Set(members), .. }, .. } => {
                1 + members.len() * 4
            }
            Self::Send(_) | Self::Command { .. } => ROWS_PER_MESSAGE,
        }
    }

    /// Whether this write may reach hundreds of inboxes, as far as can be told without the store.
    pub fn may_be_wide(&self) -> bool {
        let is_group = |to: &Address| matches!(to, Address::Group(_));
        match self {
            Self::Send(send) => is_group(&send.to) && !(1..100).contains(&send.expected_members),
            Self::Command { command: Command::SendMessages { messages, .. }, .. } => {
                messages.iter().any(|message| is_group(&message.to))
            }
            Self::Command { command: Command::ChangeGroup { change, .. }, .. } => {
                matches!(change, GroupChange::Set(_) | GroupChange::Delete)
            }
            Self::Command { command: Command::Job(command), .. } => {
                matches!(command, JobCommand::Prepare { .. } | JobCommand::Decide { .. })
            }
            Self::Command { .. } | Self::SaveCursors { .. } => false,
        }
    }

    /// About how much memory this write takes on its way through a commit.
    pub fn bytes(&self) -> usize {
        let bodies = match self {
            Self::Send(send) => send.body.as_bytes().len(),
            Self::Command { command: Command::SendMessages { messages, .. }, .. } => {
                messages.iter().map(|message| message.body.as_bytes().len()).sum()
            }
            Self::Command { command: Command::Job(command), .. } => command.bytes(),
            _ => 0,
        };
        bodies + self.rows() * ROW_BYTES
    }

    /// About how much this write makes the store write. Unlike `bytes`, it counts a group's members if they are known.
    pub fn work(&self) -> usize {
        let members = if let Self::Send(send) = self { send.expected_members as usize } else { 0 };
        self.bytes() + members * 2 * ROW_BYTES
    }
}

impl Read {
    pub fn unavailable(&self) -> Outcome {
        match *self {
            Self::LoginState { ticket, .. } => Outcome::LoginState { ticket, login_state: None },
            Self::Page { ticket, .. } => Outcome::Page { ticket, page: None },
            Self::Posts { ticket, ref channel, after, .. } => {
                Outcome::Posts { ticket, channel: channel.clone(), after, posts: None }
            }
            Self::Query { ticket, .. } => {
                Outcome::Found { ticket, result: Err(unavailable("the store cannot be read")) }
            }
        }
    }
}

impl Query {
    pub fn history(user: Id, request: &wire::History) -> Result<Self, Problem> {
        Ok(Self::History {
            conversation: Conversation::addressed_by(&user, &request.conversation)?,
            before: Position(if request.before == 0 { u64::MAX } else { request.before }),
            after: request.after.map(Position),
            limit: page_limit(request.limit),
            max_bytes: LIST_BYTES,
            user,
        })
    }

    /// Makes the query for one page of the user's conversations.
    pub fn conversations(user: Id, request: &wire::ListConversations) -> Result<Self, Problem> {
        let below = match request.page.as_str() {
            "" => ListCursor::TOP,
            page => {
                page.parse().map_err(|()| Problem::new(Code::Invalid, "page is not the next of an earlier list"))?
            }
        };
        Ok(Self::Conversations { user, below, limit: page_limit(request.limit), max_bytes: LIST_BYTES })
    }

    /// Divides the limit in bytes, as for a reply that takes several times its size in JSON and still has to fit a frame.
    pub fn shrunk(mut self, divisor: usize) -> Self {
        if let Self::History { max_bytes, .. } | Self::Conversations { max_bytes, .. } = &mut self {
            *max_bytes /= divisor;
        }
        self
    }

    pub fn inbox(user: Id, after: Seq, mark: Option<Mark>, limit: u32) -> Self {
        Self::Inbox { user, after, mark, limit: page_limit(limit) }
    }
}

pub fn page_limit(asked: u32) -> usize {
    if asked == 0 { DEFAULT_LIMIT } else { MAX_LIMIT.min(asked as usize) }
}

pub(super) fn commands(writes: &[Write]) -> impl Iterator<Item = &Command> {
    writes.iter().filter_map(|write| if let Write::Command { command, .. } = write { Some(command) } else { None })
}
