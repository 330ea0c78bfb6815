//! Commits the batches of the pipeline in two parts, so that the server works on two transactions at once.
//!
//! Messages and inbox entries are new rows, which no other batch of the pipeline touches. The syncer inserts those at once,
//! on a connection of its own for each transaction. The heads must be written in order, so the publisher does that, with
//! the check and the `COMMIT`, when the transaction before has committed.

use std::sync::Arc;
use std::time::Instant;

use ringgate_core::ledger::Changes;
use ringgate_store::{Error, Publish, Syncer};

use super::connection::{Purpose, Server, SqlConnection};
use super::progress::SharedProgress;
use super::sql::Script;
use super::{rows, transaction};

pub struct MysqlSyncer {
    pub server: Server,
    pub progress: SharedProgress,
    pub tells_others: bool,
}

/// A transaction of the pipeline that has begun. It is rolled back if it is dropped.
struct Open {
    connection: Option<SqlConnection>,
    progress: SharedProgress,
}

impl MysqlSyncer {
    /// Without a connection nothing is written, so that counts as a conflict, and the committer goes on by itself.
    fn connect(&self) -> Result<SqlConnection, Error> {
        if let Some(connection) = self.progress.lock().take_idle_connection() {
            return Ok(connection);
        }
        self.server.connect(Purpose::Committing).map_err(|error| {
            tracing::warn!(%error, "the pipeline gets no connection of its own, so commits are slower");
            Error::Conflict(error.to_string())
        })
    }
}

impl Syncer for MysqlSyncer {
    fn sync(&mut self, batches: &[Arc<Changes>]) -> Result<Publish, Error> {
        let mut open = Open { connection: Some(self.connect()?), progress: self.progress.clone() };
        let mut script = Script::default();
        script.add("START TRANSACTION");
        batches.iter().for_each(|changes| rows::write_messages(&mut script, &changes.records));
        open.run(&script)?;
        let (batches, tells_others) = (batches.to_vec(), self.tells_others);
        Ok(Box::new(move || open.commit(&batches, tells_others)))
    }
}

impl Open {
    fn commit(mut self, batches: &[Arc<Changes>], tells_others: bool) -> Result<(), Error> {
        let (lease, other_batches) = {
            let progress = self.progress.lock();
            (progress.lease, progress.other_batches)
        };
        let mut script = Script::default();
        transaction::lock_alone(&mut script, &lease, other_batches);
        let batches: Vec<_> = batches.iter().map(Arc::as_ref).collect();
        let lease = transaction::commit(&mut script, &lease, &batches, tells_others);
        self.run(&script)?;
        let idle = self.connection.take().map(|connection| (connection, Instant::now()));
        self.progress.lock().idle_connections.extend(idle);
        self.progress.lock().confirm(lease)
    }

    fn run(&mut self, script: &Script) -> Result<(), Error> {
        let result = self.connection.as_mut().ok_or(Error::Closed)?.run(script);
        if result.as_ref().is_err_and(|error| !matches!(error, Error::Conflict(_))) {
            self.connection = None;
            self.progress.lock().durable.set_lease(None);
        }
        result
    }
}

impl Drop for Open {
    /// Closing the connection would roll back too, but the next attempt could find the locks still held. After a
    /// failure the server may not answer, so it is not asked.
    fn drop(&mut self) {
        let has_failed = self.progress.lock().durable.lease().is_err();
        if !has_failed && let Some(connection) = &mut self.connection {
            _ = connection.execute("ROLLBACK");
        }
    }
}
