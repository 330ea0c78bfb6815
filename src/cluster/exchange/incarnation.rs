//! An incarnation, the names of its keys in Redis, and each thread's connection for as long as it lasts.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use redis::{Client, RedisResult};
use ringgate_protocol::Address;
use ringgate_store_mysql::StoreGeneration;
use ringgate_store_mysql::redis::{Connection, connect, unless_refused};

/// How long each answer may take. Logins wait this long, once, for a Redis that hangs.
pub const TIMEOUT: Duration = Duration::from_secs(2);
/// An idle connection is pinged after this time. A server with a `timeout` would close it, and so end the incarnation.
const PING_AFTER: Duration = Duration::from_millis(800);

/// How often an idle thread checks whether the incarnation has changed, or the gateway has stopped.
pub const IDLE_CHECK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IncarnationId(pub u64);

/// A span of time in which Redis has had every change of this gateway's routes.
pub struct Incarnation {
    pub id: IncarnationId,
    pub generation: StoreGeneration,
    pub server: Client,
    /// Set when the server has evicted keys, and cleared when the routes are written again.
    pub may_lack_routes: AtomicBool,
    prefix: String,
    /// Why the incarnation has ended, once it has.
    ending: OnceLock<String>,
}

/// The incarnation that the heartbeat began last.
pub type Current = Arc<Mutex<Option<Arc<Incarnation>>>>;

/// One thread's connection to Redis, which is made anew for each incarnation.
pub struct RedisSession {
    current: Current,
    connection: Option<(IncarnationId, Connection)>,
    used_at: Instant,
}

impl Incarnation {
    pub fn new(generation: StoreGeneration, server: Client) -> Self {
        let (id, prefix) = (IncarnationId(fastrand::u64(..)), format!("ringgate:{generation}:fleet"));
        Self { id, generation, server, may_lack_routes: AtomicBool::new(false), prefix, ending: OnceLock::new() }
    }

    /// Returns the key of the roster: a sorted set of incarnations, scored by the server's time at their last beat.
    pub fn roster(&self) -> String {
        format!("{}:roster", self.prefix)
    }

    /// Returns the key of the hash with the routes to `address`.
    pub fn routes_to(&self, address: &Address) -> String {
        format!("{}:{address}", self.prefix)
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
        Self { current, connection: None, used_at: Instant::now() }
    }

    pub fn incarnation(&self) -> Option<Arc<Incarnation>> {
        self.current.lock().expect("no holder panics").clone().filter(|incarnation| incarnation.ending().is_none())
    }

    /// Runs `work` on the connection. Any failure ends the incarnation, since Redis may have missed a change.
    pub fn run<T>(
        &mut self,
        incarnation: &Incarnation,
        work: impl FnOnce(&mut Connection) -> RedisResult<T>,
    ) -> Option<T> {
        let open = self.connection.take().filter(|(id, _)| *id == incarnation.id).map(|(_, connection)| connection);
        let result = open.map_or_else(|| connect(&incarnation.server, TIMEOUT), Ok).and_then(|mut connection| {
            let answer = work(&mut connection)?;
            self.connection = Some((incarnation.id, connection));
            self.used_at = Instant::now();
            Ok(answer)
        });
        result.map_err(|error| incarnation.end(error)).ok()
    }

    /// Pings the server if the connection has been idle. Its thread calls this several times a second.
    pub fn keep_alive(&mut self) {
        if self.connection.is_some()
            && self.used_at.elapsed() >= PING_AFTER
            && let Some(incarnation) = self.incarnation()
        {
            self.run(&incarnation, |connection| unless_refused(redis::cmd("PING").exec(connection)));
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
