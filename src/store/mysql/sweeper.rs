//! Deletes what has expired, in transactions small enough to hold nobody up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus_client::metrics::gauge::Gauge;

use super::fence::Fence;
use super::link::{Link, Purpose, Server};
use crate::store::{Error, Retention, Sweeper};

/// Each with its column of times. Entries go before the messages that they point at.
const TABLES: [(&str, &str); 4] = [
    ("im_message_receive", "send_time"),
    ("im_message_send", "send_time"),
    ("im_idempotency", "send_time"),
    ("im_job", "finish_time"),
];
const ROWS_PER_STEP: u64 = 1000;
/// A round that has taken this long no longer rests between its steps: deleting costs about what inserting did.
const HURRY_AFTER: Duration = Duration::from_secs(5);
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(60);

pub struct MysqlSweeper {
    server: Server,
    fence: Arc<Fence>,
    retention: Retention,
    round: Option<Round>,
    lag_seconds: Gauge,
}

/// One pass over the tables.
struct Round {
    link: Link,
    cutoff_ms: u64,
    table: usize,
}

impl MysqlSweeper {
    pub(super) fn new(server: Server, fence: Arc<Fence>, retention: Retention, lag_seconds: Gauge) -> Self {
        Self { server, fence, retention, round: None, lag_seconds }
    }
}

impl Sweeper for MysqlSweeper {
    fn step(&mut self) -> Result<Duration, Error> {
        let (round, started) = (self.round.take(), Instant::now());
        // A store that is being restored is left alone.
        if self.fence.get().is_err() {
            return Ok(SHORTEST_REST);
        }
        let mut round = match round {
            Some(round) => round,
            None => {
                Round { link: self.server.connect(Purpose::Sweeping)?, cutoff_ms: self.retention.cutoff_ms(), table: 0 }
            }
        };
        let ((table, time), cutoff_ms) = (TABLES[round.table], round.cutoff_ms);
        round.link.execute(&format!(
            "DELETE FROM {table} WHERE {time} < {cutoff_ms} ORDER BY {time} LIMIT {ROWS_PER_STEP}"
        ))?;
        round.table += usize::from(round.link.affected_rows() < ROWS_PER_STEP);
        let lag = Duration::from_millis(self.retention.cutoff_ms().saturating_sub(cutoff_ms));
        self.lag_seconds.set(lag.as_secs() as i64);
        if round.table == TABLES.len() && lag < HURRY_AFTER {
            return Ok((self.retention.0 / 8).clamp(SHORTEST_REST, LONGEST_REST));
        }
        self.round = Some(round).filter(|round| round.table < TABLES.len());
        // The busier the server, the longer the rest.
        Ok(if lag < HURRY_AFTER { started.elapsed() / 2 } else { Duration::ZERO })
    }
}
