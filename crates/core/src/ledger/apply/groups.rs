//! Changes of membership. They pass through the batch like messages, so the two have one order.

use prost::Message as _;
use ringgate_protocol::Id;
use ringgate_protocol::wire::{self, Code, Problem};

use super::batch::Batch;
use crate::ledger::contacts::Rank;
use crate::ledger::conversation::{Conversation, ConversationHead, Member, ReadState, no_such_group};
use crate::ledger::outcomes::{Notification, Outcome};
use crate::ledger::requests::GroupChange;
use crate::ledger::stored::inbox_notice::Content;

impl Batch<'_> {
    pub(super) fn change_group(&mut self, group: &Id, change: &GroupChange, max_members: usize) -> Result<(), Problem> {
        if let GroupChange::Set(wanted) = change
            && wanted.len() > max_members
        {
            let reason = format!("{} members are over the limit of {max_members}", wanted.len());
            return Err(Problem::new(Code::TooLarge, reason));
        }
        let conversation = Conversation::Group(group.clone());
        let (head, members) = (*self.state.conversations.get(&conversation), self.state.members.get(group));
        let count = match (head.members, change) {
            (Some(count), _) => count as usize,
            (None, GroupChange::Set(_)) => 0,
            (None, _) => return Err(no_such_group(group)),
        };
        let (joiners, leavers): (Vec<Id>, Vec<Id>) = match change {
            GroupChange::Set(wanted) => (
                wanted.iter().filter(|user| !members.contains_key(user)).cloned().collect(),
                members.keys().filter(|user| !wanted.contains(user)).cloned().collect(),
            ),
            GroupChange::Add(user) if members.contains_key(user) => return Ok(()),
            GroupChange::Add(_) if count >= max_members => {
                return Err(Problem::new(
                    Code::Full,
                    format!("the group has {count} members; the limit is {max_members}"),
                ));
            }
            GroupChange::Add(user) => (vec![user.clone()], Vec::new()),
            GroupChange::Remove(user) if members.contains_key(user) => (Vec::new(), vec![user.clone()]),
            GroupChange::Remove(_) => return Ok(()),
            GroupChange::Delete => (Vec::new(), members.keys().cloned().collect()),
        };

        let joined_id = self.ids.next(self.time_ms);
        let count = (count + joiners.len()).saturating_sub(leavers.len()) as u32;
        *self.state.conversations.get_mut(&conversation) = ConversationHead {
            last_id: if head.members.is_none() { joined_id } else { head.last_id },
            members: (!matches!(change, GroupChange::Delete)).then_some(count),
            ..head
        };
        if !(joiners.is_empty() && leavers.is_empty()) {
            self.outcomes.push(Outcome::Notification(Notification::GroupChanged(group.clone())));
        }
        let read = ReadState { position: head.position, own: 0 };
        let newcomer = Member { joined_after: head.position, joined_id, read, block: 0 };
        leavers.into_iter().for_each(|user| self.set_member(group, &head, user, None));
        joiners.into_iter().for_each(|user| self.set_member(group, &head, user, Some(newcomer)));
        Ok(())
    }

    fn set_member(&mut self, group: &Id, head: &ConversationHead, user: Id, member: Option<Member>) {
        let note = wire::Membership { conversation: format!("group:{group}"), member: member.is_some() };
        self.append_note(&user, Content::Membership(note.encode_to_vec().into()));
        let member = member.map(|member| Member { block: self.state.heads.get_mut(&user).move_up(0), ..member });
        let members = self.state.members.get_mut(group);
        let before = match member {
            Some(member) => members.insert(user.clone(), member),
            None => members.remove(&user),
        };
        let [from, to] = [before, member].map(|member| Some(Rank::of_member(head, &member?)));
        self.move_contact(&Conversation::Group(group.clone()), &user, from, to);
        self.changed_members.insert((group.clone(), user));
    }
}
