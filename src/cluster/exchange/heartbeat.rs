//! Begins a term, beats for it every second, and hears what is sent to it. When one ends, it begins the next.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use prost::Message as _;
use redis::{Msg, RedisResult};
use ringgate_store_mysql::redis::{Connection, Finder, connect};
use ringgate_store_mysql::{Fence, StoreGeneration};

use super::envelope::Envelope;
use super::routes::{self, forgotten};
use super::server_state::ServerState;
use super::term::{Current, Incarnation, Line, TIMEOUT};
use crate::driver::ShardRouter;
use crate::metrics::Metrics;

const BEAT: Duration = Duration::from_secs(1);
/// Without a beat for this long, a term has ended: for the others, and for its own subscription, which hears each beat.
const SILENCE: Duration = Duration::from_secs(6);

pub struct Heartbeat {
    finder: Finder,
    fence: Arc<Fence>,
    router: ShardRouter,
    metrics: Arc<Metrics>,
    current: Current,
    held: Option<Held>,
    /// The one before. While it is in the roster, its routes count.
    last: Option<Arc<Incarnation>>,
    has_warned: bool,
}

struct Held {
    term: Arc<Incarnation>,
    connection: Connection,
    /// As of the last beat.
    state: ServerState,
    has_warned_of_evictions: bool,
}

impl Heartbeat {
    /// With a term, if Redis is there.
    pub fn start(finder: Finder, fence: Arc<Fence>, router: ShardRouter, metrics: Arc<Metrics>) -> Self {
        let (current, held, last, has_warned) = Default::default();
        let mut heartbeat = Self { finder, fence, router, metrics, current, held, last, has_warned };
        heartbeat.step();
        heartbeat
    }

    pub fn line(&self) -> Line {
        Line::new(self.current.clone())
    }

    /// Until `done` is disconnected.
    pub fn run(mut self, done: &Receiver<()>) {
        let mut due = Instant::now() + BEAT;
        while done.recv_deadline(due) == Err(RecvTimeoutError::Timeout) {
            due = Instant::now() + BEAT;
            self.step();
        }
        if let Some(Held { term, mut connection, .. }) = self.held.take() {
            // If this fails, the others give it up after the silence.
            _ = retire(&term, &mut connection);
        }
    }

    fn step(&mut self) {
        if let Some(mut held) = self.held.take() {
            let term = held.term.clone();
            if self.fence.history().is_some_and(|history| history != term.history) {
                term.end("the store has started a new epoch");
            }
            if term.ending().is_none() {
                self.beat(&mut held).unwrap_or_else(|error| term.end(error));
            }
            let Some(why) = term.ending() else {
                return self.held = Some(held);
            };
            self.note_failure(why);
            self.last = Some(term);
        }
        // Terms are named after the history, which is unknown while MySQL is away.
        let Some(history) = self.fence.history().or(self.last.as_ref().map(|term| term.history)) else {
            return;
        };
        match self.begin(history) {
            Ok(held) => {
                *self.current.lock().expect("no holder panics") = Some(held.term.clone());
                self.held = Some(held);
                self.metrics.routes_resets.inc();
                self.metrics.routes_up.set(1);
                if std::mem::take(&mut self.has_warned) {
                    tracing::info!("routes and notices go through {} again", self.finder.url);
                }
            }
            Err(error) => self.note_failure(&error.to_string()),
        }
    }

    fn begin(&self, history: StoreGeneration) -> RedisResult<Held> {
        let term = Arc::new(Incarnation::new(history, self.finder.find()?));
        let (mut connection, mut subscription) = (connect(&term.server, TIMEOUT)?, connect(&term.server, TIMEOUT)?);
        redis::cmd("SUBSCRIBE").arg(term.mailbox_of(term.id)).exec(&mut subscription)?;
        subscription.set_read_timeout(SILENCE)?;
        self.last.iter().try_for_each(|last| retire(last, &mut connection))?;
        let (state, now_ms) = (ServerState::read(&mut connection)?, time_ms(&mut connection)?);
        redis::cmd("ZADD").arg(term.roster()).arg(now_ms).arg(term.id.to_string()).exec(&mut connection)?;
        self.tidy_roster(&term, &mut connection, now_ms)?;

        let (heard, router, metrics) = (term.clone(), self.router.clone(), self.metrics.clone());
        std::thread::Builder::new().name("listener".into()).spawn(move || {
            listen(&heard, &mut subscription, &router, &metrics).unwrap_or_else(|error| heard.end(error));
        })?;
        Ok(Held { term, connection, state, has_warned_of_evictions: false })
    }

