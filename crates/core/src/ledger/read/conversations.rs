//! A user's list of conversations, with their unread counts.

use std::cmp::Reverse;

use ringgate_protocol::{Id, Position, wire};

use super::paging::fitting;
use crate::ledger::contacts::{BLOCK_SIZE, Contact, ListCursor, Rank};
use crate::ledger::conversation::{Conversation, ConversationHead, Member, ReadState};
use crate::ledger::source::{Prefetch, Tail, View};
use crate::ledger::table::Table;

/// A conversation as one user sees it.
struct Listed {
    rank: Rank,
    conversation: Conversation,
    head: ConversationHead,
    member: Member,
}

/// Lists the user's conversations that come after `below`, the most recent first.
pub(super) fn list<V: View>(
    view: &mut V,
    user: &Id,
    below: ListCursor,
    limit: usize,
    max_bytes: usize,
) -> Result<wire::ConversationList, V::Error> {
    let contacts = candidates(view, user, below.rank, limit)?;
    let conversations = || contacts.iter().map(|(_, conversation)| conversation);
    let membership = |conversation: &Conversation| Some((conversation.group()?.clone(), user.clone()));
    view.prefetch(|| Prefetch {
        conversations: conversations().cloned().collect(),
        members: conversations().filter_map(membership).collect(),
        ..Prefetch::default()
    })?;
    let heads = Table::fetch(view, conversations().cloned(), V::conversations)?;
    let members = Table::fetch(view, conversations().filter_map(membership), V::members)?;
    let as_listed = |(rank, conversation): Contact| {
        let head = *heads.get(&conversation);
        let member = match membership(&conversation) {
            Some(key) => (*members.get(&key))?,
            None => Member { read: head.read[conversation.side_of(user)], ..Member::default() },
        };
        Some(Listed { rank, conversation, head, member })
    };
    let mut listed: Vec<_> = contacts.into_iter().filter_map(as_listed).filter(|one| one.cursor() < below).collect();
    listed.sort_unstable_by_key(|one| Reverse(one.cursor()));

    // A conversation with no message for this user asks for position 0, where there is never one.
    let last_of =
        |one: &Listed| (one.conversation.clone(), if one.has_message() { one.head.position } else { Position(0) });
    let places: Vec<_> = listed.iter().take(limit).map(last_of).collect();
    let last_messages = if places.is_empty() { Vec::new() } else { view.messages(&places, max_bytes)? };
    let shown = &listed[..last_messages.len()];
    let details = last_messages.into_iter().zip(unread_counts(view, user, shown)?);
    let mut conversations: Vec<_> =
        shown.iter().zip(details).map(|(one, (last, unread))| one.to_wire(user, last, unread)).collect();
    conversations.truncate(fitting(&conversations, max_bytes));
    let next = match conversations.len() {
        count if count < listed.len() => listed[count - 1].cursor().to_string(),
        _ => String::new(),
    };
    Ok(wire::ConversationList { conversations, next })
}

/// Reads the part of the index that a page can come from, in whole ranks. That is the rank `highest`, which the page before
/// may have shown in part, and enough others for this page and one more conversation.
fn candidates<V: View>(view: &mut V, user: &Id, highest: Rank, limit: usize) -> Result<Vec<Contact>, V::Error> {
    let mut contacts = view.contacts(user, highest, limit + 2 * BLOCK_SIZE)?;
    let begun = contacts.partition_point(|(rank, _)| *rank == highest);
    if let Some(&(lowest, _)) = contacts.get(begun + limit) {
        contacts.retain(|(rank, _)| *rank >= lowest);
    }
    Ok(contacts)
}

/// A message is unread if it lies after the read position, has not expired, and is somebody else's. Messages expire from
/// the oldest on, so each count takes at most two look-ups, however large it is.
fn unread_counts<V: View>(view: &mut V, user: &Id, listed: &[Listed]) -> Result<Vec<u64>, V::Error> {
    let tail = |one: &Listed| Tail { conversation: one.conversation.clone(), after: one.member.read.position };
    let tails = listed.iter().filter(|one| one.member.read.position < one.head.position).map(tail);
    let first_kept = Table::fetch(view, tails, V::first_kept)?;
    let kept_tail = |one: &Listed| {
        let first = (one.member.read.position < one.head.position).then(|| *first_kept.get(&tail(one)))??;
        Some(Tail { conversation: one.conversation.clone(), after: Position(first.0.saturating_sub(1)) })
    };
    let with_own = listed.iter().filter(|one| one.member.read.own > 0).filter_map(kept_tail);
    let first_own = Table::fetch(view, with_own, |view, tails| view.first_own_counts(user, tails))?;
    let count = |one: &Listed| {
        let (tail, own) = (kept_tail(one)?, one.member.read.own);
        let first_count = if own > 0 { *first_own.get(&tail) } else { None };
        let own_in_tail = first_count.map_or(0, |count| own.saturating_sub(count.saturating_sub(1)));
        Some(one.head.position.0.saturating_sub(tail.after.0).saturating_sub(own_in_tail))
    };
    Ok(listed.iter().map(|one| count(one).unwrap_or(0)).collect())
}

impl Listed {
    fn has_message(&self) -> bool {
        self.member.has_message(&self.head)
    }

    /// Where the conversation stands in the list.
    fn cursor(&self) -> ListCursor {
        ListCursor { rank: self.rank, id: self.member.activity_id(&self.head) }
    }

    fn to_wire(&self, user: &Id, last: Option<wire::Message>, unread: u64) -> wire::Conversation {
        let Self { conversation, head, member, .. } = self;
        let peer = match conversation {
            Conversation::Direct(users) => head.read[conversation.side_of(&users[1 - conversation.side_of(user)])],
            _ => ReadState::default(),
        };
        wire::Conversation {
            address: conversation.address_for(user),
            last,
            read: member.read.position.0,
            unread,
            peer_read: peer.position.0,
        }
    }
}
