//! Every deadline of a connection. A connection has one entry in the timing wheel, for the nearest of them.

use std::time::Duration;

use ringgate_auth as auth;
use ringgate_protocol::Now;
use ringgate_protocol::wire::{Code, Problem};

use super::Key;
use super::closing::Ending;
use super::config::ShardConfig;
use super::context::Context;
use super::state::{Connection, Connections, PageState, Phase};
use super::wheel::Wheel;
use crate::ledger;

/// A turn's time is read before its bytes, and a client counts from when it hears back. This slack keeps `IDLE` from
/// ever looking early to the client.
const IDLE_SLACK_MS: u64 = 100;
/// How long a client has to read its goodbye and close.
const LINGER_MS: u64 = 2000;
const PAGE_RETRY_MS: u64 = 250;

pub struct Timers {
    wheel: Wheel,
}

impl Timers {
    pub fn new(now: Now, capacity: usize) -> Self {
        Self { wheel: Wheel::new(now.ms, capacity) }
    }

    /// Makes the connection due by its nearest deadline.
    #[inline]
    pub fn schedule(&mut self, key: Key, connection: &mut Connection, cx: &Context) {
        let deadline_ms = nearest_deadline_ms(connection, cx.now, &cx.config);
        let due_by_s = &mut connection.info.due_by_s;
        match deadline_ms {
            Some(deadline_ms) if *due_by_s < u32::MAX && deadline_ms / 1000 >= u64::from(*due_by_s) => {}
            Some(deadline_ms) => {
                *due_by_s = deadline_ms.div_ceil(1000).try_into().unwrap_or(u32::MAX);
                self.wheel.due_by(key, deadline_ms);
            }
            None => {
                *due_by_s = u32::MAX;
                self.wheel.remove(key);
            }
        }
    }

    pub fn cancel(&mut self, key: Key) {
        self.wheel.remove(key);
    }

    pub fn next_due_ms(&self) -> u64 {
        self.wheel.next_due_ms()
    }

    /// Takes a connection that is due. It is touched, so that settling it schedules it again.
    pub fn pop_due(&mut self, connections: &mut Connections, now: Now) -> Option<Key> {
        let key = self.wheel.pop_due(now.ms)?;
        connections.touch(key).info.due_by_s = u32::MAX;
        Some(key)
    }
}

/// Pings or resends if that is due, and says how the connection ends if it has run out of time.
pub fn check_deadlines(connection: &mut Connection, cx: &Context) -> Option<Ending> {
    let (now, config) = (cx.now, &*cx.config);
    if phase_deadline_ms(connection, config).is_some_and(|deadline_ms| now.ms >= deadline_ms) {
        return Some(match &connection.phase {
            Phase::Greeting { .. } => Ending::Goodbye(idle("no Hello came", config.hello_timeout_ms)),
            Phase::Session(session) if !session.is_welcomed() => {
                Ending::Goodbye(ledger::unavailable("the store did not answer in time"))
            }
            Phase::Session(_) => Ending::Goodbye(idle("no frame came", config.heartbeat.timeout_ms.into())),
            _ => Ending::Close,
        });
    }
    if next_ping_ms(connection, config).is_some_and(|at_ms| now.ms >= at_ms) {
        let silent_ms = now.ms - connection.info.since_ms;
        connection.info.pings = (silent_ms / config.websocket_ping_ms).try_into().unwrap_or(u16::MAX);
        connection.wire.write_websocket_ping();
    }
    let session = connection.session_mut()?;
    if now.ms >= session.expires_ms {
        let has_key = config.tokens.has_key(session.token_key);
        return Some(Ending::Goodbye(if has_key { auth::expired() } else { auth::secret_dropped() }));
    }
    let cursor = &mut session.cursor;
    let is_stalled = cursor.stalled_since_ms().is_some_and(|since_ms| now.ms >= since_ms + config.resend_after_ms);
    if is_stalled && !cursor.resend(now) {
        return Some(Ending::Goodbye(Problem::new(Code::SlowReader, "events were sent four times and not acked")));
    }
    None
}

fn nearest_deadline_ms(connection: &Connection, now: Now, config: &ShardConfig) -> Option<u64> {
    let phase_ms = phase_deadline_ms(connection, config);
    let Some(session) = connection.session() else {
        return phase_ms;
    };
    let resend_ms = session.cursor.stalled_since_ms().map(|since_ms| since_ms + config.resend_after_ms);
    let page_ms = [Some(session.cursor.page), session.channels.as_ref().map(|channels| channels.page)]
        .contains(&Some(PageState::Postponed))
        .then_some(now.ms + PAGE_RETRY_MS);
    [
        phase_ms,
        Some(session.expires_ms),
        session.answers.deadline_ms(),
        session.requests.deadline_ms(),
        resend_ms,
        page_ms,
        next_ping_ms(connection, config),
    ]
    .into_iter()
    .flatten()
    .min()
}

fn next_ping_ms(connection: &Connection, config: &ShardConfig) -> Option<u64> {
    let info = &connection.info;
    (connection.is_welcomed() && connection.wire.format().is_websocket() && info.pings < u16::MAX)
        .then(|| info.since_ms + (u64::from(info.pings) + 1) * config.websocket_ping_ms)
}

/// When the connection will have been in its phase, or silent, for too long. Time for which the gateway keeps it
/// waiting does not count.
fn phase_deadline_ms(connection: &Connection, config: &ShardConfig) -> Option<u64> {
    let allowed_ms = match &connection.phase {
        Phase::Greeting { queued: false } => config.hello_timeout_ms + IDLE_SLACK_MS,
        Phase::Session(session) if !session.is_welcomed() => config.store_timeout_ms,
        Phase::Session(session) if session.paused.is_none() => u64::from(config.heartbeat.timeout_ms) + IDLE_SLACK_MS,
        Phase::Closing => LINGER_MS,
        Phase::Moving(_) if !connection.is_detaching() => LINGER_MS,
        _ => return None,
    };
    Some(connection.info.since_ms + allowed_ms)
}

fn idle(what: &str, timeout_ms: u64) -> Problem {
    Problem::new(Code::Idle, format!("{what} within {}", humantime::format_duration(Duration::from_millis(timeout_ms))))
}
