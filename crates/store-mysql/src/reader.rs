//! A reader's side: one consistent snapshot for each batch of reads.

use std::sync::Arc;

use ringgate_core::ledger::{self, Epoch, Outcome, Read};
use ringgate_store::{Error, Reader};

use super::fence::Fence;
use super::follower::Follower;
use super::lease::Lease;
use super::link::{Link, Purpose, Server};
use super::tables::Tables;

pub struct MysqlReader(Follower);

impl MysqlReader {
    pub(super) fn new(server: Server, fence: Arc<Fence>) -> Self {
        Self(Follower::new(server, fence, Purpose::Reading))
    }
}

impl Reader for MysqlReader {
    fn read(&mut self, reads: &[Read]) -> Result<Vec<Outcome>, Error> {
        let (lease, horizon) = (self.0.fence.get()?, self.0.fence.horizon());
        let (mut link, [batch, other_batches]) = self.0.begin(|link| open_snapshot(link, &lease))?;
        let outcomes =
            ledger::answer(&mut Tables { link: &mut link, lock: "", epoch: Epoch(lease.epoch), horizon }, reads)?;
        link.execute("COMMIT")?;
        self.0.fence.sync_others(&mut link, &lease, other_batches)?;
        self.0.put_back(link);
        self.0.fence.pass(&lease, batch, self.0.server.io_timeout())?;
        Ok(outcomes)
    }
}

/// Returns the batches that the snapshot holds: of this gateway, and beside those. One that lacks any which the gateway
/// knows of is refused. The committer is about to find the same, and to say what is wrong.
fn open_snapshot(link: &mut Link, lease: &Lease) -> Result<[u64; 2], Error> {
    let begin = format!(
        "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY;
         SELECT batch, batch_floor + (SELECT SUM(batch) FROM im_committer) - batch FROM im_committer, im_store
         WHERE worker = {} AND {}",
        lease.worker,
        lease.history().is_served()
    );
    let batches = link.one(&begin, |row| Ok([row.parse()?, row.parse()?]))?;
    batches.filter(|&[own, others]| own >= lease.batch && others >= lease.other_batches).ok_or(Error::Closed)
}
