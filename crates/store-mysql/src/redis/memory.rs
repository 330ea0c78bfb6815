//! Keeps the cache from filling Redis.
//!
//! A full Redis refuses routes or evicts them, even under `volatile-ttl`, since it compares only a sample of five keys.
//! So the feed stops caching well before that, and deletes cached inboxes when the routes go on growing.

use std::time::{Duration, Instant};

use redis::RedisResult;

use super::connection::{Connection, unless_refused};
use super::entries;
use crate::generation::StoreGeneration;

/// The percentages of the server's memory below which entries are cached, and from which they are deleted.
const CACHE_BELOW: u64 = 70;
const DELETE_FROM: u64 = 80;
/// The feed checks the memory again after writing this percentage, so even a large cluster overshoots little.
const WRITTEN_PER_CHECK: u64 = 1;
const KEYS_PER_SCAN: usize = 1000;
/// Deleting is done in spells of this length, so that the feed notices when the gateway stops.
const DELETE_FOR: Duration = Duration::from_secs(1);
const LOG_INTERVAL: Duration = Duration::from_hours(1);

/// What the feed knows of the server's memory.
pub struct MemoryGuard {
    /// How many bytes may be cached before the next check.
    allowance: usize,
    /// Where the scan for cached inboxes goes on.
    cursor: u64,
    /// How often the scan must reach its end before all are gone: twice, since it may have passed the newest already.
    scans_left: u8,
    quiet_until: Instant,
}

impl MemoryGuard {
    pub fn new() -> Self {
        Self { allowance: 0, cursor: 0, scans_left: 1, quiet_until: Instant::now() }
    }

    /// How many bytes may be cached before the next `check`. It is 0 while the server is too full.
    pub fn allowance(&self) -> usize {
        self.allowance
    }

    pub fn spend(&mut self, bytes: usize) {
        self.allowance = self.allowance.saturating_sub(bytes);
        self.scans_left = 2;
    }

    /// Renews the allowance, and deletes inboxes of `generation` if the server is nearly full.
    pub fn check(&mut self, connection: &mut Connection, generation: Option<StoreGeneration>) -> RedisResult<()> {
        let until = Instant::now() + DELETE_FOR;
        loop {
            let Some((used, limit)) = measure(connection)? else {
                self.allowance = usize::MAX;
                return Ok(());
            };
            if used * 100 < limit * CACHE_BELOW {
                self.allowance = (limit * WRITTEN_PER_CHECK / 100) as usize;
                return Ok(());
            }
            self.allowance = 0;
            if Instant::now() >= self.quiet_until {
                self.quiet_until = Instant::now() + LOG_INTERVAL;
                tracing::info!(
                    "Redis uses {used} of its {limit} bytes. To leave room for routes, nothing is cached from \
                     {CACHE_BELOW}% on, and replays read MySQL; a larger maxmemory avoids that"
                );
            }
            let must_delete = used * 100 >= limit * DELETE_FROM && self.scans_left > 0 && Instant::now() < until;
            let Some(generation) = generation.filter(|_| must_delete) else {
                return Ok(());
            };
            self.cursor = delete_some(connection, generation, self.cursor)?.unwrap_or(0);
            self.scans_left -= u8::from(self.cursor == 0);
        }
    }
}

/// The bytes that the server uses and those that it can have, if it tells. Without `maxmemory`, it can have its host's.
fn measure(connection: &mut Connection) -> RedisResult<Option<(u64, u64)>> {
    let info = connection.info()?;
    let bytes = |name| info.as_ref()?.get::<u64>(name).filter(|&bytes| bytes > 0);
    Ok(bytes("used_memory").zip(bytes("maxmemory").or_else(|| bytes("total_system_memory"))))
}

/// Returns the cursor to go on from, which is 0 at the end of a scan. `None` if the user may not scan.
fn delete_some(connection: &mut Connection, generation: StoreGeneration, cursor: u64) -> RedisResult<Option<u64>> {
    let mut scan = redis::cmd("SCAN");
    scan.arg(cursor).arg("MATCH").arg(entries::pattern(generation)).arg("COUNT").arg(KEYS_PER_SCAN);
    let Some((next, keys)) = unless_refused(scan.query::<(u64, Vec<Vec<u8>>)>(connection))? else {
        return Ok(None);
    };
    if !keys.is_empty() {
        redis::cmd("DEL").arg(keys).exec(connection)?;
    }
    Ok(Some(next))
}
