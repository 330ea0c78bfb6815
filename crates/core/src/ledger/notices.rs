//! Turns a commit's notifications into the [`Notices`] that other gateways of the cluster read, and back.
//!
//! Notices travel twice, through Redis and through MySQL. Hearing one twice, late or out of order does no harm.

use std::sync::Arc;

use prost::Message as _;
use ringgate_protocol::wire::server_frame::Kind;
use ringgate_protocol::{Position, Seq};

use super::bans::BanState;
use super::inbox::{DeviceKey, Entry};
use super::logins::LoginNumber;
use super::outcomes::{Notification, Outcome};
use super::records::Record;
use super::revocations::{Holder, Scope};
use super::shared_frame::SharedFrame;
use super::stamp::Mark;
use super::stored::{BanNotice, ChannelNotice, InboxNotice, LoginNotice, Notices, RevocationNotice};

/// A larger entry or post is only announced. Whoever needs it reads it from the store.
const CARRIED_BYTES: usize = 16 << 10;

impl Notices {
    /// Adds what concerns the clients of other gateways in `outcome`, if anything does.
    pub fn add(&mut self, outcome: &Outcome) {
        match outcome {
            Outcome::Notification(Notification::Appended { user, entry, arrived_us }) => {
                let carried = Some(entry).filter(|entry| entry.content.bytes().len() <= CARRIED_BYTES);
                self.add_head(user.as_str(), entry.seq, carried.map(|entry| (entry, *arrived_us)));
            }
            Outcome::Notification(Notification::Advanced { user, head }) => self.add_head(user.as_str(), *head, None),
            Outcome::Notification(Notification::Posted { channel, head, post }) => {
                let post = post.as_ref().and_then(|post| match &post.frame().kind {
                    Some(Kind::Post(post)) if post.encoded_len() <= CARRIED_BYTES => Some(post.clone()),
                    _ => None,
                });
                self.channels.push(ChannelNotice { channel: channel.to_string(), head: head.0, post });
            }
            Outcome::Notification(Notification::Revoked { holder: Holder { user, scope }, through_s }) => {
                let (user, scope) = (user.to_string(), scope.name().into());
                self.revocations.push(RevocationNotice { user, scope, through_s: *through_s });
            }
            Outcome::Notification(Notification::LoggedIn { device: DeviceKey { user, device }, number }) => {
                self.logins.push(LoginNotice { user: user.to_string(), device: device.to_string(), number: number.0 });
            }
            &Outcome::Notification(Notification::Banned {
                ref user,
                ban: BanState { version, until_ms, only_sending },
            }) => {
                self.bans.push(BanNotice { user: user.to_string(), version, until_ms, only_sending });
            }
            Outcome::Notification(Notification::GroupChanged(group))
                if self.groups.last().is_none_or(|last| last != group.as_str()) =>
            {
                self.groups.push(group.to_string());
            }
            _ => {}
        }
    }

    /// Turns the notices back into notifications. A notice that this version does not understand is skipped.
    pub fn into_outcomes(self) -> impl Iterator<Item = Outcome> {
        let inboxes = self.inboxes.into_iter().flat_map(|InboxNotice { users, heads, content, mark, arrived_us }| {
            users.into_iter().zip(heads).filter_map(move |(user, head)| {
                let (user, head) = (user.parse().ok()?, Seq(head));
                Some(match content.clone() {
                    Some(content) => Outcome::Notification(Notification::Appended {
                        user,
                        entry: Entry { seq: head, mark: Mark(mark), content },
                        arrived_us,
                    }),
                    None => Outcome::Notification(Notification::Advanced { user, head }),
                })
            })
        });
        let channels = self.channels.into_iter().filter_map(|ChannelNotice { channel, head, post }| {
            let post = post.map(|post| Arc::new(SharedFrame::new(Kind::Post(post).into())));
            Some(Outcome::Notification(Notification::Posted {
                channel: channel.parse().ok()?,
                head: Position(head),
                post,
            }))
        });
        let revocations = self.revocations.into_iter().filter_map(|RevocationNotice { user, scope, through_s }| {
            let holder = Holder { user: user.parse().ok()?, scope: Scope::from_name(&scope)? };
            Some(Outcome::Notification(Notification::Revoked { holder, through_s }))
        });
        let groups = self.groups.into_iter().filter_map(|group| group.parse().ok());
        let groups = groups.map(|group| Outcome::Notification(Notification::GroupChanged(group)));
        let logins = self.logins.into_iter().filter_map(|LoginNotice { user, device, number }| {
            let device = DeviceKey { user: user.parse().ok()?, device: device.parse().ok()? };
            Some(Outcome::Notification(Notification::LoggedIn { device, number: LoginNumber(number) }))
        });
        let bans = self.bans.into_iter().filter_map(|BanNotice { user, version, until_ms, only_sending }| {
            let ban = BanState { version, until_ms, only_sending };
            Some(Outcome::Notification(Notification::Banned { user: user.parse().ok()?, ban }))
        });
        // The heads go last, so that a connection which is ended, or a removed member, is sent nothing more.
        revocations.chain(bans).chain(logins).chain(groups).chain(inboxes).chain(channels)
    }

    /// `carried` is the entry at the head, with the time of its arrival.
    fn add_head(&mut self, user: &str, head: Seq, carried: Option<(&Entry, u64)>) {
        let (entry, arrived_us) = carried.unzip();
        let (content, mark) = (entry.map(|entry| &entry.content), entry.map_or(0, |entry| entry.mark.0));
        if self.inboxes.last().is_none_or(|last| last.content.as_ref() != content || last.mark != mark) {
            self.inboxes.push(InboxNotice {
                content: content.cloned(),
                mark,
                arrived_us: arrived_us.unwrap_or(0),
                ..InboxNotice::default()
            });
        }
        let last = self.inboxes.last_mut().expect("one was just added");
        last.users.push(user.into());
        last.heads.push(head.0);
    }
}

impl Record {
    /// The notification that another gateway needs about this record, without any message body.
    pub fn as_news(&self) -> Option<Outcome> {
        Some(match self {
            Self::Inbox { user, head, .. } => {
                Outcome::Notification(Notification::Advanced { user: user.clone(), head: head.seq })
            }
            Self::Conversation { conversation, head, .. } => Outcome::Notification(Notification::Posted {
                channel: conversation.channel()?.clone(),
                head: head.position,
                post: None,
            }),
            Self::Revocation { holder, through_s } => {
                Outcome::Notification(Notification::Revoked { holder: holder.clone(), through_s: *through_s })
            }
            Self::Ban { user, ban, .. } => {
                Outcome::Notification(Notification::Banned { user: user.clone(), ban: ban.state() })
            }
            Self::Login { device, login, .. } => {
                Outcome::Notification(Notification::LoggedIn { device: device.clone(), number: login.number })
            }
            _ => Outcome::Notification(Notification::GroupChanged(self.changed_group()?.clone())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::Content;

    #[test]
    fn a_body_travels_once_for_a_group_and_not_at_all_if_it_is_large() {
        let appended = |user: &str, bytes: usize| {
            Outcome::Notification(Notification::Appended {
                user: user.parse().unwrap(),
                entry: Entry { seq: Seq(7), mark: Mark(5), content: Content::Message(vec![1; bytes].into()) },
                arrived_us: 3,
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
