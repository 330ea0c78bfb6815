//! Keeps the cache from filling Redis.
//!
//! A full Redis refuses routes or evicts them, even under `volatile-ttl`, since it compares only a sample of five keys.
//! So the feed stops caching well before that, and deletes cached inboxes when the routes go on growing.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use redis::RedisResult;
use ringgate_config::urls::Host;

use super::connection::{Connection, unless_refused};
use super::entries;
use super::masters::{Batch, Masters};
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

/// What the feed knows of the masters' memory. Keys are spread evenly, so the fullest master decides for all.
pub struct MemoryGuard {
    /// How many bytes may be cached before the next check.
    allowance: usize,
    scans: HashMap<Host, Scan>,
    quiet_until: Instant,
}

/// The search for cached inboxes on one master.
struct Scan {
    cursor: u64,
    /// How often it must reach its end before all are gone: twice, since it may have passed the newest already.
    rounds_left: u8,
}

impl MemoryGuard {
    pub fn new() -> Self {
        Self { allowance: 0, scans: HashMap::default(), quiet_until: Instant::now() }
    }

    /// How many bytes may be cached before the next `check`. It is 0 while a master is too full.
    pub fn allowance(&self) -> usize {
        self.allowance
    }

    pub fn spend(&mut self, bytes: usize) {
        self.allowance = self.allowance.saturating_sub(bytes);
        self.scans.values_mut().for_each(|scan| scan.rounds_left = 2);
    }

    /// Renews the allowance, and deletes inboxes of `generation` from the masters that are nearly full.
    pub fn check(&mut self, masters: &mut Masters, generation: Option<StoreGeneration>) -> RedisResult<()> {
        let (until, mut allowance) = (Instant::now() + DELETE_FOR, usize::MAX);
        for host in masters.slots().hosts().to_vec() {
            allowance = allowance.min(self.check_master(masters, &host, generation, until)?);
        }
        self.allowance = allowance;
        Ok(())
    }

    /// Returns the allowance that this master gives.
    fn check_master(
        &mut self,
        masters: &mut Masters,
        host: &Host,
        generation: Option<StoreGeneration>,
        until: Instant,
    ) -> RedisResult<usize> {
        let scan = self.scans.entry(host.clone()).or_insert(Scan { cursor: 0, rounds_left: 1 });
        loop {
            let Some((used, limit)) = measure(masters.connection(host)?)? else {
                return Ok(usize::MAX);
            };
            if used * 100 < limit * CACHE_BELOW {
                return Ok((limit * WRITTEN_PER_CHECK / 100) as usize);
            }
            if Instant::now() >= self.quiet_until {
                self.quiet_until = Instant::now() + LOG_INTERVAL;
                tracing::info!(
                    "Redis at {host} uses {used} of its {limit} bytes. To leave room for routes, nothing is cached from \
                     {CACHE_BELOW}% on, and replays read MySQL; a larger maxmemory avoids that"
                );
            }
            let must_delete = used * 100 >= limit * DELETE_FROM && scan.rounds_left > 0 && Instant::now() < until;
            let Some(generation) = generation.filter(|_| must_delete) else {
                return Ok(0);
            };
            scan.cursor = delete_some(masters, host, generation, scan.cursor)?.unwrap_or(0);
            scan.rounds_left -= u8::from(scan.cursor == 0);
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
fn delete_some(
    masters: &mut Masters,
    host: &Host,
    generation: StoreGeneration,
    cursor: u64,
) -> RedisResult<Option<u64>> {
    let mut scan = redis::cmd("SCAN");
    scan.arg(cursor).arg("MATCH").arg(entries::pattern(generation)).arg("COUNT").arg(KEYS_PER_SCAN);
    let Some((next, keys)) = unless_refused(scan.query::<(u64, Vec<String>)>(masters.connection(host)?))? else {
        return Ok(None);
    };
    let mut batch = Batch::default();
    keys.iter().for_each(|key| batch.add(key, [&*redis::cmd("DEL").arg(key)]));
    masters.run(&batch)?;
    Ok(Some(next))
}
