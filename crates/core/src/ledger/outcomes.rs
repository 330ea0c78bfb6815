//! What comes back from a store: answers for those who asked, and news for the shards.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;
use ringgate_protocol::wire::{self, Problem};
use ringgate_protocol::{Cid, Id, Position, Seq};

use super::jobs::{Claimed, Destination, Job, JobNews};
use super::{Epoch, Holder, Mark, Revocations, SharedFrame, Ticket, unavailable};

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
    /// A command's answer.
    Done {
        ticket: Ticket,
        result: Result<Reply, Problem>,
    },
    /// `None` if the store could not be read, here, in `Page` and in `Posts`.
    LoginState {
        ticket: Ticket,
        login_state: Option<LoginState>,
    },
    Page {
        ticket: Ticket,
        page: Option<Page>,
    },
    Posts {
        ticket: Ticket,
        channel: Id,
        after: Position,
        posts: Option<Vec<wire::Message>>,
    },
    Found {
        ticket: Ticket,
        result: Result<Found, Problem>,
    },
    /// The answer of `hooks.before_send` about a signal. The ticket has the serial of the signal's connection.
    HookAnswered {
        ticket: Ticket,
        request: u32,
        signal: Result<Box<wire::Signal>, Problem>,
    },
    /// A change that shards must learn of. It answers no request, so it has no ticket.
    Notification(Notification),
    /// A change that the scheduler must learn of. It answers no request either.
    Jobs(JobNews),
}

/// What a commit tells the shards without having been asked.
#[derive(Clone, Debug, PartialEq)]
pub enum Notification {
    /// The user's inbox has a new entry.
    Appended { user: Id, entry: Entry },
    /// The user's inbox reaches as far as `head`, whatever their shard was told before.
    Advanced { user: Id, head: Seq },
    /// The channel reaches as far as `head`. `post` is its newest post, where that is at hand.
    Posted { channel: Id, head: Position, post: Option<Arc<SharedFrame>> },
    /// The user sent to a group whose size was not the one that their rate limit was charged for.
    GroupSize { user: Id, group: Id, members: u32, paid_members: u32 },
    /// The holder's tokens that were issued up to the second `through_s` no longer log in.
    Revoked { holder: Holder, through_s: u64 },
    /// The store has gone back in time, so every seq that was known before is void.
    NewEpoch(Epoch),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Nothing,
    /// One for each message or task.
    Sent(Vec<wire::Sent>),
    Job(Arc<Job>),
    Queue(Box<Destination>),
    Claimed(Option<Claimed>),
    Number(u64),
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
pub struct LoginState {
    pub epoch: Epoch,
    pub head: Seq,
    pub last_cid: Cid,
    /// The last seq that the device acked in this epoch.
    pub cursor: Option<Seq>,
    pub revocations: Revocations,
    /// The mark that was asked for, with its seq, unless that entry is gone.
    pub mark: Option<(Seq, Mark)>,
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
    pub mark: Mark,
    pub content: Content,
}

/// The `kind` of a [`wire::Event`], already encoded. On the wire the two are the same.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Oneof)]
pub enum Content {
    #[prost(bytes = "bytes", tag = "3")]
    Message(Bytes),
    #[prost(bytes = "bytes", tag = "4")]
    Receipt(Bytes),
    #[prost(bytes = "bytes", tag = "5")]
    Membership(Bytes),
}

/// The answer to the query of the same name.
#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    History(wire::Page),
    Conversations(wire::ConversationList),
    Inbox {
        events: Vec<wire::Event>,
        head: Seq,
        epoch: Epoch,
        is_reset: bool,
    },
    /// Sorted. `None` if there is no such group.
    Members(Option<Vec<Id>>),
    /// Where a subscription starts.
    Channel(wire::Subscribed),
    Job(Box<Job>),
    Jobs {
        jobs: Vec<Job>,
        has_more: bool,
    },
    Queue(Box<Destination>),
    Queues {
        queues: Vec<(String, Destination)>,
        has_more: bool,
    },
    Destinations(Vec<String>),
}

/// Whom an outcome is for.
pub enum Addressee<'a> {
    Shard(u32),
    HomeOf(&'a Id),
    AllShards,
    /// The API's request with this serial.
    Backend(u64),
    Scheduler,
}

impl Outcome {
    /// What is left of the ledger's outcome when its commit has failed.
    pub fn undone(self, reason: &str) -> Option<Self> {
        match self {
            Self::Answered { ticket, .. } => Some(Self::Answered { ticket, answer: Answer::unavailable(reason) }),
            Self::CursorsSaved { ticket, .. } => Some(Self::CursorsSaved { ticket, saved: false }),
            Self::Done { ticket, .. } => Some(Self::Done { ticket, result: Err(unavailable(reason)) }),
            // It may have been stored. If it was not, the connections that end can log in again.
            Self::Notification(Notification::Revoked { .. }) => Some(self),
            _ => None,
        }
    }

    pub fn addressee(&self) -> Addressee<'_> {
        match self {
            Self::Answered { ticket, .. }
            | Self::CursorsSaved { ticket, .. }
            | Self::Done { ticket, .. }
            | Self::LoginState { ticket, .. }
            | Self::Page { ticket, .. }
            | Self::Posts { ticket, .. }
            | Self::HookAnswered { ticket, .. }
            | Self::Found { ticket, .. } => match ticket.shard {
                Ticket::BACKEND => Addressee::Backend(ticket.serial),
                Ticket::SCHEDULER => Addressee::Scheduler,
                shard => Addressee::Shard(shard),
            },
            Self::Notification(notification) => notification.addressee(),
            Self::Jobs(_) => Addressee::Scheduler,
        }
    }
}

impl Notification {
    pub fn addressee(&self) -> Addressee<'_> {
        match self {
            Self::Appended { user, .. }
            | Self::Advanced { user, .. }
            | Self::GroupSize { user, .. }
            | Self::Revoked { holder: Holder { user, .. }, .. } => Addressee::HomeOf(user),
            Self::Posted { .. } | Self::NewEpoch(_) => Addressee::AllShards,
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

impl Content {
    pub fn bytes(&self) -> &Bytes {
        let (Self::Message(bytes) | Self::Receipt(bytes) | Self::Membership(bytes)) = self;
        bytes
    }

    pub fn decode(self) -> Result<wire::event::Kind, prost::DecodeError> {
        use wire::event::Kind;
        match self {
            Self::Message(bytes) => wire::Message::decode(bytes).map(Kind::Message),
            Self::Receipt(bytes) => wire::Receipt::decode(bytes).map(Kind::Receipt),
            Self::Membership(bytes) => wire::Membership::decode(bytes).map(Kind::Membership),
        }
    }

    /// The number of its field in [`wire::Event`], which is how stores tell the kinds apart.
    pub fn tag(&self) -> u8 {
        match self {
            Self::Message(_) => 3,
            Self::Receipt(_) => 4,
            Self::Membership(_) => 5,
        }
    }

    pub fn from_tag(tag: u8, bytes: Bytes) -> Option<Self> {
        [Self::Message, Self::Receipt, Self::Membership]
            .into_iter()
            .map(|kind| kind(bytes.clone()))
            .find(|kind| kind.tag() == tag)
    }
}

/// The problem for a request that got a reply of another request's kind. That is a bug in the gateway, so it is logged,
/// but it costs only this request.
pub fn wrong_reply() -> Problem {
    tracing::error!("a request to the store got a reply of the wrong kind; this is a bug in ringgate");
    unavailable("the store gave a reply of the wrong kind")
}
