//! Every deadline of a connection. It has one wheel entry, for the nearest.

use std::time::Duration;

use ringgate_auth as auth;
use ringgate_protocol::Now;
use ringgate_protocol::wire::{Code, Problem};

use super::connection::Connection;
use super::cursor::PageState;
use super::{Key, Phase, Shard, ShardConfig};
use crate::ledger;

/// A turn's time is read before its bytes, and a client counts from when it hears back. This keeps `IDLE` from ever
/// looking early to it.
const IDLE_SLACK_MS: u64 = 100;
/// How long a client has to read its goodbye and close.
const LINGER_MS: u64 = 2000;
const PAGE_RETRY_MS: u64 = 250;
/// Deadlines handled in one turn. The rest are next, so a crowd that times out together stalls nobody.
const DUE_PER_TURN: usize = 1024;

impl Connection {
    pub fn deadline_ms(&self, now: Now, config: &ShardConfig) -> Option<u64> {
        let phase_ms = self.phase_deadline_ms(config);
        let Some(session) = self.session() else {
            return phase_ms;
        };
        let resend_ms = session.cursor.stalled_since_ms().map(|since_ms| since_ms + config.resend_after_ms);
        let page_ms = [Some(session.cursor.page), session.listener.as_ref().map(|listener| listener.page)]
            .contains(&Some(PageState::Failed))
            .then_some(now.ms + PAGE_RETRY_MS);
        [
            phase_ms,
            Some(session.expires_ms),
            session.answers.deadline_ms(),
            session.requests.deadline_ms(),
            resend_ms,
            page_ms,
            self.ping_at_ms(config),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn ping_at_ms(&self, config: &ShardConfig) -> Option<u64> {
        let is_welcomed = self.session().is_some_and(|session| session.joining.is_none());
        (is_welcomed && self.wire.format().is_websocket() && self.pings < u16::MAX)
            .then(|| self.since_ms + (u64::from(self.pings) + 1) * config.websocket_ping_ms)
    }

    /// When it has been in its phase, or silent, for too long. Time that the gateway keeps it waiting does not count.
    fn phase_deadline_ms(&self, config: &ShardConfig) -> Option<u64> {
        let allowed_ms = match &self.phase {
            Phase::Greeting { queued: false } => config.hello_timeout_ms + IDLE_SLACK_MS,
            Phase::Session(session) if session.joining.is_some() => config.store_timeout_ms,
            Phase::Session(session) if session.paused.is_none() => {
                u64::from(config.heartbeat.timeout_ms) + IDLE_SLACK_MS
            }
            Phase::Closing => LINGER_MS,
            Phase::Moving(_) if !self.is_leaving() => LINGER_MS,
            _ => return None,
        };
        Some(self.since_ms + allowed_ms)
    }
}

impl Shard {
    pub(super) fn run_timers(&mut self) {
        for _ in 0..DUE_PER_TURN {
            let Some(key) = self.wheel.pop_due(self.now.ms) else {
                return;
            };
            self.touch(key).due_by_s = u32::MAX;
            self.handle_due(key);
        }
    }

    fn handle_due(&mut self, key: Key) {
        let (now, config) = (self.now, &self.config);
        let connection = &mut self.connections[key as usize];
        if connection.phase_deadline_ms(config).is_some_and(|deadline_ms| now.ms >= deadline_ms) {
            let problem = match &connection.phase {
                Phase::Greeting { .. } => idle("no Hello came", config.hello_timeout_ms),
                Phase::Session(session) if session.joining.is_some() => {
                    ledger::unavailable("the store did not answer in time")
                }
                Phase::Session(_) => idle("no frame came", config.heartbeat.timeout_ms.into()),
                _ => return self.set_phase(key, Phase::Closed),
            };
            return self.goodbye(key, problem);
        }
        if connection.ping_at_ms(config).is_some_and(|at_ms| now.ms >= at_ms) {
            connection.pings =
                ((now.ms - connection.since_ms) / config.websocket_ping_ms).try_into().unwrap_or(u16::MAX);
            connection.wire.write_websocket_ping();
        }
        let Some(session) = connection.session_mut() else {
            return;
        };
        if now.ms >= session.expires_ms {
            return self.goodbye(key, auth::expired());
        }
        let cursor = &mut session.cursor;
        if cursor.stalled_since_ms().is_some_and(|since_ms| now.ms >= since_ms + config.resend_after_ms)
            && !cursor.resend(now)
        {
            return self.goodbye(key, Problem::new(Code::SlowReader, "events were sent four times and not acked"));
        }
        if cursor.page == PageState::Failed {
            cursor.page = PageState::None;
        }
        if let Some(listener) = session.listener.as_mut().filter(|listener| listener.page == PageState::Failed) {
            listener.page = PageState::None;
            self.line_up_for_posts(key);
        }
        self.write_answers(key);
        if !self.session(key).requests.is_empty() {
            self.fail_requests(key, now.ms, &ledger::unavailable("the store did not answer in time"));
        }
    }
}

fn idle(what: &str, timeout_ms: u64) -> Problem {
    Problem::new(Code::Idle, format!("{what} within {}", humantime::format_duration(Duration::from_millis(timeout_ms))))
}
