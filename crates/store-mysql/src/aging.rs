//! The store clock and the retention in MySQL.
//!
//! Every commit leaves its time in its gateway's row of `im_committer`, and the highest of those is the time of the store
//! clock. Each gateway reads that once a second and never stays behind it, so a fleet has one clock.

use prost::Message as _;
use ringgate_core::clock;
use ringgate_core::ledger::{Horizon, Periods, Retention, first_store_ms};
use ringgate_store::{Aging, Error};

use super::link::{Cells, Link, Purpose, Server};
use super::schema::{self, Identity};
use super::sql::Value;
use super::{lease, migration};

/// A running gateway's next commit is dated no further back than this from the store clock. That covers a commit which is
/// slow, and a gateway that has yet to hear the others' time.
const LONGEST_LAG_MS: u64 = 60_000;

/// A connection for changing the retention. Gateways may be running, and follow the change within a second.
pub struct MysqlAging(Link);

/// The recorded retention, and the time of the store clock.
pub fn read(link: &mut Link) -> Result<(Option<Retention>, u64), Error> {
    let select = "SELECT retention, GREATEST(clock_floor, COALESCE((SELECT MAX(store_time) FROM im_committer), 0))
                  FROM im_store WHERE id = 1";
    let found = link.one(select, |row| Ok((row.bytes().ok(), row.parse()?)))?;
    let (retention, store_ms) = found.ok_or_else(schema::no_identity)?;
    Ok((retention.map(|bytes| Retention::decode(&bytes[..])).transpose()?, store_ms))
}

/// As `read`, for a caller that has locked `im_store`. It starts the clock of a store that has none.
pub fn read_started(link: &mut Link, store: &Identity) -> Result<(Option<Retention>, u64), Error> {
    let (retention, mut store_ms) = read(link)?;
    if store_ms == 0 {
        store_ms = first_store_ms(clock::unix_ms(), lease::id_ceiling_ms(link, store)?);
        link.execute(&format!("UPDATE im_store SET clock_floor = {store_ms} WHERE id = 1"))?;
    }
    Ok((retention, store_ms))
}

/// Holds a starting gateway's settings against the store's. The caller has locked `im_store`.
pub fn settle(link: &mut Link, store: &Identity, batches: u64, asked: Periods) -> Result<(), Error> {
    let (recorded, store_ms) = read_started(link, store)?;
    if recorded.is_none() && batches > 0 {
        asked.check_as_first()?;
    }
    record(link, Retention::settle(recorded, asked, store_ms)?)
}

pub fn as_value(retention: Option<Retention>) -> Value<'static> {
    retention.map_or(Value::Null, |retention| retention.encode_to_vec().into())
}

fn record(link: &mut Link, retention: Retention) -> Result<(), Error> {
    link.execute(&format!("UPDATE im_store SET retention = {} WHERE id = 1", as_value(Some(retention))))
}

impl MysqlAging {
    /// `None` unless the database holds a store of this format.
    pub fn connect(server: &Server) -> Result<Option<Self>, Error> {
        let mut link = server.connect(Purpose::Maintaining)?;
        Ok(migration::is_current(&mut link)?.then_some(Self(link)))
    }
}

impl Aging for MysqlAging {
    fn recorded(&mut self) -> Result<(Option<Retention>, u64), Error> {
        self.0.execute("START TRANSACTION")?;
        let store = Identity::read(&mut self.0, "FOR UPDATE")?;
        store.check_whole()?;
        let recorded = read_started(&mut self.0, &store)?;
        self.0.execute("COMMIT").map(|()| recorded)
    }

    fn earliest_next_ms(&mut self) -> Result<u64, Error> {
        let store_ms = read(&mut self.0)?.1;
        Ok(if lease::any_is_held(&mut self.0)? { store_ms.saturating_sub(LONGEST_LAG_MS) } else { store_ms + 1 })
    }

    fn first_dated_from(&mut self, unix_ms: u64) -> Result<Option<u64>, Error> {
        let select = format!(
            "SELECT store_time FROM im_message_send FORCE INDEX (by_time) WHERE send_time >= {unix_ms}
             ORDER BY store_time LIMIT 1"
        );
        self.0.one(&select, Cells::parse)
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
        record(&mut self.0, retention)
    }
}
