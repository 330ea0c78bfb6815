//! The MySQL store's reader, which answers each batch of reads from one consistent snapshot.

use std::sync::Arc;

use ringgate_core::ledger::{self, Epoch, Outcome, Read};
use ringgate_store::{Error, Reader};

use super::connection::{Purpose, Server, SqlConnection};
use super::durable::DurableState;
use super::lease::Lease;
use super::read_connection::ReadConnection;
use super::tables::Tables;

pub struct MysqlReader(ReadConnection);

impl MysqlReader {
    pub(super) fn new(server: Server, durable: Arc<DurableState>) -> Self {
        Self(ReadConnection::new(server, durable, Purpose::Reading))
    }
}

impl Reader for MysqlReader {
    fn read(&mut self, reads: &[Read]) -> Result<Vec<Outcome>, Error> {
        let (lease, horizon) = (self.0.durable.lease()?, self.0.durable.horizon());
        let (mut connection, [batch, other_batches]) = self.0.begin(|connection| open_snapshot(connection, &lease))?;
        let outcomes = ledger::answer(
            &mut Tables { connection: &mut connection, lock: "", epoch: Epoch(lease.epoch), horizon },
            reads,
        )?;
        connection.execute("COMMIT")?;
        self.0.durable.sync_others(&mut connection, &lease, other_batches)?;
        self.0.put_back(connection);
        self.0.durable.wait_for_batch(&lease, batch, self.0.server.io_timeout())?;
        Ok(outcomes)
    }
}

/// Begins a snapshot, and returns how many batches it has of this gateway and of the others. A snapshot that lacks a
/// batch which the gateway knows of is refused. The committer is about to find the same, and to report it.
fn open_snapshot(connection: &mut SqlConnection, lease: &Lease) -> Result<[u64; 2], Error> {
    let begin = format!(
        "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY;
         SELECT batch, batch_floor + (SELECT SUM(batch) FROM im_committer) - batch FROM im_committer, im_store
         WHERE worker = {} AND {}",
        lease.worker,
        lease.generation().is_served()
    );
    let batches = connection.one(&begin, |row| Ok([row.parse()?, row.parse()?]))?;
    batches.filter(|&[own, others]| own >= lease.batch && others >= lease.other_batches).ok_or(Error::Closed)
}
