//! Deletes what has expired, in transactions small enough to hold nobody up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus_client::metrics::gauge::Gauge;
use ringgate_core::ledger::Horizon;
use ringgate_store::{Error, Sweeper};

use super::connection::{Purpose, Server, SqlConnection};
use super::durable::DurableState;
use super::sql::{Script, Value, row};

/// A table, its column of times, and the time before which its rows have expired.
type Table = (&'static str, &'static str, fn(Horizon) -> u64);

/// Entries go before the messages that they point at.
const TABLES: [Table; 5] = [
    ("im_message_receive", "store_time", |horizon| horizon.inbox_ms),
    ("im_message_send", "store_time", |horizon| horizon.messages_ms),
    ("im_own", "store_time", |horizon| horizon.messages_ms),
    ("im_idempotency", "store_time", |horizon| horizon.inbox_ms),
    ("im_job", "finish_time", |horizon| horizon.inbox_ms),
];
const ROWS_PER_STEP: u64 = 1000;
/// How many cursors a round looks at. They have no index by time, which every ack would have to keep up.
const CURSORS_PER_ROUND: usize = 10_000;
/// A round that has taken this long no longer rests between its steps: deleting costs about what inserting did.
const HURRY_AFTER: Duration = Duration::from_secs(5);
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(60);

pub struct MysqlSweeper {
    server: Server,
    durable: Arc<DurableState>,
    /// The pause between two rounds.
    rest: Duration,
    round: Option<Round>,
    /// The user and device of the last cursor that was looked at.
    last_cursor: [Vec<u8>; 2],
    lag_seconds: Gauge,
}

/// One pass over the tables.
struct Round {
    connection: SqlConnection,
    horizon: Horizon,
    began: Instant,
    table: usize,
}

impl MysqlSweeper {
    pub(super) fn new(
        server: Server,
        durable: Arc<DurableState>,
        inbox_retention: Duration,
        lag_seconds: Gauge,
    ) -> Self {
        let rest = (inbox_retention / 8).clamp(SHORTEST_REST, LONGEST_REST);
        Self { server, durable, rest, round: None, last_cursor: Default::default(), lag_seconds }
    }

    /// Deletes the expired ones among the next cursors, and begins again after the last.
    fn forget_cursors(&mut self, round: &mut Round) -> Result<(), Error> {
        let ([user, device], cutoff_ms) = (self.last_cursor.clone().map(Value::from), round.horizon.cursors_ms);
        let select = format!(
            "SELECT user_id, device, seen_time FROM im_cursor FORCE INDEX (PRIMARY)
             WHERE user_id > {user} OR user_id = {user} AND device > {device}
             ORDER BY user_id, device LIMIT {CURSORS_PER_ROUND}"
        );
        let cursors = round.connection.all(&select, |row| Ok(([row.bytes()?, row.bytes()?], row.parse::<u64>()?)))?;
        let expired = cursors.iter().filter(|(_, seen_ms)| *seen_ms < cutoff_ms);
        let mut script = Script::default();
        script.add_keys(
            "DELETE c FROM im_cursor c FORCE INDEX (PRIMARY) WHERE (user_id, device) IN",
            expired.map(|([user, device], _)| row![&user[..], &device[..]]),
            // The device may have come back since it was read.
            &format!("AND seen_time < {cutoff_ms}"),
        );
        round.connection.run(&script)?;
        self.last_cursor = cursors.get(CURSORS_PER_ROUND - 1).map(|(key, _)| key.clone()).unwrap_or_default();
        Ok(())
    }
}

impl Sweeper for MysqlSweeper {
    fn step(&mut self) -> Result<Duration, Error> {
        let (round, started) = (self.round.take(), Instant::now());
        // A store that is being restored is left alone.
        if self.durable.lease().is_err() {
            return Ok(SHORTEST_REST);
        }
        let mut round = match round {
            Some(round) => round,
            None => Round {
                connection: self.server.connect(Purpose::Sweeping)?,
                horizon: self.durable.horizon(),
                began: started,
                table: 0,
            },
        };
        let (table, time, cutoff_of) = TABLES[round.table];
        let cutoff_ms = cutoff_of(round.horizon);
        round.connection.execute(&format!(
            "DELETE FROM {table} WHERE {time} < {cutoff_ms} ORDER BY {time} LIMIT {ROWS_PER_STEP}"
        ))?;
        round.table += usize::from(round.connection.affected_rows() < ROWS_PER_STEP);
        if round.table == TABLES.len() && round.horizon.cursors_ms > 0 {
            self.forget_cursors(&mut round)?;
        }
        let lag = round.began.elapsed();
        self.lag_seconds.set(lag.as_secs() as i64);
        if round.table == TABLES.len() && lag < HURRY_AFTER {
            return Ok(self.rest);
        }
        self.round = Some(round).filter(|round| round.table < TABLES.len());
        // The busier the server, the longer the rest.
        Ok(if lag < HURRY_AFTER { started.elapsed() / 2 } else { Duration::ZERO })
    }
}
