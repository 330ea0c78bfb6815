//! Keeps this gateway's incarnation alive in Redis, and receives the envelopes that are sent to it. When an incarnation
//! ends, the heartbeat begins the next.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use redis::{Msg, RedisResult};
use ringgate_store_mysql::redis::{Connection, Finder, connect};
use ringgate_store_mysql::{DurableState, StoreGeneration};

use super::envelope::Envelope;
use super::incarnation::{Current, Incarnation, RedisSession, TIMEOUT};
use super::routes::{self, forgotten};
use super::server_state::ServerState;
use crate::driver::ShardRouter;
use crate::metrics::Metrics;

const BEAT: Duration = Duration::from_secs(1);
/// An incarnation ends after this long without a beat: for the other gateways, and for its own subscription, which
/// receives each beat.
const SILENCE: Duration = Duration::from_secs(6);

pub struct Heartbeat {
    finder: Finder,
    durable: Arc<DurableState>,
    router: ShardRouter,
    metrics: Arc<Metrics>,
    current: Current,
    active: Option<Active>,
    /// The previous incarnation. Its routes count while it is in the roster, so the next one removes it.
    last: Option<Arc<Incarnation>>,
    has_warned: bool,
}

/// The incarnation that is being kept alive.
struct Active {
    incarnation: Arc<Incarnation>,
    connection: Connection,
    /// What the server said of itself at the last beat.
    state: ServerState,
    has_warned_of_evictions: bool,
}

impl Heartbeat {
    /// Makes the first attempt to begin an incarnation, which succeeds if Redis is up.
    pub fn start(finder: Finder, durable: Arc<DurableState>, router: ShardRouter, metrics: Arc<Metrics>) -> Self {
        let mut heartbeat = Self {
            finder,
            durable,
            router,
            metrics,
            current: Current::default(),
            active: None,
            last: None,
            has_warned: false,
        };
        heartbeat.step();
        heartbeat
    }

    pub fn session(&self) -> RedisSession {
        RedisSession::new(self.current.clone())
    }

    /// Beats once a second until `done` is disconnected, and then leaves the roster.
    pub fn run(mut self, done: &Receiver<()>) {
        let mut due = Instant::now() + BEAT;
        while done.recv_deadline(due) == Err(RecvTimeoutError::Timeout) {
            due = Instant::now() + BEAT;
            self.step();
        }
        if let Some(Active { incarnation, mut connection, .. }) = self.active.take() {
            // If this fails, the other gateways drop the incarnation after `SILENCE`.
            _ = retire(&incarnation, &mut connection);
        }
    }

    fn step(&mut self) {
        if let Some(mut active) = self.active.take() {
            let incarnation = active.incarnation.clone();
            if self.durable.generation().is_some_and(|generation| generation != incarnation.generation) {
                incarnation.end("the store has started a new epoch");
            }
            if incarnation.ending().is_none() {
                self.beat(&mut active).unwrap_or_else(|error| incarnation.end(error));
            }
            let Some(why) = incarnation.ending() else {
                return self.active = Some(active);
            };
            self.note_failure(why);
            self.last = Some(incarnation);
        }
        // Keys in Redis include the store's generation. While MySQL is away, the last known one is used.
        let Some(generation) =
            self.durable.generation().or(self.last.as_ref().map(|incarnation| incarnation.generation))
        else {
            return;
        };
        match self.begin(generation) {
            Ok(active) => {
                *self.current.lock().expect("no holder panics") = Some(active.incarnation.clone());
                self.active = Some(active);
                self.metrics.routes_resets.inc();
                self.metrics.routes_up.set(1);
                if std::mem::take(&mut self.has_warned) {
                    tracing::info!("routes and notices go through {} again", self.finder.url);
                }
            }
            Err(error) => self.note_failure(&error.to_string()),
        }
    }

