//! Moves conversations up in their users' indexes, as inbox entries are added.

use ringgate_protocol::{Id, Position};

use super::batch::Batch;
use crate::ledger::contacts::Rank;
use crate::ledger::conversation::{Conversation, ConversationHead};

impl Batch<'_> {
    /// Moves a conversation into `block` for the participant at `side`. `before` is its head before the new message.
    pub(super) fn rank_for_participant(
        &mut self,
        conversation: &Conversation,
        before: &ConversationHead,
        side: usize,
        block: u64,
    ) {
        if before.blocks[side] != block {
            let head = self.state.conversations.get_mut(conversation);
            head.blocks[side] = block;
            let from = (before.position > Position(0)).then(|| Rank::of_participant(before, side));
            let to = Rank::of_participant(head, side);
            self.move_contact(conversation, &conversation.participants()[side], from, Some(to));
        }
    }

    /// Likewise for a message to a group. `blocks` has one for each member, in their order.
    pub(super) fn rank_for_members(&mut self, group: &Id, before: &ConversationHead, blocks: Vec<u64>) {
        let mut moved = Vec::new();
        for ((user, member), block) in self.state.members.get_mut(group).iter_mut().zip(blocks) {
            if member.block != block {
                let from = Rank::of_member(before, member);
                member.block = block;
                moved.push((user.clone(), from, Rank::of_member(before, member)));
            }
        }
        for (user, from, to) in moved {
            self.move_contact(&Conversation::Group(group.clone()), &user, Some(from), Some(to));
            self.changed_members.insert((group.clone(), user));
        }
    }

    /// `None` is outside the index.
    pub(super) fn move_contact(
        &mut self,
        conversation: &Conversation,
        user: &Id,
        from: Option<Rank>,
        to: Option<Rank>,
    ) {
        self.moved_contacts.entry((conversation.clone(), user.clone())).or_insert([from; 2])[1] = to;
    }
}
