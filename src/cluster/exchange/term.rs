//! A term, its names in Redis, and a thread's connection for as long as it lasts.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use redis::{Client, RedisResult};
use ringgate_protocol::Address;
use ringgate_store_mysql::StoreGeneration;
use ringgate_store_mysql::redis::{Connection, connect, unless_refused};

/// For each answer. Logins wait for a Redis that hangs this long, once.
pub const TIMEOUT: Duration = Duration::from_secs(2);
/// A server with a `timeout` closes a connection that lies idle, and that would end the term.
const PING_AFTER: Duration = Duration::from_millis(800);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IncarnationId(pub u64);

pub struct Incarnation {
    pub id: IncarnationId,
    pub history: StoreGeneration,
    pub server: Client,
    /// Set when the server has evicted keys, and cleared when the routes are written again.
    pub may_lack_routes: AtomicBool,
    prefix: String,
    /// Why it has ended.
    ending: OnceLock<String>,
}

/// The term that the keeper began last.
pub type Current = Arc<Mutex<Option<Arc<Incarnation>>>>;

/// One thread's way to Redis.
pub struct Line {
    current: Current,
    connection: Option<(IncarnationId, Connection)>,
    used_at: Instant,
}

impl Incarnation {
    pub fn new(history: StoreGeneration, server: Client) -> Self {
        let (id, prefix) = (IncarnationId(fastrand::u64(..)), format!("ringgate:{history}:fleet"));
        Self { id, history, server, may_lack_routes: AtomicBool::new(false), prefix, ending: OnceLock::new() }
    }

    /// A sorted set of terms, scored by the server's time at their last beat.
    pub fn roster(&self) -> String {
        format!("{}:roster", self.prefix)
    }

    /// A hash of routes.
    pub fn routes_to(&self, place: &Address) -> String {
        format!("{}:{place}", self.prefix)
    }

    /// A channel of pub/sub.
    pub fn mailbox_of(&self, id: IncarnationId) -> String {
        format!("{}:{id}", self.prefix)
    }

    pub fn end(&self, why: impl ToString) {
        _ = self.ending.set(why.to_string());
    }

    pub fn ending(&self) -> Option<&str> {
        self.ending.get().map(String::as_str)
    }
}

impl Line {
    pub fn new(current: Current) -> Self {
        Self { current, connection: None, used_at: Instant::now() }
    }

    pub fn term(&self) -> Option<Arc<Incarnation>> {
        self.current.lock().expect("no holder panics").clone().filter(|term| term.ending().is_none())
    }

    /// Any failure ends the term.
    pub fn talk<T>(&mut self, term: &Incarnation, work: impl FnOnce(&mut Connection) -> RedisResult<T>) -> Option<T> {
        let open = self.connection.take().filter(|(id, _)| *id == term.id).map(|(_, connection)| connection);
        let result = open.map_or_else(|| connect(&term.server, TIMEOUT), Ok).and_then(|mut connection| {
            let answer = work(&mut connection)?;
            self.connection = Some((term.id, connection));
            self.used_at = Instant::now();
            Ok(answer)
        });
        result.map_err(|error| term.end(error)).ok()
    }

    /// Pings the server if the connection has been idle. Its thread calls this several times a second.
    pub fn keep_alive(&mut self) {
        if self.connection.is_some()
            && self.used_at.elapsed() >= PING_AFTER
            && let Some(term) = self.term()
        {
            self.talk(&term, |connection| unless_refused(redis::cmd("PING").exec(connection)));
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
