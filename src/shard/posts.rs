//! Brings a channel's posts and signals to its subscribers.
//!
//! A subscription is a cursor too. A turn visits only so many subscribers and writes only so much, so a post to a
//! hundred thousand holds up nobody, and posts that come in a burst go out together. A subscriber who is behind the
//! posts that the shard keeps is fed from the store.

use std::collections::VecDeque;

use foldhash::HashMap;
use ringgate_protocol::wire::{self, Code, Problem, ServerFrame, server_frame::Kind};
use ringgate_protocol::{Id, Position};

use super::cursor::PageState;
use super::delivery::Wanted;
use super::subscriptions::Hunger;
use super::{Key, Shard};
use crate::ledger::{Read, SharedFrame, Ticket};

const VISITS_PER_TURN: usize = 1024;
const BYTES_PER_TURN: usize = 4 << 20;
/// Posts wait, and signals are lost, while this much is unsent.
const BACKLOG_BYTES: usize = 128 << 10;
/// Of the signals that wait for their walk, in all and in one channel. Further ones are dropped.
const SIGNAL_BYTES: usize = 16 << 20;
const SIGNALS_PER_CHANNEL: usize = 256;
const SIGNAL_BYTES_PER_CHANNEL: usize = 2 << 20;

/// What is left to do for subscribers.
#[derive(Default)]
pub struct FanOut {
    /// Sessions to be offered all their channels, with their serials.
    line: VecDeque<(Key, u64)>,
    /// Channels take turns, so the signals to a crowd hold up no others. Each has its bytes beside it.
    signals: HashMap<Id, (VecDeque<Broadcast>, usize)>,
    signal_turns: VecDeque<Id>,
    signal_bytes: usize,
    /// Of this turn.
    visits: usize,
    bytes: usize,
}

struct Broadcast {
    frame: SharedFrame,
    /// The serial of the connection that sent it, if that is on this shard.
    origin: Option<u64>,
    next_place: usize,
}

impl Shard {
    pub(super) fn has_fan_out(&self) -> bool {
        !self.channels.walking.is_empty() || !self.fan_out.line.is_empty() || !self.fan_out.signals.is_empty()
    }

    /// The three kinds of work take turns, so none starves.
    pub(super) fn run_fan_out(&mut self) {
        (self.fan_out.visits, self.fan_out.bytes) = (0, 0);
        while self.has_fan_out() && self.fan_out.visits < VISITS_PER_TURN && self.fan_out.bytes < BYTES_PER_TURN {
            self.fan_out.visits += 1;
            self.walk_posts();
            self.walk_signal();
            if let Some((key, serial)) = self.fan_out.line.pop_front()
                && self.is_session(key, serial)
            {
                self.listener(key).expect("it lined up").hunger = Hunger::None;
                self.offer_posts(key, None);
            }
        }
    }

    pub(super) fn broadcast_signal(&mut self, channel: Id, frame: ServerFrame, origin: Option<Key>) {
        if self.channels.get(&channel).is_none() {
            return;
        }
        let is_full = |(waiting, bytes): &(VecDeque<_>, usize)| {
            waiting.len() >= SIGNALS_PER_CHANNEL || *bytes >= SIGNAL_BYTES_PER_CHANNEL
        };
        if self.fan_out.signal_bytes >= SIGNAL_BYTES || self.fan_out.signals.get(&channel).is_some_and(is_full) {
            self.effects.tally.signals_dropped += 1;
            return;
        }
        let (frame, origin) = (SharedFrame::new(frame), origin.map(|key| self.connections[key as usize].serial));
        self.fan_out.signal_bytes += frame.weight();
        let (waiting, bytes) = self.fan_out.signals.entry(channel).or_insert_with_key(|channel| {
            self.fan_out.signal_turns.push_back(channel.clone());
            Default::default()
        });
        *bytes += frame.weight();
        waiting.push_back(Broadcast { frame, origin, next_place: 0 });
    }

    pub(super) fn line_up_for_posts(&mut self, key: Key) {
        if self
            .listener(key)
            .is_some_and(|listener| std::mem::replace(&mut listener.hunger, Hunger::InLine) != Hunger::InLine)
        {
            self.fan_out.line.push_back((key, self.connections[key as usize].serial));
        }
    }

    /// For the first subscription that needs the store, which then goes last.
    pub(super) fn read_for_posts(&mut self, ticket: Ticket) -> Option<Read> {
        let listener = self.connections[ticket.key as usize].session_mut()?.listener.as_mut()?;
        let needed = listener.subscriptions.iter().enumerate().find_map(|(index, subscription)| {
            let (after, channel) = (subscription.sent?, self.channels.get(&subscription.channel)?);
            let read =
                || Some(Read::Posts { ticket, channel: subscription.channel.clone(), after, through: channel.head? });
            if channel.reaches(after) { None } else { Some((index, read()?)) }
        });
        match &needed {
            Some((index, _)) => listener.subscriptions.rotate_left(index + 1),
            None => listener.page = PageState::None,
        }
        needed.map(|(_, read)| read)
    }

