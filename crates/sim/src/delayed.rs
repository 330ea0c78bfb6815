//! A queue whose items each come out at a time of their own.

use std::collections::VecDeque;

/// The time of what is not going to happen.
pub const NEVER: u64 = u64::MAX;

pub struct Delayed<T>(VecDeque<(u64, T)>);

impl<T> Delayed<T> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn due_ms(&self) -> u64 {
        self.0.front().map_or(NEVER, |&(due_ms, _)| due_ms)
    }

    /// When all the items that are queued now will be out.
    pub fn last_ms(&self) -> u64 {
        self.0.back().map_or(0, |&(due_ms, _)| due_ms)
    }

    /// Adds an item that waits for those before it.
    pub fn push_in_order(&mut self, due_ms: u64, item: T) {
        self.0.push_back((due_ms.max(self.last_ms()), item));
    }

    /// Adds an item that overtakes those that are due later.
    pub fn push(&mut self, due_ms: u64, item: T) {
        self.0.insert(self.0.partition_point(|&(other_ms, _)| other_ms <= due_ms), (due_ms, item));
    }

    pub fn pop(&mut self, now_ms: u64) -> Option<T> {
        self.0.pop_front_if(|(due_ms, _)| *due_ms <= now_ms).map(|(_, item)| item)
    }
}
