//! One connection to the server, and the rows that come back on it.

use std::io;
use std::str::FromStr;
use std::time::Duration;

use mysql::Conn;
use mysql::prelude::Queryable;
use ringgate_config::urls::MysqlUrl;
use ringgate_core::ledger::Conversation;
use ringgate_store::Error;

use super::connector::Connector;
use super::errors::store_error;
use super::lock_waits::{LOCK_ERRORS, LockWaits};
use super::sql::Script;

const LEAST_IO_TIMEOUT: Duration = Duration::from_secs(2);

/// How to reach the server.
#[derive(Clone)]
pub struct Server {
    connector: Connector,
    timeout: Duration,
}

/// What a connection is for.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// A writer's, which takes locks and is never idle for long.
    Committing,
    Reading,
    Sweeping,
    /// Migrations, exports and imports, which take as long as they take.
    Maintaining,
}

pub struct SqlConnection {
    connection: Conn,
    pub(super) lock_waits: LockWaits,
}

/// One row's values, taken from the left.
pub struct Cells(std::vec::IntoIter<mysql::Value>);

impl Server {
    /// Checks the URL's options, without connecting. `timeout` is the setting `store.timeout`.
    pub fn new(url: &MysqlUrl, timeout: Duration) -> Result<Self, Error> {
        Ok(Self { connector: Connector::new(url)?, timeout })
    }

    /// How long an answer is waited for before its connection is given up.
    pub(super) fn io_timeout(&self) -> Duration {
        (self.timeout * 2).max(LEAST_IO_TIMEOUT)
    }

    pub(super) fn connect(&self, purpose: Purpose) -> Result<SqlConnection, Error> {
        // The server ends a session that is quiet for `quiet_s`, which frees the locks of a gateway that has vanished.
        let (isolation, quiet_s, io_timeout) = match purpose {
            Purpose::Committing => ("READ COMMITTED", 10, self.io_timeout()),
            Purpose::Reading => ("REPEATABLE READ", 300, self.io_timeout()),
            Purpose::Sweeping => ("READ COMMITTED", 300, self.io_timeout()),
            Purpose::Maintaining => {
                // The timeout covers the handshake too, and a server of another kind may never begin one.
                self.connect(Purpose::Reading)?;
                ("REPEATABLE READ", 3600, Duration::from_hours(1))
            }
        };
        let lock_s = (io_timeout.as_secs() / 2).clamp(1, 3600);
        let mut row_lock_s = lock_s;
        if let Purpose::Committing = purpose {
            // A writer connects seldom, and always after a failure.
            self.connector.forget_server();
            // A batch waits a few times for a row, and all those waits fit into `store.timeout`.
            row_lock_s = (lock_s / 5).max(1);
        }
        let mut connection =
            SqlConnection { connection: self.connector.connect(io_timeout)?, lock_waits: LockWaits::new(io_timeout) };
        // ProxySQL understands only one `SET` in a query, and Vitess no higher limit of rows.
        connection.execute(&format!("SET SESSION TRANSACTION ISOLATION LEVEL {isolation}"))?;
        connection.execute(&format!(
            "SET SESSION autocommit = 1, completion_type = 0, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION',
                 sql_select_limit = 9223372036854775807, sql_safe_updates = 0,
                 wait_timeout = {quiet_s}, net_write_timeout = {quiet_s},
                 innodb_lock_wait_timeout = {row_lock_s}, lock_wait_timeout = {lock_s}"
        ))?;
        Ok(connection)
    }
}

impl SqlConnection {
    /// Runs one or more statements, and hands over their rows as they come.
    pub fn each(&mut self, statements: &str, mut take: impl FnMut(Cells) -> Result<(), Error>) -> Result<(), Error> {
        self.each_result(statements, |rows| {
            for row in rows {
                take(row?)?;
            }
            Ok(())
        })
    }

