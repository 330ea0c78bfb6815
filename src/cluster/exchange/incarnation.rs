//! An incarnation, the names of its keys in Redis, and each thread's connections for as long as it lasts.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use redis::RedisResult;
use ringgate_protocol::{Address, Id};
use ringgate_store_mysql::StoreGeneration;
use ringgate_store_mysql::redis::{Connection, HASH_WHOLE_KEY, Masters, Redis, unless_refused};

/// How long each answer may take. Logins wait this long, once, for a Redis that hangs.
pub const TIMEOUT: Duration = Duration::from_secs(2);
/// Connections are pinged this often. A server with a `timeout` would close an idle one, and so end the incarnation.
const PING_EVERY: Duration = Duration::from_millis(800);

/// How often an idle thread checks whether the incarnation has changed, or the gateway has stopped.
pub const IDLE_CHECK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IncarnationId(pub u64);

/// A span of time in which Redis has had every change of this gateway's routes.
pub struct Incarnation {
    pub id: IncarnationId,
    pub generation: StoreGeneration,
    pub redis: Redis,
    /// Set when the server has evicted keys, and cleared when the routes are written again.
    pub may_lack_routes: AtomicBool,
    prefix: String,
    /// Why the incarnation has ended, once it has.
    ending: OnceLock<String>,
}

/// The incarnation that the heartbeat began last.
pub type Current = Arc<Mutex<Option<Arc<Incarnation>>>>;

/// One thread's connections to Redis, which are made anew for each incarnation.
pub struct RedisSession {
    current: Current,
    masters: Option<(IncarnationId, Masters)>,
    pinged_at: Instant,
}

impl Incarnation {
    pub fn new(generation: StoreGeneration, redis: Redis) -> Self {
        let (id, prefix) = (IncarnationId(fastrand::u64(..)), format!("ringgate:{generation}:fleet"));
        Self { id, generation, redis, may_lack_routes: AtomicBool::new(false), prefix, ending: OnceLock::new() }
    }

    /// Returns the key of the roster: a sorted set of incarnations, scored by the server's time at their last beat.
    pub fn roster(&self) -> String {
        format!("{}:roster", self.prefix)
    }

    /// Returns the key of the hash with the routes to `address`.
    pub fn routes_to(&self, address: &Address) -> String {
        format!("{}:{HASH_WHOLE_KEY}:{address}", self.prefix)
    }

    /// Returns the key of the list with the user's last disconnects.
    pub fn disconnects_of(&self, user: &Id) -> String {
        format!("{}:{HASH_WHOLE_KEY}:disconnects:{user}", self.prefix)
    }

    /// Returns the pub/sub channel on which incarnation `id` receives envelopes.
    pub fn channel_of(&self, id: IncarnationId) -> String {
        format!("{}:{id}", self.prefix)
    }

    pub fn end(&self, why: impl ToString) {
        _ = self.ending.set(why.to_string());
    }

    pub fn ending(&self) -> Option<&str> {
        self.ending.get().map(String::as_str)
    }
}

impl RedisSession {
    pub fn new(current: Current) -> Self {
        Self { current, masters: None, pinged_at: Instant::now() }
    }

    pub fn incarnation(&self) -> Option<Arc<Incarnation>> {
        self.current.lock().expect("no holder panics").clone().filter(|incarnation| incarnation.ending().is_none())
    }

    /// Runs `work` on the connections. Any failure ends the incarnation, since Redis may have missed a change.
    pub fn run<T>(
        &mut self,
        incarnation: &Incarnation,
        work: impl FnOnce(&mut Masters) -> RedisResult<T>,
    ) -> Option<T> {
        let open = self.masters.take().filter(|(id, _)| *id == incarnation.id).map(|(_, masters)| masters);
        let mut masters = open.unwrap_or_else(|| Masters::new(incarnation.redis.clone(), TIMEOUT));
        let answer = work(&mut masters).map_err(|error| incarnation.end(error)).ok()?;
        self.masters = Some((incarnation.id, masters));
        Some(answer)
    }

    /// Pings the masters if that is due. Its thread calls this several times a second.
    pub fn keep_alive(&mut self) {
        if self.masters.is_some()
            && self.pinged_at.elapsed() >= PING_EVERY
            && let Some(incarnation) = self.incarnation()
        {
            let ping = |connection: &mut Connection| unless_refused(redis::cmd("PING").exec(connection));
            self.run(&incarnation, |masters| masters.on_open(ping));
            self.pinged_at = Instant::now();
        }
    }
}

impl IncarnationId {
    pub fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self)
    }
}

impl fmt::Display for IncarnationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
