//! Brings a channel's signals to its subscribers.
//!
//! One walk goes round and round the channel's slots, and a signal waits for exactly one lap from where the walk stood
//! when it came. So whoever is visited is owed all that wait, and a burst goes out in one send.

use std::collections::VecDeque;

use foldhash::HashMap;
use ringgate_protocol::Id;
use ringgate_protocol::scan::SignalRef;
use ringgate_protocol::wire::server_frame::Kind;

use crate::ledger::SharedFrame;
use crate::shard::channels::{Channel, Channels, SUBSCRIBER_BACKLOG_BYTES, Subscriber};
use crate::shard::context::Context;
use crate::shard::state::Connections;

/// Limits on the signals that wait, in the shard and in one channel. Further signals are dropped.
const BYTES_PER_SHARD: usize = 16 << 20;
const SIGNALS_PER_CHANNEL: usize = 256;
const BYTES_PER_CHANNEL: usize = 2 << 20;

#[derive(Default)]
pub struct Broadcasts {
    walks: HashMap<Id, Walk>,
    /// Channels take turns, so the signals to a crowd delay no others.
    turns: VecDeque<Id>,
    bytes: usize,
}

#[derive(Default)]
struct Walk {
    next: WalkPosition,
    waiting: VecDeque<Broadcast>,
    /// The memory that the waiting signals take, and about what they take on a wire.
    bytes: usize,
    frame_bytes: usize,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct WalkPosition {
    lap: u64,
    slot: usize,
}

struct Broadcast {
    frame: SharedFrame,
    frame_bytes: usize,
    /// Whoever subscribes later does not get it, and so nobody gets it twice by changing slots.
    serial: u64,
    /// The serial of the connection that sent it, if that is on this shard.
    origin: Option<u64>,
    ends_at: WalkPosition,
}

impl Broadcasts {
    pub fn is_empty(&self) -> bool {
        self.walks.is_empty()
    }

    /// Queues a signal for the channel's subscribers, or drops it if too many wait. `origin` is its sender's serial.
    pub fn push(&mut self, channel: &Id, signal: SignalRef, origin: Option<u64>, cx: &mut Context) {
        let serial = cx.next_serial();
        let Self { walks, turns, bytes } = self;
        let is_full = |walk: &Walk| walk.waiting.len() >= SIGNALS_PER_CHANNEL || walk.bytes >= BYTES_PER_CHANNEL;
        if *bytes >= BYTES_PER_SHARD || walks.get(channel).is_some_and(is_full) {
            cx.effects.metrics.signals_dropped += 1;
            return;
        }
        let frame = SharedFrame::new(Kind::Signal(signal.into()).into());
        let walk = walks.entry(channel.clone()).or_insert_with(|| {
            turns.push_back(channel.clone());
            Walk::default()
        });
        *bytes += frame.weight();
        walk.bytes += frame.weight();
        walk.frame_bytes += signal.frame_len();
        walk.waiting.push_back(Broadcast {
            frame,
            frame_bytes: signal.frame_len(),
            serial,
            origin,
            ends_at: WalkPosition { lap: walk.next.lap + 1, ..walk.next },
        });
    }

    /// Visits one slot of one channel, and returns how many bytes it wrote.
    pub fn visit_next(&mut self, connections: &mut Connections, channels: &Channels, cx: &mut Context) -> usize {
        let Self { walks, turns, bytes } = self;
        let Some(id) = turns.pop_front() else {
            return 0;
        };
        let walk = walks.get_mut(&id).expect("a channel that has a turn has a walk");
        let channel = channels.get(&id);
        let mut written = 0;
        if let Some(Subscriber { key, since }) = channel.and_then(|channel| channel.subscriber(walk.next.slot)) {
            let connection = connections.touch(key);
            let (own, wire) = (Some(connection.info.serial), &mut connection.wire);
            let owed = walk.waiting.iter().filter(|one| one.serial > since && one.origin != own).map(|one| &one.frame);
            let had_bytes = wire.backlog_bytes();
            let is_admitted = cx.room.admits_signal(wire, walk.frame_bytes.min(SUBSCRIBER_BACKLOG_BYTES));
            let sent = if is_admitted { wire.write_shared(owed.clone(), SUBSCRIBER_BACKLOG_BYTES) } else { 0 };
            written = wire.backlog_bytes() - had_bytes;
            cx.effects.metrics.signals_sent += sent as u64;
            if !is_admitted || wire.backlog_bytes() >= SUBSCRIBER_BACKLOG_BYTES {
                cx.effects.metrics.signals_dropped += (owed.count() - sent) as u64;
            }
        }
        *bytes -= walk.advance(channel.map_or(0, Channel::slots));
        if walk.waiting.is_empty() {
            walks.remove(&id);
        } else {
            turns.push_back(id);
        }
        written
    }
}

impl Walk {
    /// Steps to the next of `slots`, and returns the weight of the signals that have now been all the way round.
    fn advance(&mut self, slots: usize) -> usize {
        let WalkPosition { lap, slot } = self.next;
        self.next = if slot + 1 < slots {
            WalkPosition { lap, slot: slot + 1 }
        } else {
            WalkPosition { lap: lap + 1, slot: 0 }
        };
        let mut freed = 0;
        while let Some(done) = self.waiting.pop_front_if(|oldest| oldest.ends_at <= self.next) {
            freed += done.frame.weight();
            self.frame_bytes -= done.frame_bytes;
        }
        self.bytes -= freed;
        freed
    }
}
