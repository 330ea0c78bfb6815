//! What the commits of unknown outcome have touched. Such a commit may be stored after all, and its recipients may
//! never send another frame, so the shards are told the true heads, bans and logins once the store works again.

use ringgate_core::ledger::{Changes, Conversation, DeviceKey, Notification, Record, Source};
use ringgate_protocol::Id;

#[derive(Default)]
pub struct InDoubt {
    inboxes: Vec<Id>,
    channels: Vec<Conversation>,
    groups: Vec<Id>,
    banned: Vec<Id>,
    logins: Vec<DeviceKey>,
}

impl InDoubt {
    pub fn add(&mut self, changes: &Changes) {
        self.inboxes.extend(changes.inboxes().cloned());
        self.channels.extend(changes.channels().cloned());
        self.groups.extend(changes.changed_groups().cloned());
        for record in &changes.records {
            match record {
                Record::Ban { user, .. } => self.banned.push(user.clone()),
                Record::Login { device, .. } => self.logins.push(device.clone()),
                _ => {}
            }
        }
        sort_and_dedup(&mut self.banned);
        sort_and_dedup(&mut self.logins);
        sort_and_dedup(&mut self.inboxes);
        sort_and_dedup(&mut self.channels);
        sort_and_dedup(&mut self.groups);
    }

    /// Reads what is really stored, and returns the notifications of it.
    pub fn resolve<S: Source>(&self, source: &mut S) -> Result<Vec<Notification>, S::Error> {
        let (logins, bans) = (source.logins(&self.logins)?, source.bans(&self.banned)?);
        let (channel_heads, heads) = (source.conversations(&self.channels)?, source.heads(&self.inboxes)?);
        let changed = self.groups.iter().cloned().map(Notification::GroupChanged);
        let advanced = self
            .inboxes
            .iter()
            .zip(heads)
            .map(|(user, head)| Notification::Advanced { user: user.clone(), head: head.seq });
        let posted = self.channels.iter().zip(channel_heads).filter_map(|(conversation, head)| {
            Some(Notification::Posted { channel: conversation.channel()?.clone(), head: head.position, post: None })
        });
        let banned = self
            .banned
            .iter()
            .zip(bans)
            .map(|(user, ban)| Notification::Banned { user: user.clone(), ban: ban.state() });
        let logged_in = (self.logins.iter().zip(logins))
            .map(|(device, login)| Notification::LoggedIn { device: device.clone(), number: login.number });
        Ok(changed.chain(banned).chain(logged_in).chain(advanced).chain(posted).collect())
    }
}

fn sort_and_dedup<T: Ord>(items: &mut Vec<T>) {
    items.sort_unstable();
    items.dedup();
}
