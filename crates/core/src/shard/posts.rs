//! Brings a channel's posts to its subscribers, and shares a turn between them and its signals.
//!
//! A subscription is a cursor too. A turn visits only so many subscribers and writes only so much, so a post to a
//! hundred thousand holds up nobody, and posts that come in a burst go out together. A subscriber who is behind the
//! posts that the shard keeps is fed from the store.

use std::collections::VecDeque;

use ringgate_protocol::wire::{self, Code, Problem, server_frame::Kind};
use ringgate_protocol::{Id, Position};

use super::cursor::PageState;
use super::reads::Wanted;
use super::subscriptions::CatchUpState;
use super::{Key, Shard};
use crate::ledger::{Read, Ticket};

const VISITS_PER_TURN: usize = 1024;
const BYTES_PER_TURN: usize = 4 << 20;
/// Posts wait, and signals are lost, while this much is unsent.
pub const BACKLOG_BYTES: usize = 128 << 10;

/// What is left to do for subscribers.
#[derive(Default)]
pub struct FanOut {
    /// Sessions to be offered all their channels, with their serials.
    line: VecDeque<(Key, u64)>,
    /// Of this turn.
    visits: usize,
    bytes: usize,
}

impl Shard {
    pub(super) fn has_fan_out(&self) -> bool {
        !self.channels.walking.is_empty() || !self.fan_out.line.is_empty() || !self.broadcasts.is_empty()
    }

    /// The three kinds of work take turns, so none starves.
    pub(super) fn run_fan_out(&mut self) {
        (self.fan_out.visits, self.fan_out.bytes) = (0, 0);
        while self.has_fan_out() && self.fan_out.visits < VISITS_PER_TURN && self.fan_out.bytes < BYTES_PER_TURN {
            self.fan_out.visits += 1;
            self.walk_posts();
            self.fan_out.bytes += self.walk_broadcasts();
            if let Some((key, serial)) = self.fan_out.line.pop_front()
                && self.is_session(key, serial)
            {
                self.listener(key).expect("it lined up").catch_up = CatchUpState::None;
                self.offer_posts(key, None);
            }
        }
    }

    pub(super) fn line_up_for_posts(&mut self, key: Key) {
        if self.listener(key).is_some_and(|listener| {
            std::mem::replace(&mut listener.catch_up, CatchUpState::InLine) != CatchUpState::InLine
        }) {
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
            None => {
                listener.page = PageState::None;
                // Another's read may have brought what it needs.
                self.line_up_for_posts(ticket.key);
            }
        }
        needed.map(|(_, read)| read)
    }

    pub(super) fn handle_posts(&mut self, key: Key, channel: &Id, after: Position, posts: Option<Vec<wire::Message>>) {
        self.touch(key);
        self.channels.share(channel, posts.as_deref().unwrap_or_default());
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
            if let Some(sent) = subscription.sent.as_mut().filter(|sent| !must_wait && Some(**sent) < channel.head) {
                let count = wire.write_shared(channel.posts_from(sent.next()), BACKLOG_BYTES) as u64;
                sent.0 += count;
                self.effects.tally.posts_sent += count;
                let is_behind = Some(*sent) < channel.head;
                must_wait = is_behind && wire.backlog_bytes() >= BACKLOG_BYTES;
                needs_store |= is_behind && !must_wait;
            }
        }
        self.fan_out.bytes += wire.backlog_bytes() - had_bytes;
        if must_wait && listener.catch_up == CatchUpState::None {
            listener.catch_up = CatchUpState::UntilFlushed;
            // So that one busy channel cannot take all the room every time.
            listener.subscriptions.rotate_left(1);
        }
        if needs_store && listener.page == PageState::None {
            listener.page = PageState::Asked;
            self.queue_read(key, Wanted::Posts);
        }
        self.touch(key);
    }
}