    fn beat(&self, Held { term, connection, state, has_warned_of_evictions }: &mut Held) -> RedisResult<()> {
        let before = std::mem::replace(state, ServerState::read(connection)?);
        // A master that is cut off from the sentinels goes on taking writes.
        if state.has_failed_over_since(&before) || self.finder.has_moved_from(&term.server) {
            term.end("it has failed over");
            return Ok(());
        }
        if state.has_evicted_since(&before) {
            term.may_lack_routes.store(true, SeqCst);
            if !std::mem::replace(has_warned_of_evictions, true) {
                let url = &self.finder.url;
                tracing::warn!("{url} is full and evicts keys, so routes are written again; raise its maxmemory");
            }
        }
        let now_ms = time_ms(connection)?;
        let (roster, id, mut renew) = (term.roster(), term.id.to_string(), redis::pipe());
        renew.cmd("ZADD").arg(&roster).arg("XX").arg(now_ms).arg(&id).ignore();
        let (score,): (Option<f64>,) = renew.cmd("ZSCORE").arg(roster).arg(id).query(connection)?;
        score.ok_or_else(forgotten)?;
        self.tidy_roster(term, connection, now_ms)
    }

    fn tidy_roster(&self, term: &Incarnation, connection: &mut Connection, now_ms: u64) -> RedisResult<()> {
        let (roster, mut pipeline) = (term.roster(), redis::pipe());
        pipeline.cmd("ZREMRANGEBYSCORE").arg(&roster).arg(0).arg(now_ms - SILENCE.as_millis() as u64).ignore();
        pipeline.cmd("EXPIRE").arg(&roster).arg(routes::LIFE.as_secs()).ignore();
        pipeline.cmd("PUBLISH").arg(term.mailbox_of(term.id)).arg("").ignore();
        let (terms,): (i64,) = pipeline.cmd("ZCARD").arg(&roster).query(connection)?;
        self.metrics.peers.in_redis.set((terms - 1).max(0));
        Ok(())
    }

    fn note_failure(&mut self, error: &str) {
        self.metrics.routes_up.set(0);
        self.metrics.peers.in_redis.set(0);
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                error,
                "{} does not hold this gateway's routes; meanwhile messages of other gateways come within a second, \
                 and their signals not at all",
                self.finder.url
            );
        }
    }
}

fn listen(
    term: &Incarnation,
    subscription: &mut Connection,
    router: &ShardRouter,
    metrics: &Metrics,
) -> RedisResult<()> {
    loop {
        let message = Msg::from_owned_value(subscription.receive()?);
        // The next term's recital settles who has a device, and a claim to this one could cross it.
        if term.ending().is_some() {
            return Ok(());
        }
        if let Some(Ok(envelope)) = message.map(|message| Envelope::decode(message.get_payload_bytes())) {
            metrics.signals_dropped.inc_by(envelope.deliver(term.history.epoch, router));
        }
    }
}

fn retire(term: &Incarnation, connection: &mut Connection) -> RedisResult<()> {
    redis::cmd("ZREM").arg(term.roster()).arg(term.id.to_string()).exec(connection)
}

/// By the server's clock, so that the gateways' clocks do not matter.
fn time_ms(connection: &mut Connection) -> RedisResult<u64> {
    redis::cmd("TIME").query(connection).map(|(seconds, micros): (u64, u64)| seconds * 1000 + micros / 1000)
}
