//! Takes the writes that are waiting, runs the ledger and commits once. It has no thread and no clock, so the
//! simulation runs it too.
//!
//! While the committer is its store's [sole writer](SoleWriter), a large batch is not committed here, but handed off to the
//! [pipeline](super::pipeline).

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ringgate_core::ledger::jobs::{JobNews, WantedEvents};
use ringgate_core::ledger::{self, Changes, Context, Epoch, Notification, Outcome, Stamp, State, Write};
use ringgate_core::snowflake::Snowflakes;
use ringgate_protocol::Now;

use super::backlog::{Backlog, Weight};
use super::in_doubt::InDoubt;
use super::overlay::Overlay;
use super::pipeline::{Commit, Finished, MOST_IN_FLIGHT};
use super::recent::RecentWrites;
use super::{Error, Space, Writer};

/// A batch is halved after this many conflicts, so that a write which always conflicts ends up alone.
const ATTEMPTS_PER_SIZE: u64 = 3;
/// A write that is alone in its batch is refused after this many conflicts.
const ATTEMPTS_ALONE: u64 = 10;
const CONFLICTED: &str = "this write keeps conflicting with what is stored";
const FAILED: &str = "the store has failed";
const OVERLOADED: &str = "the store is too far behind";
pub const NO_SPACE: &str = "the store's disk is full, or has less free space than store.min_free";
const MOST_RESUME_MARGIN: u64 = 16 << 20;
/// While the disk is full, an empty commit tries it this often.
const FULL_DISK_PROBE: Duration = Duration::from_millis(500);

pub struct Committer<W> {
    store: W,
    ids: Snowflakes,
    /// The ceiling of `ids` that is known to be on disk.
    stored_ceiling_ms: u64,
    /// The last reading of the store clock, and the monotonic time of that reading.
    clock: (u64, u64),
    wanted_events: WantedEvents,
    epoch: Epoch,
    backlog: Backlog,
    /// This is set from an error until the store has been reopened.
    failed: bool,
    is_below_reserve: bool,
    /// This is set from a commit that found the disk full until one succeeds.
    is_disk_full: bool,
    in_doubt: InDoubt,
    /// This cache is empty unless the committer is its store's sole writer.
    recent: Option<RecentWrites>,
    hand_off_writes: usize,
    /// The batches in the pipeline, oldest first.
    in_flight: VecDeque<InFlight>,
    /// The changes of batches that have been stored since the last one began.
    retired: Vec<Arc<Changes>>,
    /// The writes of batches that have met a conflict in the pipeline. They run again once that is empty.
    conflicted: Vec<Write>,
    /// The next batch must wait until the pipeline is empty.
    awaits_pipeline: bool,
}

/// How a committer makes use of the times when it is its store's only writer.
#[derive(Clone, Copy)]
pub struct SoleWriter {
    /// How many inbox heads it remembers, at least.
    pub remembered: usize,
    /// A batch of this many writes goes through the pipeline. A smaller one would lose more by changing threads than it
    /// gains, so it waits until the pipeline is empty, and is committed at once.
    pub hand_off_writes: usize,
}

struct InFlight {
    changes: Arc<Changes>,
    weight: Weight,
    since_ms: u64,
}

/// What one call of the committer did, for its thread to deliver, count and log.
#[derive(Default)]
pub struct Step {
    /// The outcomes, which must be delivered also after an error.
    pub outcomes: Vec<Outcome>,
    /// The room that the answered writes took in the queue.
    pub answered: Weight,
    /// How many messages were stored, if something was committed.
    pub stored: Option<usize>,
    /// The batch that the caller must pass to the pipeline, with its outcomes.
    pub handed_off: Option<Commit>,
    pub retries: u64,
    /// The conflict for which one write was refused. The store goes on.
    pub stuck: Option<Error>,
    pub error: Option<Error>,
}

impl<W: Writer> Committer<W> {
    pub fn new(store: W, wanted_events: WantedEvents, sole_writer: Option<SoleWriter>, now: Now) -> Self {
        let (ids, epoch) = (store.ids(), store.epoch());
        Self {
            clock: (store.store_ms() + 1, now.ms),
            store,
            stored_ceiling_ms: ids.ceiling_ms(),
            ids,
            wanted_events,
            epoch,
            backlog: Backlog::default(),
            failed: false,
            is_below_reserve: false,
            is_disk_full: false,
            in_doubt: InDoubt::default(),
            recent: sole_writer.map(|sole| RecentWrites::new(sole.remembered)),
            hand_off_writes: sole_writer.map_or(usize::MAX, |sole| sole.hand_off_writes),
            in_flight: VecDeque::new(),
            retired: Vec::new(),
            conflicted: Vec::new(),
            awaits_pipeline: false,
        }
    }

