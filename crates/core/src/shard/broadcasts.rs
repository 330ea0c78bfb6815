//! Brings a channel's signals to its subscribers.
//!
//! One walk goes round and round the channel's places, and a signal waits for exactly one lap from where the walk stood
//! when it came. So whoever is visited is owed all that wait, and a burst goes out in one send.

use std::collections::VecDeque;

use foldhash::HashMap;
use ringgate_protocol::Id;
use ringgate_protocol::scan::SignalRef;
use ringgate_protocol::wire::server_frame::Kind;

use super::channels::Subscriber;
use super::posts::BACKLOG_BYTES;
use super::{Key, Shard};
use crate::ledger::SharedFrame;

/// Of the signals that wait, in all and in one channel. Further ones are dropped.
const BYTES: usize = 16 << 20;
const SIGNALS_PER_CHANNEL: usize = 256;
const BYTES_PER_CHANNEL: usize = 2 << 20;

#[derive(Default)]
pub struct Broadcasts {
    walks: HashMap<Id, Walk>,
    /// Channels take turns, so the signals to a crowd hold up no others.
    turns: VecDeque<Id>,
    bytes: usize,
}

#[derive(Default)]
struct Walk {
    next: Stop,
    waiting: VecDeque<Broadcast>,
    bytes: usize,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Stop {
    lap: u64,
    place: usize,
}

struct Broadcast {
    frame: SharedFrame,
    /// Whoever subscribes later does not get it, and so nobody gets it twice by changing places.
    serial: u64,
    /// The serial of the connection that sent it, if that is on this shard.
    origin: Option<u64>,
    ends_at: Stop,
}

impl Broadcasts {
    pub fn is_empty(&self) -> bool {
        self.walks.is_empty()
    }
}

impl Shard {
    pub(super) fn broadcast_signal(&mut self, channel: &Id, signal: SignalRef, origin: Option<Key>) {
        if self.channels.get(channel).is_none() {
            return;
        }
        let (serial, origin) = (self.next_serial(), origin.map(|key| self.connections[key as usize].serial));
        let Broadcasts { walks, turns, bytes } = &mut self.broadcasts;
        let is_full = |walk: &Walk| walk.waiting.len() >= SIGNALS_PER_CHANNEL || walk.bytes >= BYTES_PER_CHANNEL;
        if *bytes >= BYTES || walks.get(channel).is_some_and(is_full) {
            self.effects.tally.signals_dropped += 1;
            return;
        }
        let frame = SharedFrame::new(Kind::Signal(signal.into()).into());
        let walk = walks.entry(channel.clone()).or_insert_with(|| {
            turns.push_back(channel.clone());
            Walk::default()
        });
        (*bytes, walk.bytes) = (*bytes + frame.weight(), walk.bytes + frame.weight());
        walk.waiting.push_back(Broadcast {
            frame,
            serial,
            origin,
            ends_at: Stop { lap: walk.next.lap + 1, ..walk.next },
        });
    }

    /// Visits one place of one channel, and returns how many bytes it wrote.
    pub(super) fn walk_broadcasts(&mut self) -> usize {
        let Broadcasts { walks, turns, bytes } = &mut self.broadcasts;
        let Some(id) = turns.pop_front() else {
            return 0;
        };
        let (walk, channel) = (walks.get_mut(&id).expect("whoever has a turn has a walk"), self.channels.get(&id));
        let (subscriber, mut written) = (channel.and_then(|channel| channel.subscriber(walk.next.place)), 0);
        if let Some(Subscriber { key, since }) = subscriber {
            let connection = &mut self.connections[key as usize];
            let (own, wire) = (Some(connection.serial), &mut connection.wire);
            let owed = walk.waiting.iter().filter(|one| one.serial > since && one.origin != own).map(|one| &one.frame);
            let had_bytes = wire.backlog_bytes();
            let sent = wire.write_shared(owed.clone(), BACKLOG_BYTES);
            written = wire.backlog_bytes() - had_bytes;
            self.effects.tally.signals_sent += sent as u64;
            if wire.backlog_bytes() >= BACKLOG_BYTES {
                self.effects.tally.signals_dropped += (owed.count() - sent) as u64;
            }
        }
        *bytes -= walk.advance(channel.map_or(0, |channel| channel.places()));
        if walk.waiting.is_empty() {
            walks.remove(&id);
        } else {
            turns.push_back(id);
        }
        if let Some(subscriber) = subscriber {
            self.touch(subscriber.key);
        }
        written
    }
}

impl Walk {
    /// Steps to the next of `places`, and returns the weight of the signals that have now been all the way round.
    fn advance(&mut self, places: usize) -> usize {
        let Stop { lap, place } = self.next;
        self.next = if place + 1 < places { Stop { lap, place: place + 1 } } else { Stop { lap: lap + 1, place: 0 } };
        let mut freed = 0;
        while let Some(done) = self.waiting.pop_front_if(|oldest| oldest.ends_at <= self.next) {
            freed += done.frame.weight();
        }
        self.bytes -= freed;
        freed
    }
}
