//! A connection to one Redis server.

use std::time::Duration;

use redis::{Client, ConnectionLike, InfoDict, RedisResult, Value};

/// A connection whose answers can be read one by one, so that a server that hangs costs one timeout. The `redis` crate's
/// pipelines go on to the next answer, and so wait once for each command.
///
/// It must be dropped after a failed read or write, since late answers may still come.
pub struct Connection(redis::Connection);

/// Connects within `timeout`, which then also bounds each read and write. The crate itself sends `AUTH` and `SELECT`,
/// so with both a password and a database a hung server costs two timeouts here.
pub fn connect(client: &Client, timeout: Duration) -> RedisResult<Connection> {
    let connection = client.get_connection_with_timeout(timeout)?;
    connection.set_read_timeout(Some(timeout))?;
    connection.set_write_timeout(Some(timeout))?;
    Ok(Connection(connection))
}

/// Turns the server's refusal of a command into `None`, since that leaves the connection usable.
pub fn unless_refused<T>(answer: RedisResult<T>) -> RedisResult<Option<T>> {
    match answer {
        Err(error) if error.code().is_some() => Ok(None),
        other => other.map(Some),
    }
}

impl Connection {
    pub fn set_read_timeout(&self, timeout: Duration) -> RedisResult<()> {
        self.0.set_read_timeout(Some(timeout))
    }

    /// Runs `INFO`. Returns `None` if the Redis user may not.
    pub fn info(&mut self) -> RedisResult<Option<InfoDict>> {
        unless_refused(redis::cmd("INFO").query(self))
    }

    pub fn send(&mut self, commands: &[u8]) -> RedisResult<()> {
        self.0.send_packed_command(commands)
    }

    /// The next answer, or the next message of a subscription.
    pub fn receive(&mut self) -> RedisResult<Value> {
        self.0.recv_response()
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command(&mut self, command: &[u8]) -> RedisResult<Value> {
        self.0.req_packed_command(command)
    }

    fn req_packed_commands(&mut self, commands: &[u8], skipped: usize, count: usize) -> RedisResult<Vec<Value>> {
        self.0.req_packed_commands(commands, skipped, count)
    }

    fn get_db(&self) -> i64 {
        self.0.get_db()
    }

    fn check_connection(&mut self) -> bool {
        self.0.check_connection()
    }

    fn is_open(&self) -> bool {
        self.0.is_open()
    }
}
