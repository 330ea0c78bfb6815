//! Answers the pages that Redis has, and hands all other reads to the store.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Client, RedisError, RedisResult};
use ringgate_core::ledger::{Entry, Outcome, Page, PageRange, Read};
use ringgate_store::{Error, Reader};

use super::cache::Cache;
use super::connection::{Connection, connect};
use super::entries;
use crate::durable::CacheScope;

/// A reader waits `TIMEOUT` for a slow Redis, and then does without it for `REST`.
const TIMEOUT: Duration = Duration::from_millis(250);
const REST: Duration = Duration::from_secs(2);
const ENTRIES_PER_PAGE: usize = 64;

pub struct CachedReader<R> {
    cache: Arc<Cache>,
    store: R,
    /// The open connection, and the server that it leads to.
    connection: Option<(Connection, Arc<Client>)>,
    rest_until: Instant,
}

impl<R> CachedReader<R> {
    pub(super) fn new(cache: Arc<Cache>, store: R) -> Self {
        Self { cache, store, connection: None, rest_until: Instant::now() }
    }

    /// Returns what Redis has of each range. The result is empty if Redis cannot be asked.
    fn look_up(&mut self, ranges: &[&PageRange]) -> Vec<Vec<Entry>> {
        let usable = !ranges.is_empty() && Instant::now() >= self.rest_until;
        let Some((server, scope)) = usable.then(|| self.cache.server().zip(self.cache.durable.cache_scope())).flatten()
        else {
            return Vec::new();
        };
        self.ask(server, &scope, ranges).unwrap_or_else(|error| {
            tracing::debug!(%error, "a read from Redis failed");
            self.rest_until = Instant::now() + REST;
            Vec::new()
        })
    }

    fn ask(&mut self, server: Arc<Client>, scope: &CacheScope, ranges: &[&PageRange]) -> RedisResult<Vec<Vec<Entry>>> {
        let (keys, mut pipeline): (Vec<_>, _) =
            (ranges.iter().map(|range| entries::key(scope, &range.user)).collect(), redis::pipe());
        for (key, range) in keys.iter().zip(ranges) {
            pipeline.cmd("ZRANGEBYSCORE").arg(key).arg(range.after.next().0).arg(range.through.0);
            pipeline.arg("LIMIT").arg(0).arg(range.max_entries.min(ENTRIES_PER_PAGE));
        }
        let ask = |mut connection| Ok((pipeline.query::<Vec<Vec<Vec<u8>>>>(&mut connection)?, connection));
        let open = self.connection.take().filter(|(_, to)| Arc::ptr_eq(to, &server));
        // A server with a `timeout` closes a connection that lies idle.
        let answer = open.map(|(connection, _)| ask(connection));
        let answer = answer.filter(|answer| !answer.as_ref().is_err_and(RedisError::is_connection_dropped));
        let (found, connection) = answer.unwrap_or_else(|| ask(connect(&server, TIMEOUT)?))?;
        self.connection = Some((connection, server));
        let oldest_ms = scope.horizon.inbox_ms;
        Ok(found
            .into_iter()
            .zip(keys)
            .zip(ranges)
            .map(|((members, key), range)| entries::run_of(&key, members, range, oldest_ms))
            .collect())
    }
}

impl<R: Reader> Reader for CachedReader<R> {
    fn read(&mut self, reads: &[Read]) -> Result<Vec<Outcome>, Error> {
        let ranges: Vec<_> = reads
            .iter()
            .filter_map(|read| if let Read::Page { range, .. } = read { Some(range) } else { None })
            .collect();
        let mut runs = self.look_up(&ranges).into_iter();
        let (mut outcomes, mut others) = (Vec::new(), Vec::new());
        for read in reads {
            if let Read::Page { ticket, range: PageRange { after, through, .. } } = *read
                && let Some(entries) = runs.next().filter(|entries| !entries.is_empty())
            {
                outcomes.push(Outcome::Page { ticket, page: Some(Page { after, through, entries }) });
            } else {
                others.push(read.clone());
            }
        }
        self.cache.metrics.hits.inc_by(outcomes.len() as u64);
        self.cache.metrics.misses.inc_by((ranges.len() - outcomes.len()) as u64);
        if !others.is_empty() {
            outcomes.extend(self.store.read(&others)?);
        }
        Ok(outcomes)
    }

    fn finish(&mut self) {
        self.store.finish();
    }
}
