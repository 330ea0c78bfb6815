//! Copies committed entries to Redis, on a thread of its own. What it has no room or no server for is not cached.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use redis::{Pipeline, RedisError, RedisResult};
use ringgate_core::ledger::{Entry, Notification, Outcome};
use ringgate_core::queue;
use ringgate_protocol::Id;
use ringgate_store::OutcomeSink;

use super::cache::Cache;
use super::connection::{Connection, connect};
use super::entries;
use super::finder::Finder;
use super::memory::MemoryGuard;
use crate::durable::CacheScope;

const QUEUE_BATCHES: usize = 1024;
const QUEUE_BYTES: usize = 32 << 20;
/// Each inbox keeps at least its newest `KEPT_ENTRIES`, and is trimmed at least every `TRIM_EVERY` seqs.
const KEPT_ENTRIES: u64 = 128;
const TRIM_EVERY: u64 = 32;
const INBOXES_PER_ROUND_TRIP: usize = 500;
/// About what Redis needs for a member of a sorted set beside its bytes, if the set is new.
const OVERHEAD_BYTES: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(2);
/// The pause between tries to connect, and between checks of the server.
const PAUSE: Duration = Duration::from_secs(1);

/// A sink that passes outcomes on, and then queues their new inbox entries for the cache.
#[derive(Clone)]
pub struct CachingSink<O> {
    sink: O,
    cache: Arc<Cache>,
    queue: queue::Sender<Batch>,
}

pub struct Feed {
    cache: Arc<Cache>,
    finder: Finder,
    queue: queue::Receiver<Batch>,
    memory: MemoryGuard,
}

struct Batch {
    scope: CacheScope,
    entries: Vec<(Id, Entry)>,
}

/// Why the feed has left a server.
enum Ended {
    Failed(RedisError),
    Stopped,
}

impl<O: OutcomeSink> OutcomeSink for CachingSink<O> {
    fn deliver(&self, outcomes: Vec<Outcome>) {
        let small = outcomes.iter().filter_map(|outcome| match outcome {
            Outcome::Notification(Notification::Appended { user, entry })
                if entry.content.bytes().len() <= entries::MAX_ENTRY_BYTES =>
            {
                Some((user.clone(), entry.clone()))
            }
            _ => None,
        });
        let entries: Vec<_> = small.collect();
        self.sink.deliver(outcomes);
        // The generation changes only while no entries are being delivered, so the current one is theirs.
        if !entries.is_empty()
            && let Some(scope) = self.cache.durable.cache_scope()
        {
            let bytes = entries.iter().map(|one| size_of_val(one) + one.1.content.bytes().len()).sum();
            _ = self.queue.try_send(Batch { scope, entries }, bytes);
        }
    }
}

impl Feed {
    pub(super) fn new<O>(cache: Arc<Cache>, finder: Finder, sink: O) -> (Self, CachingSink<O>) {
        let (sender, queue) = queue::weighed(QUEUE_BATCHES, QUEUE_BYTES);
        (
            Self { cache: cache.clone(), finder, queue, memory: MemoryGuard::new() },
            CachingSink { sink, cache, queue: sender },
        )
    }

    pub fn run(mut self) {
        let mut has_warned = false;
        while let Err(Ended::Failed(error)) = self.serve() {
            let was_up = self.cache.server().is_some();
            self.cache.set_server(None);
            if was_up || !has_warned {
                tracing::warn!(%error, "{} cannot be used; inboxes are read from MySQL meanwhile", self.finder.url);
                has_warned = true;
            }
            let until = Instant::now() + PAUSE;
            while Instant::now() < until {
                if self.next(until).is_err() {
                    return;
                }
            }
        }
    }

    fn serve(&mut self) -> Result<Infallible, Ended> {
        let server = self.finder.find()?;
        let mut connection = connect(&server, TIMEOUT)?;
        self.check(&mut connection)?;
        tracing::info!("caching inboxes in {}", self.finder.url);
        self.cache.set_server(Some(Arc::new(server)));
        loop {
            let due = Instant::now() + PAUSE;
            while Instant::now() < due
                && let Some(batch) = self.next(due)?
            {
                self.write(batch, &mut connection)?;
            }
            self.check(&mut connection)?;
        }
    }

    /// Looks at the server's memory, and then whether it takes a write: a replica and a full server answer a ping.
    fn check(&mut self, connection: &mut Connection) -> RedisResult<()> {
        self.memory.check(connection, self.cache.durable.generation())?;
        redis::cmd("SET").arg("ringgate:probe").arg(1).arg("PX").arg(1000).exec(connection)
    }

    fn next(&self, until: Instant) -> Result<Option<Batch>, Ended> {
        match self.queue.gather(until, 0) {
            Ok(mut batches) => Ok(batches.pop()),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(Ended::Stopped),
        }
    }

    /// Caches a batch's entries, and leaves out those that the server has no room for.
    fn write(&mut self, mut batch: Batch, connection: &mut Connection) -> RedisResult<()> {
        batch.entries.sort_by(|(one, _), (other, _)| one.cmp(other));
        let mut inboxes = batch.entries.chunk_by(|(one, _), (other, _)| one == other).peekable();
        while inboxes.peek().is_some() && self.memory.allowance() > 0 {
            // The commands run as a transaction, so that no key is left without its time to live.
            let mut pipeline = redis::pipe();
            pipeline.atomic();
            for inbox in inboxes.by_ref().take(INBOXES_PER_ROUND_TRIP) {
                let bytes = self.add_inbox(&mut pipeline, &batch, inbox);
                self.memory.spend(bytes);
                if self.memory.allowance() == 0 {
                    break;
                }
            }
            pipeline.exec(connection)?;
            if self.memory.allowance() == 0 {
                self.memory.check(connection, Some(batch.scope.generation))?;
            }
        }
        Ok(())
    }

    /// Adds the commands for one user's part of `batch`, and returns about how much memory that will take.
    fn add_inbox(&self, pipeline: &mut Pipeline, batch: &Batch, inbox: &[(Id, Entry)]) -> usize {
        let (key, newest) = (entries::key(&batch.scope, &inbox[0].0), inbox[inbox.len() - 1].1.seq.0);
        let mut bytes = 0;
        pipeline.cmd("ZADD").arg(&key);
        for (_, entry) in inbox.iter().filter(|(_, entry)| entry.seq.0 + KEPT_ENTRIES > newest) {
            let member = entries::encode(&key, entry, batch.scope.store_ms);
            bytes += member.len() + OVERHEAD_BYTES;
            pipeline.arg(entry.seq.0).arg(member);
        }
        pipeline.cmd("PEXPIRE").arg(&key).arg(self.cache.life_ms);
        if newest > KEPT_ENTRIES && (inbox.len() > 1 || newest.is_multiple_of(TRIM_EVERY)) {
            pipeline.cmd("ZREMRANGEBYSCORE").arg(&key).arg(0).arg(newest - KEPT_ENTRIES);
        }
        bytes
    }
}

impl From<RedisError> for Ended {
    fn from(error: RedisError) -> Self {
        Self::Failed(error)
    }
}