    /// Runs a script, and returns the rows of each of its statements.
    pub fn query(&mut self, script: &Script) -> Result<Vec<Vec<Cells>>, Error> {
        let mut results = Vec::with_capacity(script.len());
        for packet in script.packets() {
            self.each_result(packet, |rows| rows.collect::<Result<_, _>>().map(|rows| results.push(rows)))?;
        }
        if results.len() == script.len() {
            Ok(results)
        } else {
            Err(io::Error::other("MySQL left out a result").into())
        }
    }

    pub fn execute(&mut self, statements: &str) -> Result<(), Error> {
        self.each(statements, |_| Ok(()))
    }

    pub fn run(&mut self, script: &Script) -> Result<(), Error> {
        script.packets().iter().try_for_each(|packet| self.execute(packet))
    }

    pub fn all<T>(&mut self, statements: &str, read: impl Fn(&mut Cells) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        self.each(statements, |mut cells| read(&mut cells).map(|one| all.push(one)))?;
        Ok(all)
    }

    /// Runs the statements and returns the last row, if there is any.
    pub fn one<T>(
        &mut self,
        statements: &str,
        read: impl Fn(&mut Cells) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        Ok(self.all(statements, read)?.pop())
    }

    pub fn number(&mut self, statements: &str) -> Result<u64, Error> {
        Ok(self.one(statements, Cells::optional)?.flatten().unwrap_or(0))
    }

    /// Returns how many rows the last statement changed.
    pub fn affected_rows(&self) -> u64 {
        self.connection.affected_rows()
    }

    fn each_result(
        &mut self,
        statements: &str,
        mut take: impl FnMut(&mut dyn Iterator<Item = Result<Cells, Error>>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut judge = |error: mysql::Error| match error {
            mysql::Error::MySqlError(refusal) if LOCK_ERRORS.contains(&refusal.code) => {
                let text = format!("another session held a lock for too long (MySQL error {})", refusal.code);
                if self.lock_waits.note_error() { Error::Conflict(text) } else { io::Error::other(text).into() }
            }
            other => store_error(other),
        };
        let mut results = self.connection.query_iter(statements).map_err(&mut judge)?;
        // A later statement's error shows only as a row of its result.
        while let Some(rows) = results.iter() {
            take(&mut rows.map(|row| Ok(Cells(row.map_err(&mut judge)?.unwrap().into_iter()))))?;
        }
        Ok(())
    }
}

impl Cells {
    pub fn bytes(&mut self) -> Result<Vec<u8>, Error> {
        self.next().ok_or_else(|| unreadable("NULL"))
    }

    pub fn text(&mut self) -> Result<String, Error> {
        String::from_utf8(self.bytes()?).map_err(|_| unreadable("text that is not UTF-8"))
    }

    /// Parses the next value as a number or an id.
    pub fn parse<T: FromStr>(&mut self) -> Result<T, Error> {
        self.optional()?.ok_or_else(|| unreadable("nothing where a value is needed"))
    }

    /// Like `parse`, but returns `None` for a value that is NULL or empty.
    pub fn optional<T: FromStr>(&mut self) -> Result<Option<T>, Error> {
        let parse = |bytes: Vec<u8>| str::from_utf8(&bytes).ok()?.parse().ok();
        let bytes = self.next().filter(|bytes| !bytes.is_empty());
        bytes.map(|bytes| parse(bytes).ok_or_else(|| unreadable("a bad number or id"))).transpose()
    }

    pub fn conversation(&mut self) -> Result<Conversation, Error> {
        Conversation::from_name(&self.text()?).ok_or_else(|| unreadable("a name that is no conversation's"))
    }

    fn next(&mut self) -> Option<Vec<u8>> {
        if let mysql::Value::Bytes(bytes) = self.0.next()? { Some(bytes) } else { None }
    }
}

pub fn unreadable(what: &str) -> Error {
    Error::Damaged(format!("a row holds {what}"))
}