    pub(super) fn handle_posts(&mut self, key: Key, channel: &Id, after: Position, posts: Option<Vec<wire::Message>>) {
        self.touch(key);
        let (session, wire) = self.connections[key as usize].welcomed().expect("only a welcomed session subscribes");
        let listener = session.listener.as_mut().expect("it asked");
        let Some(posts) = posts else {
            listener.page = PageState::Failed;
            return;
        };
        listener.page = PageState::None;
        // They are of no use if the subscription has moved since they were asked for.
        if let Some(sent) = listener.find(channel).and_then(|found| found.sent.as_mut()).filter(|sent| **sent == after)
        {
            for (post, _) in posts.into_iter().zip(after.0 + 1..).take_while(|(post, next)| post.position == *next) {
                *sent = sent.next();
                wire.write(&Kind::Post(post).into());
                self.effects.tally.posts_sent += 1;
            }
            if *sent == after {
                let problem = Problem::new(Code::Gap, "the next posts have expired; subscribe again");
                self.end_subscriptions(key, Some(problem), |_, subscription| subscription.channel == *channel);
            }
        }
        self.line_up_for_posts(key);
    }

    fn walk_posts(&mut self) {
        let Some(id) = self.channels.walking.pop_front() else {
            return;
        };
        let Some(place) = self.channels.get_mut(&id).and_then(|channel| channel.walk()) else {
            return;
        };
        if let Some(key) = place {
            self.offer_posts(key, Some(&id));
        }
        self.channels.walking.push_back(id);
    }

    /// Writes the posts that follow on: of one channel on its walk, or of all for a session whose turn in line has come.
    fn offer_posts(&mut self, key: Key, only: Option<&Id>) {
        let Some((session, wire)) = self.connections[key as usize].welcomed() else {
            return;
        };
        let listener = session.listener.as_mut().expect("a subscriber has claims");
        // Behind a send that may never end, they would only take memory.
        let (mut must_wait, mut needs_store, had_bytes) =
            (only.is_some() && wire.is_sending(), false, wire.backlog_bytes());
        for subscription in listener.subscriptions.iter_mut().filter(|one| only.is_none_or(|only| one.channel == *only))
        {
            let channel = self.channels.get(&subscription.channel).expect("a subscription has its channel");
            while let Some(sent) = subscription.sent.as_mut().filter(|sent| !must_wait && Some(**sent) < channel.head) {
                must_wait = wire.backlog_bytes() >= BACKLOG_BYTES;
                let Some(post) = channel.post(sent.next()).filter(|_| !must_wait) else {
                    needs_store |= !must_wait;
                    break;
                };
                wire.write_shared(post);
                *sent = sent.next();
                self.effects.tally.posts_sent += 1;
            }
        }
        self.fan_out.bytes += wire.backlog_bytes() - had_bytes;
        if must_wait && listener.hunger == Hunger::None {
            listener.hunger = Hunger::UntilFlushed;
            // So that one busy channel cannot take all the room every time.
            listener.subscriptions.rotate_left(1);
        }
        if needs_store && listener.page == PageState::None {
            listener.page = PageState::Asked;
            self.queue_read(key, Wanted::Posts);
        }
        self.touch(key);
    }

    fn walk_signal(&mut self) {
        let FanOut { signals, signal_turns, signal_bytes, .. } = &mut self.fan_out;
        let Some(channel) = signal_turns.pop_front() else {
            return;
        };
        let (waiting, bytes) = signals.get_mut(&channel).expect("whoever has a turn has a queue");
        let Broadcast { frame, origin, next_place } = waiting.front_mut().expect("an empty queue is removed");
        let Some(place) = self.channels.get(&channel).and_then(|channel| channel.subscriber(*next_place)) else {
            (*bytes, *signal_bytes) = (*bytes - frame.weight(), *signal_bytes - frame.weight());
            waiting.pop_front();
            return if waiting.is_empty() { _ = signals.remove(&channel) } else { signal_turns.push_back(channel) };
        };
        signal_turns.push_back(channel);
        *next_place += 1;
        let Some(key) = place.filter(|&key| Some(self.connections[key as usize].serial) != *origin) else {
            return;
        };
        let wire = &mut self.connections[key as usize].wire;
        let had_bytes = wire.backlog_bytes();
        if had_bytes < BACKLOG_BYTES {
            wire.write_shared(frame);
            self.fan_out.bytes += wire.backlog_bytes() - had_bytes;
            self.effects.tally.signals_sent += 1;
            self.touch(key);
        } else {
            self.effects.tally.signals_dropped += 1;
        }
    }
}
