//! TCP connections. Each side gets a prefix of what the other wrote, in any pieces and at any pace, and then perhaps
//! word of the end.

use std::cell::{Cell, RefCell};

use super::delayed::{Delayed, NEVER};
use super::faults::Fault;
use super::scene::Scene;

/// Longer than a client waits for its login.
const LONGEST_DELAY_MS: u64 = 25_000;

pub struct Link {
    /// To the gateway.
    pub up: Pipe,
    pub down: Pipe,
    /// When its login reached the home shard, if the gateway could not tell by then that the client had left.
    pub came_home_open_ms: Cell<Option<u64>>,
    is_breakable: bool,
}

pub struct Pipe {
    pieces: RefCell<Delayed<Vec<u8>>>,
    /// When and how the reader learns that no more comes. Once it is set, writes are lost.
    end: Cell<Option<(u64, End)>>,
}

#[derive(Clone, Copy, Debug)]
pub enum End {
    Closed,
    Reset,
}

impl Link {
    pub fn new() -> Self {
        Self { up: Pipe::new(), down: Pipe::new(), came_home_open_ms: Cell::new(None), is_breakable: true }
    }

    /// Makes a link that only a gateway ends, or its crash.
    pub fn unbreakable() -> Self {
        Self { is_breakable: false, ..Self::new() }
    }

    pub fn is_whole(&self) -> bool {
        self.up.end.get().is_none() && self.down.end.get().is_none()
    }

    pub fn write_up(&self, scene: &Scene, bytes: Vec<u8>) {
        self.write(scene, &self.up, bytes);
    }

    pub fn write_down(&self, scene: &Scene, bytes: Vec<u8>) {
        self.write(scene, &self.down, bytes);
    }

    /// Each side finds out by itself: soon, late or never.
    pub fn sever(&self, scene: &Scene) {
        for pipe in [&self.up, &self.down].into_iter().filter(|pipe| pipe.end.get().is_none()) {
            let noticed_ms = match scene.strikes(Fault::NeverNoticed) {
                true => NEVER,
                false => scene.now_unless(Fault::NoticedLate, LONGEST_DELAY_MS).max(scene.after_latency()),
            };
            pipe.finish(noticed_ms, scene.choose(&[End::Closed, End::Reset]));
        }
    }

    fn write(&self, scene: &Scene, pipe: &Pipe, mut bytes: Vec<u8>) {
        if pipe.end.get().is_some() {
            return;
        }
        let is_cut = self.is_breakable && scene.strikes(Fault::CutWrite);
        if is_cut {
            bytes.truncate(scene.index(bytes.len()));
        }
        while !bytes.is_empty() {
            let is_split = bytes.len() > 1 && scene.strikes(Fault::SplitWrite);
            let rest = if is_split { bytes.split_off(1 + scene.index(bytes.len() - 1)) } else { Vec::new() };
            let arrives_ms = scene.now_unless(Fault::DelayedBytes, LONGEST_DELAY_MS).max(scene.after_latency());
            pipe.pieces.borrow_mut().push_in_order(arrives_ms, std::mem::replace(&mut bytes, rest));
        }
        if is_cut {
            self.sever(scene);
        }
    }
}

impl Pipe {
    fn new() -> Self {
        Self { pieces: RefCell::new(Delayed::new()), end: Cell::new(None) }
    }

    /// When the reader has something to read, or can see the end.
    pub fn due_ms(&self) -> u64 {
        self.pieces.borrow().due_ms().min(self.end.get().map_or(NEVER, |(end_ms, _)| end_ms))
    }

    /// When all that was written has arrived.
    pub fn drained_ms(&self) -> u64 {
        self.pieces.borrow().last_ms()
    }

    pub fn read(&self, scene: &Scene) -> Option<Vec<u8>> {
        self.pieces.borrow_mut().pop(scene.now_ms())
    }

    /// The end, if it has arrived. All bytes have then too, read or not.
    pub fn end(&self, scene: &Scene) -> Option<End> {
        self.end.get().filter(|&(end_ms, _)| end_ms <= scene.now_ms()).map(|(_, end)| end)
    }

    /// Whether bytes or word of the end can still come.
    pub fn may_bring_more(&self, scene: &Scene) -> bool {
        self.end.get().is_none() || self.end(scene).is_none() && self.due_ms() != NEVER
    }

    /// The writer is done.
    pub fn close(&self, scene: &Scene) {
        if self.end.get().is_none() {
            self.finish(scene.after_latency(), End::Closed);
        }
    }

    fn finish(&self, end_ms: u64, end: End) {
        self.end.set(Some((end_ms.max(self.drained_ms()), end)));
    }
}