    pub fn push(&mut self, write: Write) {
        self.backlog.push(write);
    }

    pub fn is_idle(&self) -> bool {
        self.backlog.is_empty() && self.in_flight.is_empty()
    }

    /// Whether `step` is to be called now. Otherwise the committer waits for writes, or for the pipeline.
    pub fn is_ready(&self) -> bool {
        if self.in_flight.is_empty() || self.failed {
            return !self.backlog.is_empty();
        }
        self.backlog.len() >= self.hand_off_writes
            && self.in_flight.len() < MOST_IN_FLIGHT
            && !self.awaits_pipeline
            && !self.lacks_space()
    }

    /// When the oldest batch in the pipeline began. While there is one, the store must not be closed or reopened.
    pub fn in_flight_since_ms(&self) -> Option<u64> {
        self.in_flight.front().map(|oldest| oldest.since_ms)
    }

    /// The epoch that the outcomes so far belong to.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn keep_alive_interval(&self) -> Duration {
        if self.is_disk_full { FULL_DISK_PROBE } else { self.store.keep_alive_interval() }
    }

    /// Measures the store's disk. Sends are refused from a check that finds it below the reserve.
    pub fn check_space(&mut self) -> Option<Space> {
        let space = self.store.space()?;
        // Compaction makes the free space go up and down, so sends resume only a little above the reserve.
        let margin = if self.is_below_reserve { (space.reserve_bytes / 16).min(MOST_RESUME_MARGIN) } else { 0 };
        self.is_below_reserve = space.free_bytes < space.reserve_bytes.saturating_add(margin);
        Some(space)
    }

    pub fn lacks_space(&self) -> bool {
        self.is_below_reserve || self.is_disk_full
    }

    pub fn has_failed(&self) -> bool {
        self.failed
    }

    /// Answers the next batch: by committing it, by handing it off or, after a failure, by refusing it.
    pub fn step(&mut self, now: Now) -> Step {
        let (mut batch, mut refused) = self.backlog.take_batch(now.ms);
        let mut step = Step { outcomes: refusals(&refused, OVERLOADED).collect(), ..Step::default() };
        if self.lacks_space() {
            let with_content: Vec<_> = batch.extract_if(.., |write| write.adds_content()).collect();
            step.outcomes.extend(refusals(&with_content, NO_SPACE));
            refused.extend(with_content);
        }
        if self.failed {
            step.outcomes.extend(refusals(&batch, FAILED));
        } else if !self.in_flight.is_empty() && batch.iter().any(Write::is_claim) {
            // A claim scans for jobs, and only the store can put those in order.
            self.backlog.put_back(std::mem::take(&mut batch));
            self.awaits_pipeline = true;
        } else if !batch.is_empty() {
            self.commit(&mut batch, now, &mut step);
        }
        self.retired.clear();
        self.failed |= step.error.is_some();
        step.answered = refused.iter().chain(&batch).map(Weight::of).sum();
        step
    }

    /// Takes what has become of the oldest batches in the pipeline.
    pub fn finish(&mut self, finished: Finished) -> Step {
        let mut step = Step::default();
        match finished {
            Finished::Stored(count) => {
                self.stored_ceiling_ms = self.in_flight[count - 1].changes.id_ceiling_ms;
                step.answered = self.in_flight.range(..count).map(|batch| batch.weight).sum();
                self.retired.extend(self.in_flight.drain(..count).map(|batch| batch.changes));
            }
            Finished::Failed(commits, Error::Conflict(_)) => {
                self.in_flight.drain(..commits.len());
                self.conflicted.extend(commits.into_iter().flat_map(|commit| commit.writes));
                self.awaits_pipeline = true;
            }
            Finished::Failed(commits, error) => {
                step.answered = self.in_flight.drain(..commits.len()).map(|batch| batch.weight).sum();
                self.recent.iter_mut().for_each(RecentWrites::clear);
                for Commit { changes, outcomes, .. } in commits {
                    self.undo(&changes, outcomes, &error, &mut step);
                }
                // The batches behind a failed one fail for its sake, and add nothing to its error.
                step.error = Some(error).filter(|error| !matches!(error, Error::DiskFull) && !self.failed);
            }
        }
        if self.in_flight.is_empty() && !self.conflicted.is_empty() {
            self.backlog.put_back(std::mem::take(&mut self.conflicted));
            step.retries = 1;
            step.error = if self.failed { None } else { self.roll_back().err() };
        }
        self.failed |= step.error.is_some();
        self.awaits_pipeline &= !self.in_flight.is_empty();
        step
    }

    /// Commits only the time, which also shows that commits work. The batches in the pipeline do that, if there are any.
    pub fn keep_alive(&mut self, now: Now) -> Step {
        let error = if self.in_flight.is_empty() { self.commit_nothing(now) } else { self.store.refresh() }.err();
        self.failed |= error.is_some();
        Step { error, ..Step::default() }
    }

    /// Closes the store. Writes are then refused as after a failure, until `reopen`.
    pub fn close(&mut self) {
        self.store.close();
        self.failed = true;
    }

    pub fn reopen(&mut self, now: Now) -> Step {
        let (outcomes, error) = match self.try_reopen(now) {
            Ok(outcomes) => (outcomes, None),
            Err(error) => (Vec::new(), Some(error)),
        };
        self.failed = error.is_some();
        Step { outcomes, error, ..Step::default() }
    }

    fn commit(&mut self, batch: &mut Vec<Write>, now: Now, step: &mut Step) {
        let mut attempts = 0;
        while let Err(error) = self.attempt(batch, now, step) {
            let conflict = if let Error::Conflict(_) = error { self.roll_back().map(|()| error) } else { Err(error) };
            attempts += 1;
            match conflict {
                Err(error) => {
                    step.error = Some(error);
                    return step.outcomes.extend(refusals(batch, FAILED));
                }
                // The cache is gone, so only the store can show what the batches in flight have written.
                Ok(_) if !self.in_flight.is_empty() => {
                    self.backlog.put_back(std::mem::take(batch));
                    self.awaits_pipeline = true;
                    step.retries += 1;
                    return;
                }
                Ok(conflict) if attempts == ATTEMPTS_ALONE => {
                    step.stuck = Some(conflict);
                    return step.outcomes.extend(refusals(batch, CONFLICTED));
                }
                Ok(_) if attempts == ATTEMPTS_PER_SIZE && batch.len() > 1 => {
                    self.backlog.put_back(batch.split_off(batch.len() / 2));
                    attempts = 0;
                }
                Ok(_) => {}
            }
            step.retries += 1;
        }
    }

    /// Ends a batch that has met a conflict, whose cause may be another writer that has outdated the cache.
    fn roll_back(&mut self) -> Result<(), Error> {
        self.recent.iter_mut().for_each(RecentWrites::clear);
        self.store.roll_back()
    }

    /// Tries once to commit the writes of `batch` that fit, and puts the others back. Unless it returns an error, they are
    /// either handed off in `step`, or stay in `batch` and have their outcomes there.
    fn attempt(&mut self, batch: &mut Vec<Write>, now: Now, step: &mut Step) -> Result<(), Error> {
        let stamp = Stamp { unix_ms: now.unix_ms, store_ms: self.read_store_clock(now) };
        let is_alone = self.store.is_alone();
        let state = self.load(batch, stamp.store_ms, is_alone)?;
        self.backlog.put_back(batch.split_off(state.fits));
        // As a conflict, the batch is halved until the write at fault is refused alone, and the store stays open.
        let (changes, outcomes) = ledger::apply(state, batch, &mut self.ids, stamp)
            .map_err(|not_loaded| Error::Conflict(not_loaded.to_string()))?;
        if !self.in_flight.is_empty() || is_alone && batch.len() >= self.hand_off_writes && !self.lacks_space() {
            step.handed_off = Some(self.hand_off(std::mem::take(batch), changes, outcomes, now));
        } else if changes.records.is_empty() && changes.id_ceiling_ms == self.stored_ceiling_ms {
            self.store.confirm_reads()?;
            step.outcomes.extend(outcomes);
        } else {
            match self.store.commit(&changes) {
                Ok(()) => {
                    if is_alone && let Some(recent) = &mut self.recent {
                        recent.note(&changes);
                    }
                    self.stored_ceiling_ms = changes.id_ceiling_ms;
                    self.is_disk_full = false;
                    step.stored = Some(changes.message_count());
                    if step.outcomes.is_empty() { step.outcomes = outcomes } else { step.outcomes.extend(outcomes) }
                }
                Err(conflict @ Error::Conflict(_)) => return Err(conflict),
                Err(error) => {
                    self.undo(&changes, outcomes, &error, step);
                    step.error = Some(error).filter(|error| !matches!(error, Error::DiskFull));
                }
            }
        }
        Ok(())
    }

    fn load(&mut self, batch: &[Write], store_ms: u64, is_alone: bool) -> Result<State, Error> {
        let context = Context { worker: self.ids.worker(), store_ms, wanted_events: self.wanted_events };
        let in_flight: Vec<_> = self.in_flight.iter().map(|batch| &*batch.changes).collect();
        let mut store = self.store.begin()?;
        match self.recent.as_ref().filter(|_| is_alone) {
            Some(recent) => State::load(&mut Overlay { store, recent, in_flight: &in_flight }, batch, context),
            None => State::load(&mut store, batch, context),
        }
    }

    fn hand_off(&mut self, writes: Vec<Write>, changes: Changes, outcomes: Vec<Outcome>, now: Now) -> Commit {
        self.recent.iter_mut().for_each(|recent| recent.note(&changes));
        let (changes, is_built_on_others) = (Arc::new(changes), !self.in_flight.is_empty());
        let weight = writes.iter().map(Weight::of).sum();
        self.in_flight.push_back(InFlight { changes: changes.clone(), weight, since_ms: now.ms });
        Commit { changes, outcomes, writes, is_built_on_others, retired: std::mem::take(&mut self.retired) }
    }

    /// Refuses the writes of a commit that has failed. A full disk has stored nothing, and any other error may have.
    fn undo(&mut self, changes: &Changes, outcomes: Vec<Outcome>, error: &Error, step: &mut Step) {
        let outcomes = outcomes.into_iter();
        if let Error::DiskFull = error {
            self.is_disk_full = true;
            let replies = outcomes.filter(|outcome| !matches!(outcome, Outcome::Notification(_)));
            step.outcomes.extend(replies.filter_map(|reply| reply.undone(NO_SPACE)));
        } else {
            self.in_doubt.add(changes);
            step.outcomes.extend(outcomes.filter_map(|outcome| outcome.undone(FAILED)));
        }
    }

    fn try_reopen(&mut self, now: Now) -> Result<Vec<Outcome>, Error> {
        self.recent.iter_mut().for_each(RecentWrites::clear);
        self.store.reopen()?;
        self.clock = (self.store.store_ms() + 1, now.ms);
        self.ids = self.store.ids();
        self.stored_ceiling_ms = self.ids.ceiling_ms();
        let mut notifications = self.in_doubt.resolve(&mut self.store.begin()?)?;
        self.store.confirm_reads()?;
        self.commit_nothing(now)?;

        self.in_doubt = InDoubt::default();
        let epoch = self.store.epoch();
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            notifications = vec![Notification::NewEpoch(epoch)];
        }
        Ok(notifications.into_iter().map(Outcome::Notification).chain([Outcome::Jobs(JobNews::AllVoid)]).collect())
    }

    fn commit_nothing(&mut self, now: Now) -> Result<(), Error> {
        assert!(self.in_flight.is_empty());
        self.retired.clear();
        let store_ms = self.read_store_clock(now);
        let nothing = Changes { store_ms, id_ceiling_ms: self.ids.ceiling_ms(), ..Changes::default() };
        let mut commit = || {
            let result = self.store.begin().map(drop).and_then(|()| self.store.commit(&nothing));
            if let Err(Error::Conflict(_)) = result { self.roll_back().and(result) } else { result }
        };
        let result = match commit() {
            // The first conflict may only say that the committer is no longer alone.
            Err(Error::Conflict(_)) => commit(),
            result => result,
        };
        self.is_disk_full = matches!(result, Err(Error::DiskFull));
        if self.is_disk_full { Ok(()) } else { result }
    }

    /// Advances the store clock by monotonic time. In a cluster, the store may have a later time from another gateway,
    /// and the clock then goes on from that.
    fn read_store_clock(&mut self, now: Now) -> u64 {
        let (store_ms, at_ms) = self.clock;
        self.clock = ((store_ms + now.ms.saturating_sub(at_ms)).max(self.store.store_ms()), now.ms);
        self.clock.0
    }
}

fn refusals(writes: &[Write], reason: &str) -> impl Iterator<Item = Outcome> {
    writes.iter().map(move |write| write.unavailable(reason))
}
