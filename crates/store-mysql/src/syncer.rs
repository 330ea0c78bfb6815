//! Commits the batches of the pipeline on a connection of its own, while the committer prepares the next.

use std::time::Instant;

use ringgate_core::ledger::Changes;
use ringgate_store::{Error, Publish, Syncer};

use super::connection::{Purpose, Server, SqlConnection};
use super::progress::SharedProgress;
use super::transaction;

pub struct MysqlSyncer {
    pub server: Server,
    pub progress: SharedProgress,
    pub tells_others: bool,
}

impl MysqlSyncer {
    /// Without a connection nothing is written, so that counts as a conflict, and the committer goes on by itself.
    fn connect(&self) -> Result<SqlConnection, Error> {
        if let Some((connection, _)) = self.progress.lock().idle_syncer.take() {
            return Ok(connection);
        }
        self.server.connect(Purpose::Committing).map_err(|error| {
            tracing::warn!(%error, "the pipeline gets no connection of its own, so commits are slower");
            Error::Conflict(error.to_string())
        })
    }
}

impl Syncer for MysqlSyncer {
    fn sync(&mut self, batches: &[&Changes]) -> Result<Publish, Error> {
        let mut connection = self.connect()?;
        let (lease, other_batches) = {
            let progress = self.progress.lock();
            (progress.lease, progress.other_batches)
        };
        let mut script = transaction::begin_alone(&lease, other_batches);
        let lease = transaction::commit(&mut script, &lease, batches, self.tells_others);
        match connection.run(&script) {
            Ok(()) => {
                let mut progress = self.progress.lock();
                progress.idle_syncer = Some((connection, Instant::now()));
                progress.confirm(lease)?;
                Ok(Box::new(|| Ok(())))
            }
            Err(conflict @ Error::Conflict(_)) => {
                // Closing the connection would roll back too, but the next attempt could find the locks still held.
                _ = connection.execute("ROLLBACK");
                Err(conflict)
            }
            Err(error) => {
                self.progress.lock().durable.set_lease(None);
                Err(error)
            }
        }
    }
}
