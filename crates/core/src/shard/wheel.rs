//! A hashed timing wheel with one entry for each key.
//!
//! Each slot is a list threaded through the keys' nodes, so moving an entry takes constant time and no allocation. An
//! entry is never due early, and at most one tick late.

use super::Key;

const TICK_MS: u64 = 100;
/// One lap is longer than the default heartbeat timeout, so an idle connection is not met before it is due.
const SLOTS: u64 = 4096;
/// How many ticks `next_due_ms` looks ahead.
const HORIZON: u64 = 10;
const NONE: Key = Key::MAX;

pub struct Wheel {
    heads: Box<[Key]>,
    nodes: Vec<Node>,
    /// The tick being emptied, and the next entry to look at in its slot.
    tick: u64,
    scan: Key,
}

#[derive(Clone, Copy)]
struct Node {
    /// 0 while the key has no entry.
    tick: u64,
    previous: Key,
    next: Key,
}

const VACANT: Node = Node { tick: 0, previous: NONE, next: NONE };

impl Wheel {
    pub fn new(now_ms: u64, capacity: usize) -> Self {
        let heads = vec![NONE; SLOTS as usize].into();
        Self { heads, nodes: Vec::with_capacity(capacity), tick: now_ms / TICK_MS, scan: NONE }
    }

    /// Makes `key` due by `deadline_ms`. An entry that is due sooner stays where it is, so a deadline that keeps
    /// moving away, as a heartbeat's does, costs nothing until it comes due.
    pub fn due_by(&mut self, key: Key, deadline_ms: u64) {
        if self.nodes.len() <= key as usize {
            self.nodes.resize(key as usize + 1, VACANT);
        }
        let tick = deadline_ms.div_ceil(TICK_MS).max(self.tick + 1);
        if (1..=tick).contains(&self.nodes[key as usize].tick) {
            return;
        }
        self.remove(key);
        let next = std::mem::replace(&mut self.heads[slot(tick)], key);
        self.nodes[key as usize] = Node { tick, previous: NONE, next };
        if next != NONE {
            self.nodes[next as usize].previous = key;
        }
    }

    pub fn remove(&mut self, key: Key) {
        let Some(node) = self.nodes.get_mut(key as usize).filter(|node| node.tick != 0) else {
            return;
        };
        let Node { tick, previous, next } = std::mem::replace(node, VACANT);
        match previous {
            NONE => self.heads[slot(tick)] = next,
            _ => self.nodes[previous as usize].next = next,
        }
        if next != NONE {
            self.nodes[next as usize].previous = previous;
        }
        if self.scan == key {
            self.scan = next;
        }
    }

    /// Removes and returns a key that is due.
    pub fn pop_due(&mut self, now_ms: u64) -> Option<Key> {
        loop {
            while self.scan != NONE {
                let key = self.scan;
                self.scan = self.nodes[key as usize].next;
                if self.nodes[key as usize].tick <= self.tick {
                    self.remove(key);
                    return Some(key);
                }
            }
            if self.tick >= now_ms / TICK_MS {
                return None;
            }
            self.tick += 1;
            self.scan = self.heads[slot(self.tick)];
        }
    }

    /// No entry is due before this. It is at most a second away.
    pub fn next_due_ms(&self) -> u64 {
        if self.scan != NONE {
            return 0;
        }
        let occupied = (self.tick + 1..self.tick + HORIZON).find(|&tick| self.heads[slot(tick)] != NONE);
        occupied.unwrap_or(self.tick + HORIZON) * TICK_MS
    }
}

fn slot(tick: u64) -> usize {
    (tick % SLOTS) as usize
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn random_use_is_never_early_and_at_most_a_tick_late() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut now_ms = rng.u64(0..1 << 40);
            let (mut wheel, mut model) = (Wheel::new(now_ms, 0), BTreeMap::<Key, u64>::new());
            for _ in 0..1500 {
                let key = rng.u32(0..40);
                // Whole laps put entries of different ticks in one slot.
                let span_ms = rng.u64(0..500) + rng.choice([0, 0, 0, 1, 3]).unwrap() * SLOTS * TICK_MS;
                match rng.u8(0..8) {
                    0..=3 => {
                        wheel.due_by(key, now_ms + span_ms);
                        let deadline_ms = model.entry(key).or_insert(u64::MAX);
                        *deadline_ms = (now_ms + span_ms).min(*deadline_ms);
                    }
                    4 => {
                        wheel.remove(key);
                        model.remove(&key);
                    }
                    5 => now_ms += span_ms,
                    // A few at a time, so that changes meet a slot that is half scanned.
                    _ => {
                        for _ in 0..rng.u8(1..6) {
                            let Some(key) = wheel.pop_due(now_ms) else {
                                assert!(model.values().all(|&due_ms| due_ms + TICK_MS > now_ms), "seed {seed}: late");
                                break;
                            };
                            assert!(model.remove(&key).is_some_and(|due_ms| due_ms <= now_ms), "seed {seed}: early");
                        }
                    }
                }
                let next_due_ms = wheel.next_due_ms();
                assert!(model.values().all(|&due_ms| next_due_ms <= due_ms + TICK_MS), "seed {seed}: overslept");
            }
        }
    }
}