    fn begin(&self, generation: StoreGeneration) -> RedisResult<Active> {
        let incarnation = Arc::new(Incarnation::new(generation, self.finder.find()?));
        let (mut connection, mut subscription) =
            (connect(&incarnation.server, TIMEOUT)?, connect(&incarnation.server, TIMEOUT)?);
        redis::cmd("SUBSCRIBE").arg(incarnation.channel_of(incarnation.id)).exec(&mut subscription)?;
        subscription.set_read_timeout(SILENCE)?;
        self.last.iter().try_for_each(|last| retire(last, &mut connection))?;
        let (state, now_ms) = (ServerState::read(&mut connection)?, time_ms(&mut connection)?);
        redis::cmd("ZADD")
            .arg(incarnation.roster())
            .arg(now_ms)
            .arg(incarnation.id.to_string())
            .exec(&mut connection)?;
        self.tidy_roster(&incarnation, &mut connection, now_ms)?;

        let (heard, router, metrics) = (incarnation.clone(), self.router.clone(), self.metrics.clone());
        std::thread::Builder::new().name("listener".into()).spawn(move || {
            listen(&heard, &mut subscription, &router, &metrics).unwrap_or_else(|error| heard.end(error));
        })?;
        Ok(Active { incarnation, connection, state, has_warned_of_evictions: false })
    }

    fn beat(&self, Active { incarnation, connection, state, has_warned_of_evictions }: &mut Active) -> RedisResult<()> {
        let before = std::mem::replace(state, ServerState::read(connection)?);
        // A master that is cut off from the sentinels goes on taking writes.
        if state.has_failed_over_since(&before) || self.finder.has_moved_from(&incarnation.server) {
            incarnation.end("it has failed over");
            return Ok(());
        }
        if state.has_evicted_since(&before) {
            incarnation.may_lack_routes.store(true, SeqCst);
            if !std::mem::replace(has_warned_of_evictions, true) {
                let url = &self.finder.url;
                tracing::warn!("{url} is full and evicts keys, so routes are written again; raise its maxmemory");
            }
        }
        let now_ms = time_ms(connection)?;
        let (roster, id, mut renew) = (incarnation.roster(), incarnation.id.to_string(), redis::pipe());
        renew.cmd("ZADD").arg(&roster).arg("XX").arg(now_ms).arg(&id).ignore();
        let (score,): (Option<f64>,) = renew.cmd("ZSCORE").arg(roster).arg(id).query(connection)?;
        score.ok_or_else(forgotten)?;
        self.tidy_roster(incarnation, connection, now_ms)
    }

    fn tidy_roster(&self, incarnation: &Incarnation, connection: &mut Connection, now_ms: u64) -> RedisResult<()> {
        let (roster, mut pipeline) = (incarnation.roster(), redis::pipe());
        pipeline.cmd("ZREMRANGEBYSCORE").arg(&roster).arg(0).arg(now_ms - SILENCE.as_millis() as u64).ignore();
        pipeline.cmd("EXPIRE").arg(&roster).arg(routes::LIFE.as_secs()).ignore();
        pipeline.cmd("PUBLISH").arg(incarnation.channel_of(incarnation.id)).arg("").ignore();
        let (incarnations,): (i64,) = pipeline.cmd("ZCARD").arg(&roster).query(connection)?;
        self.metrics.peers.in_redis.set((incarnations - 1).max(0));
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
    incarnation: &Incarnation,
    subscription: &mut Connection,
    router: &ShardRouter,
    metrics: &Metrics,
) -> RedisResult<()> {
    loop {
        let message = Msg::from_owned_value(subscription.receive()?);
        // The next incarnation's resync settles who has a device, and a takeover that was sent to this one could cross
        // it.
        if incarnation.ending().is_some() {
            return Ok(());
        }
        if let Some(Ok(envelope)) = message.map(|message| Envelope::decode(message.get_payload_bytes())) {
            metrics.signals_dropped.inc_by(envelope.deliver(incarnation.generation.epoch, router));
        }
    }
}

fn retire(incarnation: &Incarnation, connection: &mut Connection) -> RedisResult<()> {
    redis::cmd("ZREM").arg(incarnation.roster()).arg(incarnation.id.to_string()).exec(connection)
}

/// Reads the Redis server's clock, which the roster uses so that the gateways' clocks do not matter.
fn time_ms(connection: &mut Connection) -> RedisResult<u64> {
    redis::cmd("TIME").query(connection).map(|(seconds, micros): (u64, u64)| seconds * 1000 + micros / 1000)
}
