//! Takes the writes that are waiting, runs the ledger, commits once, and gives out the outcomes.
//!
//! It sets no timer. Writes gather while the last commit syncs, so batches grow with the load.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use ringgate_protocol::Id;

use super::backlog::Backlog;
use super::{Error, Post, Status, Writer};
use crate::ids::Snowflakes;
use crate::ledger::{self, Changes, Outcome, State, Write};

const FIRST_REOPEN_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_REOPEN_PAUSE: Duration = Duration::from_secs(2);
const IDLE_AFTER: Duration = Duration::from_secs(2);
const FAILED: &str = "the store has failed";
const OVERLOADED: &str = "the store is too far behind";

pub struct Committer<W, P> {
    store: W,
    ids: Snowflakes,
    queue: Receiver<Vec<Write>>,
    backlog: Backlog,
    post: P,
    status: Arc<Status>,
    /// The inboxes that a commit of unknown outcome touched.
    in_doubt: Vec<Id>,
}

impl<W: Writer, P: Post> Committer<W, P> {
    pub fn new(store: W, queue: Receiver<Vec<Write>>, post: P, status: Arc<Status>) -> Self {
        Self { ids: store.ids(), store, queue, backlog: Backlog::default(), post, status, in_doubt: Vec::new() }
    }

    pub fn run(mut self) {
        while self.gather() {
            let now_ms = self.status.clock.now().ms;
            let (batch, stale) = self.backlog.take_batch(now_ms);
            self.refuse(&stale, OVERLOADED);
            self.status.dequeued(&batch);
            self.status.busy_since_ms.store(now_ms, Relaxed);
            let result = self.commit(batch);
            self.status.busy_since_ms.store(u64::MAX, Relaxed);
            match result {
                Ok(outcomes) => self.post.deliver(outcomes),
                Err((error, refusals)) => {
                    tracing::error!(%error, "a commit failed; sends are refused until the store is reopened");
                    self.status.metrics.store_failures.inc();
                    self.status.failed.store(true, Relaxed);
                    self.post.deliver(refusals);
                    self.recover();
                }
            }
        }
    }

    /// Waits for work. False once there is none and none can come.
    fn gather(&mut self) -> bool {
        let first = if self.backlog.is_empty() { self.wait() } else { None };
        let waiting = first.into_iter().chain(self.queue.try_iter().take(self.queue.len()));
        waiting.flatten().for_each(|write| self.backlog.push(write));
        !self.backlog.is_empty()
    }

    fn wait(&self) -> Option<Vec<Write>> {
        self.queue.recv_timeout(IDLE_AFTER).ok().or_else(|| {
            // Other threads free what this one allocates, and only this one can give that memory back.
            mimalloc::collect(true);
            self.queue.recv().ok()
        })
    }

    fn commit(&mut self, batch: Vec<Write>) -> Result<Vec<Outcome>, (Error, Vec<Outcome>)> {
        let started = Instant::now();
        let state = State::load(&mut self.store, &batch).map_err(|error| (error, refusals(&batch, FAILED)))?;
        let (changes, outcomes) = ledger::apply(state, batch, &mut self.ids, self.status.clock.now().unix_ms);
        if changes.is_empty() {
            return Ok(outcomes);
        }
        if let Err(error) = self.store.commit(&changes) {
            self.in_doubt.extend(changes.heads.into_keys());
            return Err((error, outcomes.into_iter().filter_map(|outcome| outcome.undone(FAILED)).collect()));
        }
        self.status.metrics.messages_stored.inc_by(changes.messages.len() as u64);
        self.status.metrics.commit_time.observe(started.elapsed());
        Ok(outcomes)
    }

    /// Refuses writes until the store works again, or the gateway stops.
    fn recover(&mut self) {
        while !self.backlog.is_empty() {
            let (batch, _) = self.backlog.take_batch(0);
            self.refuse(&batch, FAILED);
        }
        let mut pause = FIRST_REOPEN_PAUSE;
        while self.refuse_for(pause) {
            match self.reopen() {
                Ok(()) => {
                    self.status.failed.store(false, Relaxed);
                    return tracing::info!("the store is working again");
                }
                Err(error) => tracing::error!(%error, "the store cannot be reopened yet"),
            }
            pause = (pause * 2).min(LONGEST_REOPEN_PAUSE);
        }
    }

    fn reopen(&mut self) -> Result<(), Error> {
        self.store.reopen()?;
        // The failed batch may be there after all, and its recipients may never send another frame.
        self.in_doubt.sort_unstable();
        let heads = self.store.heads(&self.in_doubt)?;
        self.post
            .deliver(self.in_doubt.drain(..).zip(heads).map(|(user, head)| Outcome::Advanced { user, head }).collect());
        // Only a commit shows that commits work.
        self.store.commit(&Changes { id_ceiling_ms: self.ids.ceiling_ms(), ..Changes::default() })
    }

    fn refuse_for(&self, pause: Duration) -> bool {
        let until = Instant::now() + pause;
        while Instant::now() < until {
            match self.queue.recv_deadline(until) {
                Ok(writes) => self.refuse(&writes, FAILED),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return false,
            }
        }
        true
    }

    fn refuse(&self, writes: &[Write], reason: &str) {
        self.status.dequeued(writes);
        self.post.deliver(refusals(writes, reason));
    }
}

fn refusals(writes: &[Write], reason: &str) -> Vec<Outcome> {
    writes.iter().map(|write| write.unavailable(reason)).collect()
}
