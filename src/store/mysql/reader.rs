//! A reader's side: one consistent snapshot for each batch of reads.

use std::sync::Arc;

use super::fence::Fence;
use super::lease::Lease;
use super::link::{Link, Purpose, Server};
use super::tables::Tables;
use crate::ledger::{self, Epoch, Outcome, Read};
use crate::store::{Error, Reader, Retention};

pub struct MysqlReader {
    server: Server,
    fence: Arc<Fence>,
    retention: Retention,
    link: Option<Link>,
}

impl MysqlReader {
    pub(super) fn new(server: Server, fence: Arc<Fence>, retention: Retention) -> Self {
        Self { server, fence, retention, link: None }
    }

    /// A link with a snapshot open, and the last of this gateway's batches that the snapshot holds.
    fn begin(&mut self, lease: &Lease) -> Result<(Link, u64), Error> {
        let &Lease { worker, epoch, store_id, .. } = lease;
        let begin = format!(
            "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY;
             SELECT batch FROM im_committer, im_store
             WHERE worker = {worker} AND id = 1 AND epoch = {epoch} AND store_id = {store_id} AND state = 'serving'"
        );
        // The server may have closed a link that lay idle.
        if let Some(mut link) = self.link.take()
            && let Ok(batch) = link.number(&begin)
        {
            return Ok((link, batch));
        }
        self.fence.get()?;
        let mut link = self.server.connect(Purpose::Reading)?;
        link.number(&begin).map(|batch| (link, batch))
    }
}

impl Reader for MysqlReader {
    fn read(&mut self, reads: &[Read]) -> Result<Vec<Outcome>, Error> {
        let lease = self.fence.get()?;
        let (mut link, batch) = self.begin(&lease)?;
        // The committer is about to find the same, and to say what is wrong.
        if batch < lease.batch {
            return Err(Error::Closed);
        }
        let (epoch, cutoff_ms) = (Epoch(lease.epoch), self.retention.cutoff_ms());
        let outcomes = ledger::answer(&mut Tables { link: &mut link, lock: "", epoch, cutoff_ms }, reads)?;
        link.execute("COMMIT")?;
        self.link = Some(link);
        self.fence.pass(&lease, batch, self.server.io_timeout())?;
        Ok(outcomes)
    }
}
