//! The store clock and the retention in MySQL.
//!
//! Every commit leaves its time in its gateway's row of `im_committer`, and the highest of those is the time of the
//! store clock. Each gateway reads that once a second and never stays behind it, so a cluster has one clock.

use std::time::Duration;

use prost::Message as _;
use ringgate_core::clock;
use ringgate_core::ledger::{Horizon, Periods, Retention, first_store_ms};
use ringgate_store::{Error, RetentionStore};

use super::connection::{Cells, Purpose, Server, SqlConnection};
use super::schema::{self, StoreRow};
use super::sql::Value;
use super::{lease, migration};

/// A running gateway's next commit is dated no further back than this from the store clock. That covers a commit which
/// is slow, and a gateway that has yet to hear the others' time.
const LONGEST_LAG_MS: u64 = 60_000;

/// Gateways take up a change of the retention within this time.
const TAKEN_UP_AFTER: Duration = Duration::from_millis(1500);

/// A connection for changing the retention. Gateways may be running, and follow the change within a second.
pub struct MysqlRetention(SqlConnection);

/// Reads the recorded retention, and the time of the store clock.
pub fn read(connection: &mut SqlConnection) -> Result<(Option<Retention>, u64), Error> {
    let select = "SELECT retention, GREATEST(clock_floor, COALESCE((SELECT MAX(store_time) FROM im_committer), 0))
                  FROM im_store WHERE id = 1";
    let found = connection.one(select, |row| Ok((row.bytes().ok(), row.parse()?)))?;
    let (retention, store_ms) = found.ok_or_else(schema::no_store_row)?;
    Ok((retention.map(|bytes| Retention::decode(&bytes[..])).transpose()?, store_ms))
}

/// Like `read`, but starts the clock of a store that has none. The caller must have locked `im_store`.
pub fn read_started(connection: &mut SqlConnection, store: &StoreRow) -> Result<(Option<Retention>, u64), Error> {
    let (retention, mut store_ms) = read(connection)?;
    if store_ms == 0 {
        store_ms = first_store_ms(clock::unix_ms(), lease::id_ceiling_ms(connection, store)?);
        connection.execute(&format!("UPDATE im_store SET clock_floor = {store_ms} WHERE id = 1"))?;
    }
    Ok((retention, store_ms))
}

/// Checks a starting gateway's retention against the store's, and records it. The caller must have locked `im_store`.
pub fn settle(connection: &mut SqlConnection, store: &StoreRow, batches: u64, asked: Periods) -> Result<(), Error> {
    let (recorded, store_ms) = read_started(connection, store)?;
    if recorded.is_none() && batches > 0 {
        asked.check_as_first()?;
    }
    record(connection, Retention::settle(recorded, asked, store_ms)?)
}

pub fn as_value(retention: Option<Retention>) -> Value<'static> {
    retention.map_or(Value::Null, |retention| retention.encode_to_vec().into())
}

fn record(connection: &mut SqlConnection, retention: Retention) -> Result<(), Error> {
    connection.execute(&format!("UPDATE im_store SET retention = {} WHERE id = 1", as_value(Some(retention))))
}

impl MysqlRetention {
    /// Connects, and returns `None` unless the database has a store of this format.
    pub fn connect(server: &Server) -> Result<Option<Self>, Error> {
        let mut connection = server.connect(Purpose::Maintaining)?;
        Ok(migration::is_current(&mut connection)?.then_some(Self(connection)))
    }
}

impl RetentionStore for MysqlRetention {
    fn recorded(&mut self) -> Result<(Option<Retention>, u64), Error> {
        self.0.execute("START TRANSACTION")?;
        let store = StoreRow::read(&mut self.0, "FOR UPDATE")?;
        store.check_whole()?;
        let recorded = read_started(&mut self.0, &store)?;
        self.0.execute("COMMIT").map(|()| recorded)
    }

    fn earliest_next_ms(&mut self) -> Result<u64, Error> {
        let store_ms = read(&mut self.0)?.1;
        Ok(if lease::any_is_held(&mut self.0)? { store_ms.saturating_sub(LONGEST_LAG_MS) } else { store_ms + 1 })
    }

    fn first_dated_from(&mut self, unix_ms: u64) -> Result<Option<u64>, Error> {
        let select = format!("SELECT MIN(store_time) FROM im_message_send WHERE send_time >= {unix_ms}");
        Ok(self.0.one(&select, Cells::optional)?.flatten())
    }

    fn count_between(&mut self, from: Horizon, to: Horizon) -> Result<[u64; 2], Error> {
        let mut count = |table: &str, from_ms: u64, to_ms: u64| {
            self.0
                .number(&format!("SELECT COUNT(*) FROM {table} WHERE store_time >= {from_ms} AND store_time < {to_ms}"))
        };
        let messages = count("im_message_send", from.messages_ms, to.messages_ms)?;
        Ok([messages, count("im_message_receive", from.inbox_ms, to.inbox_ms)?])
    }

    fn record(&mut self, retention: Retention) -> Result<(), Error> {
        record(&mut self.0, retention)?;
        // The sweeper's passes then begin anew, so that what has expired goes at once.
        if lease::any_is_held(&mut self.0)? {
            std::thread::sleep(TAKEN_UP_AFTER);
        }
        self.0.execute("DELETE FROM im_sweep")
    }
}
