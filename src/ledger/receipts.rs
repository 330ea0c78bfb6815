//! Read positions, and the receipts that tell of them.

use prost::Message as _;
use ringgate_protocol::wire::{self, Problem};
use ringgate_protocol::{Id, Position};

use super::*;

impl Batch<'_> {
    pub(super) fn mark_read(
        &mut self,
        user: &Id,
        conversation: &Conversation,
        position: Position,
    ) -> Result<(), Problem> {
        let told = match conversation.group() {
            Some(group) if !self.state.members[group].contains_key(user) => return Err(not_a_member()),
            Some(_) => std::slice::from_ref(user),
            None => conversation.participants(),
        };
        let position = position.min(self.state.conversations.get(conversation).position);
        if self.advance_read(user, conversation, position) {
            for owner in told {
                let conversation = conversation.address_for(owner);
                let receipt = wire::Receipt { user: user.to_string(), conversation, position: position.0 };
                self.append_note(owner, Content::Receipt(receipt.encode_to_vec().into()));
            }
        }
        Ok(())
    }

    /// False if the user had read that far, or has no place in the conversation.
    pub(super) fn advance_read(&mut self, user: &Id, conversation: &Conversation, position: Position) -> bool {
        let read = match conversation.group() {
            Some(group) => self.state.members.get_mut(group).and_then(|all| Some(&mut all.get_mut(user)?.read)),
            None if conversation.channel().is_some() => None,
            None => Some(&mut self.state.conversations.get_mut(conversation).read[conversation.side_of(user)]),
        };
        let Some(read) = read.filter(|read| **read < position) else {
            return false;
        };
        *read = position;
        self.changed_members.extend(conversation.group().map(|group| (group.clone(), user.clone())));
        true
    }
}
