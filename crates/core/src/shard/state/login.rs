//! What a shard keeps of a good `Hello` until it is answered.

use std::net::IpAddr;

use ringgate_auth::{Grant, Issue, Signer};
use ringgate_protocol::{Id, Seq};

use crate::ledger::{Attempt, LoginNumber, LoginState, Mark, Marked};
use crate::transport::Wire;

/// A connection whose token is good, on its way to its user's home shard.
pub struct Login {
    pub home: u32,
    pub(crate) grant: Grant,
    pub(crate) device: Id,
    pub(crate) attempt: Attempt,
    pub(crate) start: Start,
    /// Has what the client sent after `Hello`. It is filled in when the socket leaves, as `client` is.
    pub(crate) wire: Wire,
    pub(crate) client: IpAddr,
}

/// Where in its inbox `Hello` asked to start.
pub struct Start {
    pub request: u32,
    pub cursor: Option<Seq>,
    pub mark: Option<Mark>,
    pub epoch: String,
    pub skip_backlog: bool,
    pub issue: Issue,
    pub signer: Signer,
    /// An ack that the store may not have had when it was read.
    pub unsaved: Option<Seq>,
    /// The highest number of any login of the device that the shard has heard of since this one arrived.
    pub highest_heard: LoginNumber,
    /// Whether the socket is read until a frame comes. That shows if the client leaves while the store is asked.
    pub is_watched: bool,
}

impl Start {
    /// The entry whose mark is to be checked against the client's, or else given to a client that has no cursor.
    pub fn marked(&self) -> Marked {
        match (self.cursor, self.unsaved) {
            (Some(_), _) if self.mark.is_none() => Marked::None,
            (Some(seq), _) | (None, Some(seq)) => Marked::At(seq),
            (None, None) => Marked::AtSavedCursor { or_head: self.skip_backlog },
        }
    }

    /// Whether the client's cursor shows events that the store lacks, as after a restore that began no epoch.
    pub fn has_lost_events(&self, login_state: &LoginState) -> bool {
        let is_other_entry = self.mark.zip(login_state.mark).is_some_and(|(own, (_, stored))| own != stored);
        self.cursor.is_some_and(|cursor| cursor > login_state.head || is_other_entry)
    }

    /// The seq to replay after, for a client that needs no reset.
    pub fn replay_after(&self, head: Seq, saved: Option<Seq>) -> Seq {
        self.cursor.or(self.unsaved).or(saved).unwrap_or(if self.skip_backlog { head } else { Seq(0) })
    }
}
