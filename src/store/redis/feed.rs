//! Copies committed entries to Redis, on a thread of its own. What it has no room or no server for is not cached.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use redis::{RedisError, RedisResult};
use ringgate_protocol::Id;

use super::connection::{Connection, connect};
use super::finder::Finder;
use super::{Cache, entries};
use crate::ledger::{Entry, Outcome};
use crate::store::Post;
use crate::store::mysql::History;
use crate::{clock, queue};

const QUEUE_BATCHES: usize = 1024;
const QUEUE_BYTES: usize = 32 << 20;
/// Of each inbox at least this many are kept. It is cut back at least every so many seqs.
const KEPT_ENTRIES: u64 = 128;
const TRIM_EVERY: u64 = 32;
const INBOXES_PER_ROUND_TRIP: usize = 500;
const TIMEOUT: Duration = Duration::from_secs(2);
/// Between tries to connect, and between checks of an idle connection.
const PAUSE: Duration = Duration::from_secs(1);

/// Hands outcomes on, and then their new entries to the feed.
#[derive(Clone)]
pub struct Feeding<P> {
    post: P,
    cache: Arc<Cache>,
    queue: queue::Sender<Batch>,
}

pub struct Feed {
    cache: Arc<Cache>,
    finder: Finder,
    queue: queue::Receiver<Batch>,
}

struct Batch {
    history: History,
    time_ms: u64,
    entries: Vec<(Id, Entry)>,
}

/// Why the feed has left a server.
enum Ended {
    Failed(RedisError),
    Stopped,
}

impl<P: Post> Post for Feeding<P> {
    fn deliver(&self, outcomes: Vec<Outcome>) {
        let small = outcomes.iter().filter_map(|outcome| match outcome {
            Outcome::Appended { user, entry } if entry.content.bytes().len() <= entries::MAX_ENTRY_BYTES => {
                Some((user.clone(), entry.clone()))
            }
            _ => None,
        });
        let entries: Vec<_> = small.collect();
        self.post.deliver(outcomes);
        // Only the committer appends, and only it changes the history. So this is the one that the entries are in.
        if !entries.is_empty()
            && let Some(history) = self.cache.fence.history()
        {
            let bytes = entries.iter().map(|one| size_of_val(one) + one.1.content.bytes().len()).sum();
            _ = self.queue.try_send(Batch { history, time_ms: clock::unix_ms(), entries }, bytes);
        }
    }
}

impl Feed {
    pub(super) fn new<P>(cache: Arc<Cache>, finder: Finder, post: P) -> (Self, Feeding<P>) {
        let (sender, queue) = queue::weighed(QUEUE_BATCHES, QUEUE_BYTES);
        (Self { cache: cache.clone(), finder, queue }, Feeding { post, cache, queue: sender })
    }

    pub fn run(self) {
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

    fn serve(&self) -> Result<Infallible, Ended> {
        let server = self.finder.find()?;
        let mut connection = connect(&server, TIMEOUT)?;
        probe(&mut connection)?;
        tracing::info!("caching inboxes in {}", self.finder.url);
        self.cache.set_server(Some(Arc::new(server)));
        loop {
            match self.next(Instant::now() + PAUSE)? {
                Some(batch) => self.write(batch, &mut connection)?,
                None => probe(&mut connection)?,
            }
        }
    }

    fn next(&self, until: Instant) -> Result<Option<Batch>, Ended> {
        match self.queue.gather(until, 0) {
            Ok(mut batches) => Ok(batches.pop()),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(Ended::Stopped),
        }
    }

    fn write(&self, mut batch: Batch, connection: &mut Connection) -> RedisResult<()> {
        batch.entries.sort_by(|(one, _), (other, _)| one.cmp(other));
        let inboxes: Vec<_> = batch.entries.chunk_by(|(one, _), (other, _)| one == other).collect();
        for inboxes in inboxes.chunks(INBOXES_PER_ROUND_TRIP) {
            // As a transaction, so that no key is left without its time to live.
            let mut pipeline = redis::pipe();
            pipeline.atomic();
            for inbox in inboxes {
                let (key, newest) = (entries::key(batch.history, &inbox[0].0), inbox[inbox.len() - 1].1.seq.0);
                pipeline.cmd("ZADD").arg(&key);
                for (_, entry) in inbox.iter().filter(|(_, entry)| entry.seq.0 + KEPT_ENTRIES > newest) {
                    pipeline.arg(entry.seq.0).arg(entries::encode(&key, entry, batch.time_ms));
                }
                pipeline.cmd("PEXPIRE").arg(&key).arg(self.cache.life_ms);
                if newest > KEPT_ENTRIES && (inbox.len() > 1 || newest.is_multiple_of(TRIM_EVERY)) {
                    pipeline.cmd("ZREMRANGEBYSCORE").arg(&key).arg(0).arg(newest - KEPT_ENTRIES);
                }
            }
            pipeline.exec(connection)?;
        }
        Ok(())
    }
}

/// A write, because a replica and a full server answer a ping.
fn probe(connection: &mut Connection) -> RedisResult<()> {
    redis::cmd("SET").arg("ringgate:probe").arg(1).arg("PX").arg(1000).exec(connection)
}

impl From<RedisError> for Ended {
    fn from(error: RedisError) -> Self {
        Self::Failed(error)
    }
}
