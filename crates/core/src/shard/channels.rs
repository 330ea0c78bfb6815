//! The channels that this shard's sessions subscribe to, with their newest posts.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use ringgate_protocol::wire::{self, server_frame::Kind};
use ringgate_protocol::{Id, Position};
use slab::Slab;

use super::Key;
use crate::ledger::{PostCursor, SharedFrame};

/// Of the posts that a shard keeps. A subscriber who needs an older one is fed from the store.
const RECENT_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Channels {
    by_id: HashMap<Id, Channel>,
    /// Every post that is kept, in the order of its coming, with its weight.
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
    /// Where the last subscription began. A crowd that comes back asks for the same post, whose id is then known.
    pub last_start: Option<PostCursor>,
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

    /// The channel now reaches `position`; `post` is that post, where it is at hand.
    pub fn advance(&mut self, id: &Id, position: Position, post: Option<Arc<SharedFrame>>) {
        // A post can come behind its head: a subscription's read overtakes it, or that of another gateway.
        let is_news =
            |channel: &&mut Channel| channel.head < Some(position) || post.is_some() && channel.lacks() == position;
        let Some(channel) = self.by_id.get_mut(id).filter(is_news) else {
            return;
        };
        let is_newest = channel.head < Some(position);
        if is_newest && (post.is_none() || channel.head.map(Position::next) != Some(position)) {
            channel.recent.clear();
        }
        channel.head = channel.head.max(Some(position));
        // A walk that is under way goes once more round from where it is.
        channel.places_left = channel.places;
        if !std::mem::replace(&mut channel.is_walking, true) {
            self.walking.push_back(id.clone());
        }
        if let Some(post) = post {
            self.kept_bytes += post.weight();
            self.kept.push_back((id.clone(), position, post.weight()));
            if is_newest { channel.recent.push_back(post) } else { channel.recent.push_front(post) }
        }
        while self.kept_bytes > RECENT_BYTES
            && let Some((id, position, weight)) = self.kept.pop_front()
        {
            self.kept_bytes -= weight;
            if let Some(channel) = self.by_id.get_mut(&id)
                && let Some(index) = channel.index_of(position)
            {
                channel.recent.drain(..=index);
            }
        }
    }

    /// Keeps those of one subscriber's posts from the store that lead up to the recent ones. In a fleet all
    /// subscribers can lack the same posts, and this spares the rest their reads.
    pub fn share(&mut self, id: &Id, posts: &[wire::Message]) {
        for post in posts.iter().rev() {
            let position = Position(post.position);
            if self.get(id).is_some_and(|channel| channel.places > 1 && channel.lacks() == position) {
                self.advance(id, position, Some(Arc::new(SharedFrame::new(Kind::Post(post.clone()).into()))));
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

    /// The answer to a `Subscribe`, unless only the store can give it.
    pub fn start_after(&self, asked: Option<PostCursor>) -> Option<wire::Subscribed> {
        let head = self.head?;
        let after = Some(asked.map_or(head, |asked| asked.position)).filter(|&after| self.reaches(after))?;
        let after_id = match (self.id_at(after), asked.map(|asked| asked.id)) {
            (known, Some(0)) => known.unwrap_or(0),
            (known, held) => known.filter(|&known| held.is_none_or(|held| held == known))?,
        };
        Some(wire::Subscribed { after: after.0, head: head.0, after_id, reset: false })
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

    /// The newest post that is not kept.
    fn lacks(&self) -> Position {
        Position(self.head.map_or(0, |head| head.0) - self.recent.len() as u64)
    }

    fn id_at(&self, position: Position) -> Option<u64> {
        match self.index_of(position).map(|index| &self.recent[index].frame().kind) {
            Some(Some(Kind::Post(post))) => Some(post.id),
            _ => self.last_start.filter(|start| start.position == position).map(|start| start.id),
        }
    }

    fn has_post(&self, position: Position) -> bool {
        self.index_of(position).is_some()
    }

    fn index_of(&self, position: Position) -> Option<usize> {
        let newer = self.head?.0.checked_sub(position.0)?.try_into().ok()?;
        self.recent.len().checked_sub(1)?.checked_sub(newer)
    }
}
