//! Moves conversations up in their users' indexes, as inbox entries are added.

use ringgate_protocol::{Id, Position, Seq};

use super::batch::Batch;
use crate::ledger::contacts::{Rank, block_of};
use crate::ledger::conversation::{Conversation, ConversationHead};

impl Batch<'_> {
    /// Notes that a message has the entry `seq` in the inbox of the participant at `side`. `before` is the
    /// conversation's head before that message.
    pub(super) fn rank_for_participant(
        &mut self,
        conversation: &Conversation,
        before: &ConversationHead,
        side: usize,
        seq: Seq,
    ) {
        let block = block_of(seq);
        if before.blocks[side] != block {
            let head = self.state.conversations.get_mut(conversation);
            head.blocks[side] = block;
            let from = (before.position > Position(0)).then(|| Rank::of_participant(before, side));
            let to = Rank::of_participant(head, side);
            self.move_contact(conversation, &conversation.participants()[side], from, Some(to));
        }
    }

    /// Likewise for a message to a group. `seqs` has the entry of each member, in their order.
    pub(super) fn rank_for_members(&mut self, group: &Id, before: &ConversationHead, seqs: &[Seq]) {
        let mut moved = Vec::new();
        for ((user, member), &seq) in self.state.members.get_mut(group).iter_mut().zip(seqs) {
            if member.block != block_of(seq) {
                let from = Rank::of_member(before, member);
                member.block = block_of(seq);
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
