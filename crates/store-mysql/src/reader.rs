//! The MySQL store's reader, which answers each batch of reads from one consistent snapshot.

use std::sync::Arc;

use ringgate_core::ledger::{self, Epoch, Horizon, Outcome, Read};
use ringgate_store::{Error, Reader};

use super::connection::{Purpose, Server, SqlConnection};
use super::durable::DurableState;
use super::lease::Lease;
use super::queries::Queries;
use super::read_connection::ReadConnection;
use super::sql::Script;
use super::tables::Tables;

pub struct MysqlReader {
    connection: ReadConnection,
    /// The connection of the last read, while its snapshot is open.
    unfinished: Option<SqlConnection>,
}

/// The answers from one snapshot, and how many batches that has of this writer and of the others.
struct Answers {
    outcomes: Vec<Outcome>,
    own_batches: u64,
    other_batches: u64,
}

impl MysqlReader {
    pub(super) fn new(server: Server, durable: Arc<DurableState>) -> Self {
        Self { connection: ReadConnection::new(server, durable, Purpose::Reading), unfinished: None }
    }
}

impl Reader for MysqlReader {
    fn read(&mut self, reads: &[Read]) -> Result<Vec<Outcome>, Error> {
        self.finish();
        let durable = self.connection.durable.clone();
        let (lease, horizon) = (durable.lease()?, durable.horizon());
        let (mut connection, answers) =
            self.connection.begin(|connection| answer(connection, &lease, horizon, reads))?;
        if durable.sync_others(&mut connection, &lease, answers.other_batches)? {
            self.connection.put_back(connection);
        } else {
            self.unfinished = Some(connection);
        }
        durable.wait_for_batch(&lease, answers.own_batches, self.connection.server.io_timeout())?;
        Ok(answers.outcomes)
    }

    fn finish(&mut self) {
        if let Some(mut connection) = self.unfinished.take()
            && connection.execute("COMMIT").is_ok()
        {
            self.connection.put_back(connection);
        }
    }
}

/// Answers the reads from a new snapshot, and leaves that open. A snapshot that lacks a batch which the gateway knows of is
/// refused. The committer is about to find the same, and to report it.
fn answer(connection: &mut SqlConnection, lease: &Lease, horizon: Horizon, reads: &[Read]) -> Result<Answers, Error> {
    let mut opening = Script::default();
    opening.add("START TRANSACTION WITH CONSISTENT SNAPSHOT");
    opening.add(&format!(
        "SELECT batch, batch_floor + (SELECT SUM(batch) FROM im_committer) - batch FROM im_committer, im_store
         WHERE worker = {} AND {}",
        lease.worker,
        lease.generation().is_served()
    ));
    let mut tables = Tables::new(Queries::new(connection, &mut opening, None), "", Epoch(lease.epoch), horizon);
    let outcomes = ledger::answer(&mut tables, reads)?;
    let mut batches = tables.queries.into_opening_row()?.ok_or(Error::Closed)?;
    let (own_batches, other_batches) = (batches.parse()?, batches.parse()?);
    let is_current = own_batches >= lease.batch && other_batches >= lease.other_batches;
    is_current.then_some(Answers { outcomes, own_batches, other_batches }).ok_or(Error::Closed)
}
