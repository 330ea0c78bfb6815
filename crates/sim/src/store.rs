//! The store's threads: the real committer's loop, and readers that overtake it and each other.

use std::cell::RefCell;
use std::rc::Rc;

use ringgate_core::ledger::jobs::WantedEvents;
use ringgate_core::ledger::{self, Outcome, Read, Write};
use ringgate_protocol::Now;
use ringgate_store::Committer;

use super::delayed::{Delayed, NEVER};
use super::disk::{Disk, DiskWriter};
use super::faults::Fault;
use super::scene::Scene;
use super::settings::LONGEST_STORE_TIMEOUT_MS;

const LONGEST_REOPEN_PAUSE_MS: u64 = 2000;

pub struct Store {
    scene: Rc<Scene>,
    disk: Rc<RefCell<Disk>>,
    committer: Committer<DiskWriter>,
    /// The outcomes of a call to the committer that has not returned yet.
    pending_outcomes: Option<Vec<Outcome>>,
    /// Set from the return of a call that failed, as the handle's flag is.
    reopen_ms: Option<u64>,
    reads: Delayed<Vec<Read>>,
    /// What has been read, and grows stale here.
    answers: Delayed<Vec<Outcome>>,
}

impl Store {
    pub fn open(scene: Rc<Scene>, disk: Rc<RefCell<Disk>>, now: Now) -> Self {
        let wanted_events = WantedEvents { stored: scene.has_events_hook, undelivered_after_ms: None };
        let committer = Committer::new(DiskWriter::new(scene.clone(), disk.clone()), wanted_events, now);
        Self {
            scene,
            disk,
            committer,
            pending_outcomes: None,
            reopen_ms: None,
            reads: Delayed::new(),
            answers: Delayed::new(),
        }
    }

    /// Queues the writes. If it cannot, it returns their refusals.
    pub fn write(&mut self, writes: Vec<Write>) -> Vec<Outcome> {
        if self.reopen_ms.is_some() {
            return writes.iter().map(|write| write.unavailable("the store is being reopened")).collect();
        }
        writes.into_iter().for_each(|write| self.committer.push(write));
        Vec::new()
    }

    pub fn read(&mut self, reads: Vec<Read>) {
        if !reads.is_empty() {
            self.reads.push(self.reader_ready_ms(), reads);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.committer.has_failed()
    }

    pub fn is_idle(&self) -> bool {
        self.due_ms() == NEVER
    }

    pub fn due_ms(&self) -> u64 {
        let sync_ms = self.disk.borrow().sync_due_ms().unwrap_or(NEVER);
        self.committer_due_ms().min(sync_ms).min(self.reads.due_ms()).min(self.answers.due_ms())
    }

    /// Returns the outcomes to give out.
    pub fn run(&mut self, now: Now) -> Vec<Outcome> {
        self.disk.borrow_mut().finish_sync(&self.scene);
        let mut outcomes = if self.committer_due_ms() <= now.ms { self.run_committer(now) } else { Vec::new() };
        while let Some(reads) = self.reads.pop(now.ms) {
            let answers = match self.scene.strikes(Fault::ReadFails) {
                true => reads.iter().map(Read::unavailable).collect(),
                false => ledger::answer(&mut self.disk.borrow_mut().synced, &reads).expect("what is stored decodes"),
            };
            self.answers.push(self.reader_ready_ms(), answers);
        }
        outcomes.extend(std::iter::from_fn(|| self.answers.pop(now.ms)).flatten());
        outcomes
    }

    fn committer_due_ms(&self) -> u64 {
        let disk = self.disk.borrow();
        if self.pending_outcomes.is_some() {
            return disk.returns_ms;
        }
        let work_ms = if self.committer.is_idle() { self.reopen_ms.unwrap_or(NEVER) } else { 0 };
        work_ms.max(disk.sync_due_ms().unwrap_or(0))
    }

    fn run_committer(&mut self, now: Now) -> Vec<Outcome> {
        if let Some(outcomes) = self.pending_outcomes.take() {
            self.reopen_ms = self.committer.has_failed().then(|| self.scene.within(LONGEST_REOPEN_PAUSE_MS));
            return outcomes;
        }
        let step = if self.committer.is_idle() { self.committer.reopen(now) } else { self.committer.step(now) };
        self.scene.note(format_args!("committer stores {:?}, error {:?}", step.stored, step.error));
        self.pending_outcomes = Some(step.outcomes);
        Vec::new()
    }

    fn reader_ready_ms(&self) -> u64 {
        self.scene.now_unless(Fault::DelayedRead, 2 * LONGEST_STORE_TIMEOUT_MS).max(self.scene.within(4))
    }
}
