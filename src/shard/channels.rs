//! The channels that this shard's sessions subscribe to, with their newest posts.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use ringgate_protocol::{Id, Position};
use slab::Slab;

use super::Key;
use crate::ledger::SharedFrame;

/// Of the posts that a shard keeps. A subscriber who needs an older one is fed from the store.
const RECENT_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Channels {
    by_id: HashMap<Id, Channel>,
    /// Every post that is kept, oldest first, with its weight.
    kept: VecDeque<(Id, Position, usize)>,
    kept_bytes: usize,
    /// Those with subscribers who have not been offered the newest post.
    pub walking: VecDeque<Id>,
}

#[derive(Default)]
pub struct Channel {
    /// The newest position that this shard has heard of, once it has heard of any.
    pub head: Option<Position>,
    /// They end at the head, and have no hole.
    recent: VecDeque<Arc<SharedFrame>>,
    subscribers: Slab<Subscriber>,
    /// Above every place that a subscriber has had.
    places: usize,
    /// Where the walk over the subscribers stands, and how many places it has left.
    next_place: usize,
    places_left: usize,
    is_walking: bool,
}

#[derive(Clone, Copy)]
pub struct Subscriber {
    pub key: Key,
    /// The shard's last serial when it joined.
    pub since: u64,
}

impl Channels {
    pub fn get(&self, id: &Id) -> Option<&Channel> {
        self.by_id.get(id)
    }

    pub fn get_mut(&mut self, id: &Id) -> Option<&mut Channel> {
        self.by_id.get_mut(id)
    }

    /// Returns the subscriber's place.
    pub fn join(&mut self, id: &Id, subscriber: Subscriber) -> usize {
        let channel = self.by_id.entry(id.clone()).or_default();
        let place = channel.subscribers.insert(subscriber);
        channel.places = channel.places.max(place + 1);
        place
    }

    pub fn leave(&mut self, id: &Id, place: usize) {
        let channel = self.by_id.get_mut(id).expect("a subscription has its channel");
        channel.subscribers.remove(place);
        if channel.subscribers.is_empty() {
            self.by_id.remove(id);
        }
    }

    /// The channel now reaches `head`; `post` is that post, where it is at hand.
    pub fn advance(&mut self, id: &Id, head: Position, post: Option<Arc<SharedFrame>>) {
        // A subscription's read can bring the head just before the post itself comes.
        let is_news = |channel: &&mut Channel| {
            channel.head < Some(head) || (channel.head == Some(head) && channel.recent.is_empty() && post.is_some())
        };
        let Some(channel) = self.by_id.get_mut(id).filter(is_news) else {
            return;
        };
        if post.is_none() || channel.head.map(Position::next) != Some(head) {
            channel.recent.clear();
        }
        channel.head = Some(head);
        // A walk that is under way goes once more round from where it is.
        channel.places_left = channel.places;
        if !std::mem::replace(&mut channel.is_walking, true) {
            self.walking.push_back(id.clone());
        }
        if let Some(post) = post {
            self.kept_bytes += post.weight();
            self.kept.push_back((id.clone(), head, post.weight()));
            channel.recent.push_back(post);
        }
        while self.kept_bytes > RECENT_BYTES
            && let Some((id, position, weight)) = self.kept.pop_front()
        {
            self.kept_bytes -= weight;
            if let Some(channel) = self.by_id.get_mut(&id).filter(|channel| channel.has_post(position)) {
                channel.recent.pop_front();
            }
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty() && self.walking.is_empty()
    }
}

impl Channel {
    /// Those up to the head, or none if the first is not kept.
    pub fn posts_from(&self, position: Position) -> impl Iterator<Item = &SharedFrame> + Clone {
        self.recent.range(self.index_of(position).unwrap_or(self.recent.len())..).map(|post| &**post)
    }

    /// Whether a subscriber who holds `after` can be brought up to the head without the store.
    pub fn reaches(&self, after: Position) -> bool {
        self.head == Some(after) || self.has_post(after.next())
    }

    /// The next place of the walk, and who is in it. `None` at its end.
    pub fn walk(&mut self) -> Option<Option<Key>> {
        self.is_walking = self.places_left > 0;
        self.places_left = self.places_left.checked_sub(1)?;
        self.next_place = (self.next_place + 1) % self.places;
        Some(self.subscriber(self.next_place).map(|subscriber| subscriber.key))
    }

    pub fn places(&self) -> usize {
        self.places
    }

    pub fn subscriber(&self, place: usize) -> Option<Subscriber> {
        self.subscribers.get(place).copied()
    }

    fn has_post(&self, position: Position) -> bool {
        self.index_of(position).is_some()
    }

    fn index_of(&self, position: Position) -> Option<usize> {
        let newer = self.head?.0.checked_sub(position.0)?.try_into().ok()?;
        self.recent.len().checked_sub(1)?.checked_sub(newer)
    }
}
