//! Takes the writes that are waiting, runs the ledger and commits once. It has no thread and no clock, so the
//! simulation runs it too.

use std::time::Duration;

use ringgate_core::ledger::jobs::{JobNews, WantedEvents};
use ringgate_core::ledger::{
    self, Changes, Context, Conversation, Epoch, Notification, Outcome, Source, Stamp, State, Write,
};
use ringgate_core::snowflake::Snowflakes;
use ringgate_protocol::{Id, Now};

use super::backlog::{Backlog, Weight};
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
    /// The inboxes, channels and groups that a commit of unknown outcome touched.
    in_doubt: Vec<Id>,
    channels_in_doubt: Vec<Conversation>,
    groups_in_doubt: Vec<Id>,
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
    pub retries: u64,
    /// The conflict for which one write was refused. The store goes on.
    pub stuck: Option<Error>,
    pub error: Option<Error>,
}

impl<W: Writer> Committer<W> {
    pub fn new(store: W, wanted_events: WantedEvents, now: Now) -> Self {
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
            in_doubt: Vec::new(),
            channels_in_doubt: Vec::new(),
            groups_in_doubt: Vec::new(),
        }
    }

    pub fn push(&mut self, write: Write) {
        self.backlog.push(write);
    }

    pub fn is_idle(&self) -> bool {
        self.backlog.is_empty()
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

    /// Answers the next batch: by committing it or, after a failure, by refusing it.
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
        } else if !batch.is_empty() {
            self.commit(&mut batch, now, &mut step);
        }
        self.failed |= step.error.is_some();
        step.answered = refused.iter().chain(&batch).map(Weight::of).sum();
        step
    }

    /// Commits only the time, which also shows that commits work.
    pub fn keep_alive(&mut self, now: Now) -> Step {
        let error = self.commit_nothing(now).err();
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
            let conflict =
                if let Error::Conflict(_) = error { self.store.roll_back().map(|()| error) } else { Err(error) };
            attempts += 1;
            match conflict {
                Err(error) => {
                    step.error = Some(error);
                    return step.outcomes.extend(refusals(batch, FAILED));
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

    /// Tries once to commit `batch`, and leaves in it only the writes that fitted. Unless it returns an error, those
    /// have their outcomes in `step`.
    fn attempt(&mut self, batch: &mut Vec<Write>, now: Now, step: &mut Step) -> Result<(), Error> {
        let stamp = Stamp { unix_ms: now.unix_ms, store_ms: self.read_store_clock(now) };
        let context = Context { worker: self.ids.worker(), wanted_events: self.wanted_events };
        let state = State::load(&mut self.store.begin()?, batch, context)?;
        self.backlog.put_back(batch.split_off(state.fits));
        // As a conflict, the batch is halved until the write at fault is refused alone, and the store stays open.
        let (changes, outcomes) = ledger::apply(state, batch, &mut self.ids, stamp)
            .map_err(|not_loaded| Error::Conflict(not_loaded.to_string()))?;
        if changes.records.is_empty() && changes.id_ceiling_ms == self.stored_ceiling_ms {
            self.store.roll_back()?;
        } else {
            match self.store.commit(&changes) {
                Ok(()) => {
                    step.stored = Some(changes.message_count());
                    self.stored_ceiling_ms = changes.id_ceiling_ms;
                    self.is_disk_full = false;
                }
                Err(Error::DiskFull) => {
                    self.is_disk_full = true;
                    step.outcomes.extend(refusals(batch, NO_SPACE));
                    return Ok(());
                }
                Err(conflict @ Error::Conflict(_)) => return Err(conflict),
                Err(error) => {
                    self.in_doubt.extend(changes.inboxes().cloned());
                    self.channels_in_doubt.extend(changes.channels().cloned());
                    self.groups_in_doubt.extend(changes.changed_groups().cloned());
                    step.outcomes.extend(outcomes.into_iter().filter_map(|outcome| outcome.undone(FAILED)));
                    step.error = Some(error);
                    return Ok(());
                }
            }
        }
        step.outcomes.extend(outcomes);
        Ok(())
    }

    fn try_reopen(&mut self, now: Now) -> Result<Vec<Outcome>, Error> {
        self.store.reopen()?;
        self.clock = (self.store.store_ms() + 1, now.ms);
        self.ids = self.store.ids();
        self.stored_ceiling_ms = self.ids.ceiling_ms();
        // The failed batch may be there after all, and its recipients may never send another frame.
        self.in_doubt.sort_unstable();
        let (channel_heads, heads) = {
            let mut source = self.store.begin()?;
            (source.conversations(&self.channels_in_doubt)?, source.heads(&self.in_doubt)?)
        };
        self.store.roll_back()?;
        self.commit_nothing(now)?;

        let (epoch, users, channels) = (self.store.epoch(), self.in_doubt.drain(..), self.channels_in_doubt.drain(..));
        self.groups_in_doubt.dedup();
        let groups =
            self.groups_in_doubt.drain(..).map(|group| Outcome::Notification(Notification::GroupChanged(group)));
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            return Ok(vec![Outcome::Notification(Notification::NewEpoch(epoch)), Outcome::Jobs(JobNews::AllVoid)]);
        }
        let posted = channels.zip(channel_heads).filter_map(|(conversation, head)| {
            Some(Outcome::Notification(Notification::Posted {
                channel: conversation.channel()?.clone(),
                head: head.position,
                post: None,
            }))
        });
        let advanced =
            users.zip(heads).map(|(user, head)| Outcome::Notification(Notification::Advanced { user, head: head.seq }));
        Ok(groups.chain(advanced).chain(posted).chain([Outcome::Jobs(JobNews::AllVoid)]).collect())
    }

    fn commit_nothing(&mut self, now: Now) -> Result<(), Error> {
        let store_ms = self.read_store_clock(now);
        self.store.begin()?;
        let result =
            self.store.commit(&Changes { store_ms, id_ceiling_ms: self.ids.ceiling_ms(), ..Changes::default() });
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
