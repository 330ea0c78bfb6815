//! A plain model of unread counts: it keeps every message's author, and counts them one by one.

use std::collections::BTreeMap;

use ringgate_core::ledger::{Conversation, StoredMessage};
use ringgate_protocol::Id;
use ringgate_protocol::wire::{self, event::Kind};

use super::faults::Sight;
use super::scene::Scene;

#[derive(Clone, Default)]
pub struct Unread {
    /// Each message's author and its time by the store clock, in the order of their positions.
    messages: BTreeMap<Conversation, Vec<(String, u64)>>,
    /// How far each user has read in each conversation that they have a place in. Sending does not move it.
    read: BTreeMap<Id, BTreeMap<Conversation, usize>>,
}

impl Unread {
    pub fn message(&mut self, StoredMessage { conversation, message, store_ms, .. }: &StoredMessage) {
        self.messages.entry(conversation.clone()).or_default().push((message.from.clone(), *store_ms));
        for user in conversation.participants() {
            self.read.entry(user.clone()).or_default().entry(conversation.clone()).or_default();
        }
    }

    /// Takes a receipt or a membership that has entered the inbox of `owner`.
    pub fn note(&mut self, owner: &Id, note: &Kind) {
        let parse = |address| Conversation::addressed_by(owner, address).expect("a note names a conversation");
        let read = self.read.entry(owner.clone()).or_default();
        match note {
            Kind::Receipt(receipt) if receipt.user == owner.as_str() => {
                read.insert(parse(&receipt.conversation), receipt.position as usize);
            }
            Kind::Membership(wire::Membership { conversation, member: true }) => {
                read.insert(parse(conversation), self.messages.get(&parse(conversation)).map_or(0, Vec::len));
            }
            Kind::Membership(wire::Membership { conversation, .. }) => _ = read.remove(&parse(conversation)),
            _ => {}
        }
    }

    /// Judges a user's whole list. What was stored before `horizon_ms` has expired.
    pub fn check(&self, scene: &Scene, user: &Id, list: &[wire::Conversation], horizon_ms: u64) {
        let places = self.read.get(user).cloned().unwrap_or_default();
        assert_eq!(list.len(), places.len(), "unread: {user} has a list of other conversations: {list:?}");
        for (conversation, read) in places {
            let address = conversation.address_for(user);
            let listed = list.iter().find(|listed| listed.address == address).expect("unread: it is not listed");
            let tail = self.messages.get(&conversation).map_or(&[][..], |messages| &messages[read..]);
            let is_own = |(from, _): &&(String, u64)| from == user.as_str();
            let others = || tail.iter().filter(|message| !is_own(message));
            let unread = others().filter(|(_, store_ms)| *store_ms >= horizon_ms).count();
            assert_eq!(listed.unread, unread as u64, "unread: {user} gets a wrong count for {address}");
            let passed = tail.iter().take_while(is_own).count();
            let is_right = (read..=read + passed).contains(&(listed.read as usize));
            assert!(is_right, "unread: {user} has read {read} of {address}, and is said to have read {}", listed.read);

            if unread < others().count() {
                scene.saw(Sight::UnreadExpired);
            } else if unread > 0 {
                scene.saw(if passed + unread < tail.len() { Sight::UnreadAroundOwn } else { Sight::Unread });
            }
        }
    }
}
