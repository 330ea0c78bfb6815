//! What a commit tells the other gateways of a fleet, through Redis and again through MySQL.
//!
//! Gateways of other versions read it, so fields may be added and none is ever renumbered. Hearing a notice twice, late
//! or out of order does no harm.

use std::sync::Arc;

use prost::Message;
use ringgate_protocol::wire::{self, server_frame::Kind};
use ringgate_protocol::{Position, Seq};

use super::{Content, Entry, Holder, Mark, Notification, Outcome, Record, Scope, SharedFrame};

/// A larger entry or post is only announced. Whoever needs it reads it from the store.
const CARRIED_BYTES: usize = 16 << 10;

#[derive(Message)]
pub struct Notices {
    #[prost(message, repeated, tag = "1")]
    inboxes: Vec<Inboxes>,
    #[prost(message, repeated, tag = "2")]
    channels: Vec<Channel>,
    #[prost(message, repeated, tag = "3")]
    revocations: Vec<Revocation>,
}

/// Inboxes that now end with the same entry, which so travels once for a whole group.
#[derive(Message)]
struct Inboxes {
    #[prost(string, repeated, tag = "1")]
    users: Vec<String>,
    #[prost(uint64, repeated, tag = "2")]
    heads: Vec<u64>,
    #[prost(oneof = "Content", tags = "3, 4, 5")]
    content: Option<Content>,
    /// It has the number of its field in [`wire::Event`], which leaves the lower ones to further kinds of content.
    #[prost(fixed32, tag = "15")]
    mark: u32,
}

#[derive(Message)]
struct Channel {
    #[prost(string, tag = "1")]
    channel: String,
    #[prost(uint64, tag = "2")]
    head: u64,
    #[prost(message, optional, tag = "3")]
    post: Option<wire::Message>,
}

#[derive(Message)]
struct Revocation {
    #[prost(string, tag = "1")]
    user: String,
    /// By [`Scope::name`].
    #[prost(string, tag = "2")]
    scope: String,
    #[prost(uint64, tag = "3")]
    through_s: u64,
}

impl Notices {
    /// Adds what concerns the clients of other gateways in `outcome`, if anything does.
    pub fn add(&mut self, outcome: &Outcome) {
        match outcome {
            Outcome::Notification(Notification::Appended { user, entry }) => {
                let carried = Some(entry).filter(|entry| entry.content.bytes().len() <= CARRIED_BYTES);
                self.add_head(user.as_str(), entry.seq, carried);
            }
            Outcome::Notification(Notification::Advanced { user, head }) => self.add_head(user.as_str(), *head, None),
            Outcome::Notification(Notification::Posted { channel, head, post }) => {
                let post = post.as_ref().and_then(|post| match &post.frame().kind {
                    Some(Kind::Post(post)) if post.encoded_len() <= CARRIED_BYTES => Some(post.clone()),
                    _ => None,
                });
                self.channels.push(Channel { channel: channel.to_string(), head: head.0, post });
            }
            Outcome::Notification(Notification::Revoked { holder: Holder { user, scope }, through_s }) => {
                let (user, scope) = (user.to_string(), scope.name().into());
                self.revocations.push(Revocation { user, scope, through_s: *through_s });
            }
            _ => {}
        }
    }

    /// What is not understood is passed over.
    pub fn into_outcomes(self) -> impl Iterator<Item = Outcome> {
        let inboxes = self.inboxes.into_iter().flat_map(|Inboxes { users, heads, content, mark }| {
            users.into_iter().zip(heads).filter_map(move |(user, head)| {
                let (user, head) = (user.parse().ok()?, Seq(head));
                Some(match content.clone() {
                    Some(content) => Outcome::Notification(Notification::Appended {
                        user,
                        entry: Entry { seq: head, mark: Mark(mark), content },
                    }),
                    None => Outcome::Notification(Notification::Advanced { user, head }),
                })
            })
        });
        let channels = self.channels.into_iter().filter_map(|Channel { channel, head, post }| {
            let post = post.map(|post| Arc::new(SharedFrame::new(Kind::Post(post).into())));
            Some(Outcome::Notification(Notification::Posted {
                channel: channel.parse().ok()?,
                head: Position(head),
                post,
            }))
        });
        let revocations = self.revocations.into_iter().filter_map(|Revocation { user, scope, through_s }| {
            let holder = Holder { user: user.parse().ok()?, scope: Scope::from_name(&scope)? };
            Some(Outcome::Notification(Notification::Revoked { holder, through_s }))
        });
        // First, so that whoever is revoked is sent nothing more.
        revocations.chain(inboxes).chain(channels)
    }

    fn add_head(&mut self, user: &str, head: Seq, entry: Option<&Entry>) {
        let (content, mark) = (entry.map(|entry| &entry.content), entry.map_or(0, |entry| entry.mark.0));
        if self.inboxes.last().is_none_or(|last| last.content.as_ref() != content || last.mark != mark) {
            self.inboxes.push(Inboxes { content: content.cloned(), mark, ..Inboxes::default() });
        }
        let last = self.inboxes.last_mut().expect("one was just added");
        last.users.push(user.into());
        last.heads.push(head.0);
    }
}

impl Record {
    /// What another gateway has to learn of it, without any body.
    pub fn as_news(&self) -> Option<Outcome> {
        Some(match self {
            Self::Inbox { user, head, .. } => {
                Outcome::Notification(Notification::Advanced { user: user.clone(), head: *head })
            }
            Self::Conversation { conversation, head, .. } => Outcome::Notification(Notification::Posted {
                channel: conversation.channel()?.clone(),
                head: head.position,
                post: None,
            }),
            Self::Revocation { holder, through_s } => {
                Outcome::Notification(Notification::Revoked { holder: holder.clone(), through_s: *through_s })
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_travels_once_for_a_group_and_not_at_all_if_it_is_large() {
        let appended = |user: &str, bytes: usize| {
            Outcome::Notification(Notification::Appended {
                user: user.parse().unwrap(),
                entry: Entry { seq: Seq(7), mark: Mark(5), content: Content::Message(vec![1; bytes].into()) },
            })
        };
        let revoked = Outcome::Notification(Notification::Revoked {
            holder: Holder { user: "小明".parse().unwrap(), scope: Scope::Unbound },
            through_s: 9,
        });
        let mut notices = Notices::default();
        let told = [appended("a", 1000), appended("b", 1000), appended("c", CARRIED_BYTES + 1), revoked.clone()];
        told.iter().for_each(|outcome| notices.add(outcome));
        let bytes = notices.encode_to_vec();
        assert!(bytes.len() < 1100);
        let announced = Outcome::Notification(Notification::Advanced { user: "c".parse().unwrap(), head: Seq(7) });
        assert_eq!(
            Vec::from_iter(Notices::decode(&bytes[..]).unwrap().into_outcomes()),
            [revoked, appended("a", 1000), appended("b", 1000), announced]
        );
    }
}
