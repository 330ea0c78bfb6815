//! The syncer's and the publisher's threads, around the real stages. Each takes its own time.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::mpsc;

use ringgate_core::ledger::{Changes, Outcome};
use ringgate_store::{Commit, Error, Finished, PublishStage, SyncStage, Synced, Syncer};

use super::delayed::{Delayed, NEVER};
use super::disk::{DeferringSyncer, Disk, DiskWriter};
use super::faults::Sight;
use super::scene::Scene;

pub struct Pipeline {
    scene: Rc<Scene>,
    disk: Rc<RefCell<Disk>>,
    stage: SyncStage<Box<dyn Syncer>>,
    publisher: PublishStage,
    /// The batches that a [`DeferringSyncer`] commits.
    deferred: mpsc::Receiver<Changes>,
    waiting: Vec<Commit>,
    /// When the syncer returns from its last sync.
    syncer_free_ms: u64,
    synced: Delayed<Synced>,
    finished: Delayed<Finished>,
}

impl Pipeline {
    pub fn new(scene: Rc<Scene>, disk: Rc<RefCell<Disk>>) -> Self {
        let (published, deferred) = mpsc::channel();
        let stage = SyncStage::new(match scene.one_in(4) {
            true => Box::new(DeferringSyncer { scene: scene.clone(), published }) as Box<dyn Syncer>,
            false => Box::new(DiskWriter::new(scene.clone(), disk.clone(), 0)),
        });
        let publisher = PublishStage::default();
        let (synced, finished) = (Delayed::new(), Delayed::new());
        Self { scene, disk, stage, publisher, deferred, waiting: Vec::new(), syncer_free_ms: 0, synced, finished }
    }

    pub fn push(&mut self, commit: Commit) {
        if commit.is_built_on_others {
            self.scene.saw(Sight::BuiltOnUnsynced);
        }
        self.disk.borrow_mut().begun_ms.insert(commit.changes.store_ms, self.scene.now_ms());
        self.waiting.push(commit);
    }

    pub fn due_ms(&self) -> u64 {
        self.sync_ms().min(self.synced.due_ms()).min(self.finished.due_ms())
    }

    /// Runs the stages that are due, and returns the outcomes that they give out.
    pub fn run(&mut self) -> Vec<Outcome> {
        let (now_ms, mut outcomes) = (self.scene.now_ms(), Vec::new());
        while let Some(synced) = self.synced.pop(now_ms) {
            let finished = self.publisher.publish(synced, |commit| outcomes.extend(commit.outcomes));
            self.deferred.try_iter().for_each(|changes| self.disk.borrow_mut().commit_at_once(&self.scene, changes));
            match finished {
                Finished::Failed(_, Error::Conflict(_)) => self.scene.saw(Sight::ConflictInPipeline),
                Finished::Failed(..) => self.scene.saw(Sight::FailedInPipeline),
                Finished::Stored(_) => {}
            }
            self.finished.push_in_order(self.scene.within(4), finished);
        }
        if self.sync_ms() <= now_ms {
            if self.waiting.len() > 1 {
                self.scene.saw(Sight::SyncedTogether);
            }
            let synced = self.stage.sync(std::mem::take(&mut self.waiting));
            self.syncer_free_ms = self.disk.borrow().returns_ms.max(now_ms);
            self.synced.push_in_order(self.syncer_free_ms + self.scene.up_to(4), synced);
        }
        outcomes
    }

    /// Takes the next thing that the committer is to be told.
    pub fn take_finished(&mut self) -> Option<Finished> {
        self.finished.pop(self.scene.now_ms())
    }

    fn sync_ms(&self) -> u64 {
        if self.waiting.is_empty() {
            NEVER
        } else {
            self.syncer_free_ms.max(self.disk.borrow().sync_due_ms().unwrap_or(0))
        }
    }
}
