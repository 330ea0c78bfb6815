//! The store's threads: one committer for all writes, and readers beside it.
//!
//! Shards hand requests to a [`Handle`] and never wait. Outcomes come back through a [`Post`].
//!
//! Invariants:
//! - No outcome and no read shows a batch before it is synced.
//! - One user's writes are committed in the order in which they were handed in.

pub mod embedded;

mod backlog;
mod committer;
mod readers;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Sender, bounded};

use crate::clock::Clock;
use crate::ids::Snowflakes;
use crate::ledger::{Changes, Outcome, Read, Source, Write};
use crate::metrics::Metrics;

/// Writes waiting for the committer, by [`Write::bytes`]. Beyond it, sends are refused `UNAVAILABLE`.
const QUEUE_BYTES: usize = 128 << 20;
/// Each queue's length in batches, one a shard a turn. Beyond it, requests are `UNAVAILABLE` too.
const QUEUE_BATCHES: usize = 16_384;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the store has gone back in time: {0}. Acknowledged messages may be missing. Restore a newer copy, or run \
         `ringgate store new-epoch` to go on with this one"
    )]
    Behind(String),
    #[error("the store is in format {0}, which a newer ringgate wrote; run that version")]
    Newer(u8),
    #[error("the store is damaged: {0}. Restore a backup")]
    Damaged(String),
    #[error("the store is closed after a failure")]
    Closed,
    #[error("{0}")]
    Io(#[from] io::Error),
}

/// The committer's side of a store.
pub trait Writer: Source<Error = Error> + Send + 'static {
    /// Ids that continue above the stored ceiling.
    fn ids(&self) -> Snowflakes;
    /// Writes all or nothing, and returns once it is synced. After an error it is unknown which.
    fn commit(&mut self, changes: &Changes) -> Result<(), Error>;
    /// Starts again from what is really stored, after any error.
    fn reopen(&mut self) -> Result<(), Error>;
}

/// A reader's side of a store.
pub trait Reader: Clone + Send + 'static {
    fn read(&self, read: &Read) -> Result<Outcome, Error>;
}

/// Carries outcomes to their shards, in order. It may wait for room.
pub trait Post: Clone + Send + 'static {
    fn deliver(&self, outcomes: Vec<Outcome>);
}

/// How shards reach the store. Its threads end when the last handle is gone.
#[derive(Clone)]
pub struct Handle {
    writes: Sender<Vec<Write>>,
    reads: Sender<Vec<Read>>,
    status: Arc<Status>,
}

/// What the store's threads share with the rest.
pub struct Status {
    clock: Clock,
    metrics: Arc<Metrics>,
    queued_bytes: AtomicUsize,
    failed: AtomicBool,
    /// When the running commit began, or `u64::MAX`.
    busy_since_ms: AtomicU64,
}

pub fn start(
    writer: impl Writer,
    reader: impl Reader,
    reader_count: usize,
    post: impl Post,
    clock: Clock,
    metrics: Arc<Metrics>,
) -> io::Result<(Handle, Vec<JoinHandle<()>>)> {
    let (queued_bytes, failed, busy_since_ms) = (0.into(), false.into(), u64::MAX.into());
    let status = Arc::new(Status { clock, metrics, queued_bytes, failed, busy_since_ms });
    let ((writes, write_queue), (reads, read_queue)) = (bounded(QUEUE_BATCHES), bounded(QUEUE_BATCHES));
    let mut threads = Vec::new();
    for index in 0..reader_count {
        let (reader, queue, post, status) = (reader.clone(), read_queue.clone(), post.clone(), status.clone());
        let run = move || readers::run(&reader, &queue, &post, &status.metrics);
        threads.push(thread::Builder::new().name(format!("reader-{index}")).spawn(run)?);
    }
    let committer = committer::Committer::new(writer, write_queue, post, status.clone());
    threads.push(thread::Builder::new().name("committer".into()).spawn(move || committer.run())?);
    Ok((Handle { writes, reads, status }, threads))
}

impl Handle {
    pub fn status(&self) -> Arc<Status> {
        self.status.clone()
    }

    /// Queues the writes, or answers them all at once if there is no room.
    pub fn write(&self, writes: Vec<Write>) -> Result<(), Vec<Outcome>> {
        if writes.is_empty() {
            return Ok(());
        }
        let had_room = self.status.enqueued(&writes) < QUEUE_BYTES;
        let result =
            if had_room { self.writes.try_send(writes).map_err(|error| error.into_inner()) } else { Err(writes) };
        result.map_err(|writes| {
            self.status.dequeued(&writes);
            writes.iter().map(|write| write.unavailable("the store's queue is full")).collect()
        })
    }

    /// Queues the reads, or answers them all at once if there is no room.
    pub fn read(&self, reads: Vec<Read>) -> Result<(), Vec<Outcome>> {
        if reads.is_empty() {
            return Ok(());
        }
        let depth = &self.status.metrics.read_queue;
        depth.inc_by(reads.len() as i64);
        self.reads.try_send(reads).map_err(|error| {
            let reads = error.into_inner();
            depth.dec_by(reads.len() as i64);
            reads.iter().map(Read::unavailable).collect()
        })
    }
}

impl Status {
    /// Why a message could not be stored within `timeout_ms` now, if it could not.
    pub fn trouble(&self, timeout_ms: u64) -> Option<&'static str> {
        if self.failed.load(Relaxed) {
            return Some("the store has failed and is being reopened");
        }
        let busy_ms = self.clock.now().ms.saturating_sub(self.busy_since_ms.load(Relaxed));
        (busy_ms > timeout_ms).then_some("a commit is taking longer than store.timeout")
    }

    /// Returns how many bytes were queued before.
    fn enqueued(&self, writes: &[Write]) -> usize {
        self.metrics.commit_queue.inc_by(writes.len() as i64);
        self.queued_bytes.fetch_add(writes.iter().map(Write::bytes).sum(), Relaxed)
    }

    fn dequeued(&self, writes: &[Write]) {
        self.metrics.commit_queue.dec_by(writes.len() as i64);
        self.queued_bytes.fetch_sub(writes.iter().map(Write::bytes).sum(), Relaxed);
    }
}
