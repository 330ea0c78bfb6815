//! Each user's recent inbox in Redis, so that a crowd that reconnects reads little from MySQL.
//!
//! Invariants:
//! - An entry is cached only after its commit, under a key that names its history, and never changes. So whatever
//!   Redis holds is true, also on a replica that is behind.
//! - Heads and cursors never come from Redis, and a page from it has no hole. So whatever it lacks is read from MySQL.
//! - The committer never waits for it.
//! - The cache leaves room for the routes, which lie in the same Redis and have no other copy.

mod connection;
mod entries;
mod feed;
mod finder;
mod memory;
mod reader;

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use redis::Client;
use ringgate_store::{Error, OutcomeSink, Parts};

use crate::Fence;
pub use connection::{Connection, connect, unless_refused};
use feed::{Feed, Feeding};
pub use finder::Finder;
use reader::CachedReader;

const LONGEST_LIFE: Duration = Duration::from_hours(1);

/// The series that the cache keeps up to date.
pub struct CacheMetrics {
    pub hits: Counter,
    pub misses: Counter,
    pub up: Gauge,
}

/// What the feed and the readers share.
struct Cache {
    fence: Arc<Fence>,
    /// How long an inbox stays after its last entry.
    life_ms: u64,
    /// The server that is taking entries, if one is. Readers try no other.
    server: Mutex<Option<Arc<Client>>>,
    metrics: CacheMetrics,
}

/// A store and its post, with the cache between them and the shards.
pub struct Cached<W, R, S, P> {
    pub parts: Parts<W, CachedReader<R>, S>,
    pub post: Feeding<P>,
    pub thread: JoinHandle<()>,
}

/// Redis need not be there yet.
pub fn attach<W, R, S, P: OutcomeSink>(
    finder: Finder,
    Parts { writer, readers, sweeper }: Parts<W, R, S>,
    post: P,
    fence: Arc<Fence>,
    inbox_retention: Duration,
    metrics: CacheMetrics,
) -> Result<Cached<W, R, S, P>, Error> {
    let life_ms = LONGEST_LIFE.min(inbox_retention / 2).as_millis() as u64;
    let cache = Arc::new(Cache { fence, life_ms, server: Mutex::default(), metrics });
    let (feed, post) = Feed::new(cache.clone(), finder, post);
    let thread = thread::Builder::new().name("cache-feed".into()).spawn(|| feed.run())?;
    let readers =
        readers.map(|readers| readers.into_iter().map(|store| CachedReader::new(cache.clone(), store)).collect());
    Ok(Cached { parts: Parts { writer, readers, sweeper }, post, thread })
}

impl Cache {
    fn server(&self) -> Option<Arc<Client>> {
        self.server.lock().expect("no holder panics").clone()
    }

    fn set_server(&self, server: Option<Arc<Client>>) {
        self.metrics.up.set(server.is_some().into());
        *self.server.lock().expect("no holder panics") = server;
    }
}
