//! The connection of a thread that reads beside the committer.
//!
//! After a switchover the old server keeps its sessions open, and goes on answering them from what it has. So such a
//! connection is given up whenever the committer has made a new one.

use std::sync::Arc;
use std::time::Instant;

use ringgate_store::Error;

use super::connection::{Purpose, Server, SqlConnection};
use super::durable::DurableState;

pub struct ReadConnection {
    pub server: Server,
    pub durable: Arc<DurableState>,
    purpose: Purpose,
    idle: Option<SqlConnection>,
    /// The committer's count of openings when the idle connection was made.
    open_count: u64,
}

impl ReadConnection {
    pub fn new(server: Server, durable: Arc<DurableState>, purpose: Purpose) -> Self {
        Self { server, durable, purpose, idle: None, open_count: 0 }
    }

    /// Runs `begin` on the idle connection, and on a new one if there is none or that fails: the server may have closed
    /// it, or may no longer be the primary. What has timed out is not run again, since that would add to a slow server's load.
    pub fn begin<T>(
        &mut self,
        begin: impl Fn(&mut SqlConnection) -> Result<T, Error>,
    ) -> Result<(SqlConnection, T), Error> {
        let open_count = self.durable.open_count();
        let is_current = std::mem::replace(&mut self.open_count, open_count) == open_count;
        let begin = |mut connection: SqlConnection| begin(&mut connection).map(|begun| (connection, begun));
        let started = Instant::now();
        if let Some(result) = self.idle.take().filter(|_| is_current).map(begin)
            && (result.is_ok() || started.elapsed() >= self.server.io_timeout())
        {
            return result;
        }
        self.durable.lease()?;
        begin(self.server.connect(self.purpose)?)
    }

    /// Keeps a connection that is in no transaction for the next time.
    pub fn put_back(&mut self, connection: SqlConnection) {
        self.idle = Some(connection);
    }
}
