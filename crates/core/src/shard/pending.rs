//! A connection's requests that have not been answered, in the order in which they came.

use std::collections::VecDeque;

use ringgate_protocol::{Id, wire};

use crate::ledger::{Command, PostCursor, Query};

/// One pointer while there are none, which is nearly always.
#[derive(Default)]
pub struct Requests(Option<Box<Queue>>);

#[derive(Default)]
struct Queue {
    pending: VecDeque<Pending>,
    bytes: usize,
}

pub struct Pending {
    /// Its ticket's. They rise along the queue.
    pub serial: u64,
    pub request: u32,
    pub deadline_ms: u64,
    pub stage: Stage,
    pub purpose: Purpose,
}

pub enum Stage {
    Subscribe(Id, Option<PostCursor>),
    Unsubscribe(Id),
    Command(Command),
    Query(Query),
    /// In the shard's line for the store.
    InLine(Query),
    Committing,
    Reading,
}

/// What is done with the store's answer.
pub enum Purpose {
    Answer,
    /// It goes to the members.
    Signal(wire::Signal),
    Subscribe(Id),
}

impl Requests {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn held_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |queue| queue.bytes)
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        Some(self.0.as_ref()?.pending.front()?.deadline_ms)
    }

    pub fn signal_count(&self) -> usize {
        self.0
            .iter()
            .flat_map(|queue| &queue.pending)
            .filter(|pending| matches!(pending.purpose, Purpose::Signal(_)))
            .count()
    }

    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |queue| queue.pending.len())
    }

    /// In its place by its serial.
    pub fn insert(&mut self, pending: Pending) {
        let queue = self.0.get_or_insert_default();
        queue.bytes += pending.bytes();
        queue.pending.insert(queue.pending.partition_point(|other| other.serial < pending.serial), pending);
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Pending> {
        self.0.iter_mut().flat_map(|queue| &mut queue.pending)
    }

    /// The first that `is_it`.
    pub fn take(&mut self, is_it: impl Fn(&Pending) -> bool) -> Option<Pending> {
        let queue = self.0.as_mut()?;
        let pending = queue.pending.remove(queue.pending.iter().position(is_it)?)?;
        queue.bytes -= pending.bytes();
        if queue.pending.is_empty() {
            self.0 = None;
        }
        Some(pending)
    }
}

impl Pending {
    fn bytes(&self) -> usize {
        match &self.purpose {
            Purpose::Signal(wire::Signal { body: Some(body), .. }) => size_of::<Self>() + body.as_bytes().len(),
            _ => size_of::<Self>(),
        }
    }
}
