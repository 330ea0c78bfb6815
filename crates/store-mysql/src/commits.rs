//! The row that each batch leaves for the other gateways, and how they follow those rows.
//!
//! A worker's batches are numbered without a hole and commit in order. So a reader needs one mark for each worker, and
//! can tell when it has missed a row.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use prost::Message as _;
use ringgate_core::ledger::{Epoch, Notices, Record};
use ringgate_store::Error;

use super::fence::{Fence, StoreGeneration};
use super::follower::Follower;
use super::lease::{LASTS, Lease};
use super::link::{Link, Purpose, Server};
use super::sql::{Script, row};

/// With the longest ids, a row then stays far below a packet.
const NOTICES_PER_ROW: usize = 2000;
/// A row is deleted so many rounds after it was read. Unlike time, rounds stand still while the server is away.
const ROUNDS_KEPT: usize = 300;
const ROWS_PER_DELETE: u64 = 10_000;

/// The last batch of each worker.
pub type Marks = BTreeMap<u32, u64>;

pub struct Commits {
    follower: Follower,
    fence: Arc<Fence>,
    history: Option<StoreGeneration>,
    /// What had been read after each of the last rounds.
    rounds: VecDeque<Marks>,
    deleted: Marks,
}

/// What a round has found, beside the notices.
pub struct Round {
    /// The other gateways whose leases last.
    pub peers: usize,
    /// Some rows were gone before they were read.
    pub has_missed: bool,
}

/// A row of `im_committer`.
struct Worker {
    number: u32,
    batch: u64,
    is_peer: bool,
    batch_floor: u64,
}

/// `lease` is as of this batch.
pub(super) fn write(script: &mut Script, &Lease { worker, batch, holder, .. }: &Lease, records: &[Record]) {
    let mut news = records.iter().filter_map(Record::as_news).peekable();
    let parts = (0..).map_while(|part: u64| {
        let mut notices = (part == 0 || news.peek().is_some()).then(Notices::default)?;
        news.by_ref().take(NOTICES_PER_ROW).for_each(|outcome| notices.add(&outcome));
        Some(row![u64::from(worker), batch, part, holder, notices.encode_to_vec()])
    });
    // Rows beyond their worker's batch can be left by a restore.
    script.add_rows("REPLACE INTO im_commit VALUES", parts, "");
}

pub(super) fn marks(link: &mut Link) -> Result<Marks, Error> {
    let marks = link.all("SELECT worker, batch FROM im_committer", |row| Ok((row.parse()?, row.parse()?)))?;
    Ok(marks.into_iter().collect())
}

impl Commits {
    pub(super) fn new(server: Server, fence: Arc<Fence>) -> Self {
        let (history, rounds, deleted) = Default::default();
        Self { follower: Follower::new(server, fence.clone(), Purpose::Sweeping), fence, history, rounds, deleted }
    }

    /// Hands over what the other gateways have committed since the last round that succeeded.
    pub fn follow(&mut self, take: impl FnMut(Epoch, Notices)) -> Result<Round, Error> {
        let lease = self.fence.get()?;
        let (history, read) = self.fence.marks().filter(|(of, _)| *of == lease.history()).ok_or(Error::Closed)?;
        if self.history.replace(history) != Some(history) {
            (self.rounds, self.deleted) = Default::default();
        }
        let (mut link, workers) = self.follower.begin(|link| workers(link, &lease, &read))?;
        self.delete_old(&mut link, &workers)?;
        let has_missed = self.read_new(&mut link, &lease, &read, &workers, take)?;
        let read: Marks = workers.iter().map(|worker| (worker.number, worker.batch)).collect();
        self.rounds.push_back(read.clone());
        self.fence.advance_marks(history, read);
        self.follower.put_back(link);
        Ok(Round { peers: workers.iter().filter(|worker| worker.is_peer).count(), has_missed })
    }

    /// True if any is missing.
    fn read_new(
        &self,
        link: &mut Link,
        lease: &Lease,
        read: &Marks,
        workers: &[Worker],
        mut take: impl FnMut(Epoch, Notices),
    ) -> Result<bool, Error> {
        let (mut ranges, mut missing) = (Vec::new(), 0);
        for &Worker { number, batch, .. } in workers {
            let read = read.get(&number).copied().unwrap_or(0);
            if batch > read {
                ranges.push(format!("(worker = {number} AND batch > {read} AND batch <= {batch})"));
                missing += batch - read;
            }
        }
        if ranges.is_empty() {
            return Ok(false);
        }
        let others = workers.iter().filter(|worker| worker.number != lease.worker).map(|worker| worker.batch);
        self.fence.sync_others(link, lease, workers[0].batch_floor + others.sum::<u64>())?;
        // Its own rows are only counted. Its number may have been another's for a while.
        let select = format!(
            "SELECT part, IF(holder = {}, x'', notices) FROM im_commit FORCE INDEX (PRIMARY) WHERE {}",
            lease.holder,
            ranges.join(" OR ")
        );
        link.each(&select, |mut row| {
            missing -= u64::from(row.parse::<u32>()? == 0);
            take(Epoch(lease.epoch), Notices::decode(&row.bytes()?[..])?);
            Ok(())
        })?;
        Ok(missing > 0)
    }

    /// Its own rows, and those of gateways that are gone.
    fn delete_old(&mut self, link: &mut Link, workers: &[Worker]) -> Result<(), Error> {
        let Some(old) = (self.rounds.len() >= ROUNDS_KEPT).then(|| self.rounds.pop_front()).flatten() else {
            return Ok(());
        };
        for &Worker { number, .. } in workers.iter().filter(|worker| !worker.is_peer) {
            let Some(&batch) = old.get(&number).filter(|&batch| Some(batch) > self.deleted.get(&number)) else {
                continue;
            };
            link.execute(&format!(
                "DELETE FROM im_commit WHERE worker = {number} AND batch <= {batch}
                 ORDER BY worker, batch, part LIMIT {ROWS_PER_DELETE}"
            ))?;
            if link.affected_rows() < ROWS_PER_DELETE {
                self.deleted.insert(number, batch);
            }
        }
        Ok(())
    }
}

/// At least one, since this gateway has a row. A server that lacks batches which have been `read` is refused.
fn workers(link: &mut Link, lease: &Lease, read: &Marks) -> Result<Vec<Worker>, Error> {
    let select = format!(
        "SELECT worker, batch, holder <> {} AND {LASTS}, batch_floor
         FROM im_committer, im_store WHERE {}",
        lease.holder,
        lease.history().is_served()
    );
    let workers = link.all(&select, |row| {
        let (number, batch, is_peer) = (row.parse()?, row.parse()?, row.parse::<u8>()? == 1);
        Ok(Worker { number, batch, is_peer, batch_floor: row.parse()? })
    })?;
    let is_behind = workers.iter().any(|worker| read.get(&worker.number) > Some(&worker.batch));
    if workers.is_empty() || is_behind { Err(Error::Closed) } else { Ok(workers) }
}
