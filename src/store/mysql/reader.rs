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

    /// A link with a snapshot open, and the batches that it holds: of this gateway, and beside those.
    fn begin(&mut self, lease: &Lease) -> Result<(Link, [u64; 2]), Error> {
        let begin = format!(
            "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY;
             SELECT batch, batch_floor + (SELECT SUM(batch) FROM im_committer) - batch FROM im_committer, im_store
             WHERE worker = {} AND {}",
            lease.worker,
            lease.history().is_served()
        );
        let begin = |mut link: Link| {
            let batches = link.one(&begin, |row| Ok([row.parse()?, row.parse()?]))?;
            Ok((link, batches.unwrap_or_default()))
        };
        // The server may have closed a link that lay idle.
        if let Some(Ok(begun)) = self.link.take().map(begin) {
            return Ok(begun);
        }
        self.fence.get()?;
        begin(self.server.connect(Purpose::Reading)?)
    }
}

impl Reader for MysqlReader {
    fn read(&mut self, reads: &[Read]) -> Result<Vec<Outcome>, Error> {
        let lease = self.fence.get()?;
        let (mut link, [batch, other_batches]) = self.begin(&lease)?;
        // The committer is about to find the same, and to say what is wrong.
        if batch < lease.batch {
            return Err(Error::Closed);
        }
        let (epoch, cutoff_ms) = (Epoch(lease.epoch), self.retention.cutoff_ms());
        let outcomes = ledger::answer(&mut Tables { link: &mut link, lock: "", epoch, cutoff_ms }, reads)?;
        link.execute("COMMIT")?;
        self.fence.sync_others(&mut link, &lease, other_batches)?;
        self.link = Some(link);
        self.fence.pass(&lease, batch, self.server.io_timeout())?;
        Ok(outcomes)
    }
}
