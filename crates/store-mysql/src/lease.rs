//! A gateway's worker number, and the check that the store has not gone back in time.
//!
//! Every batch locks the worker's row, checks that it is still this gateway's, and raises its id ceiling. So no id
//! repeats even if two gateways believe that they hold one number: time only decides when a number may be taken over.

use std::io;

use prost::Message;
use ringgate_core::ledger::{Epoch, Periods, counters};
use ringgate_core::snowflake;
use ringgate_store::EpochWatermarks;
use ringgate_store::{Error, random};

use super::aging;
use super::fence::StoreGeneration;
use super::link::{Cells, Link};
use super::peers::ConfigFingerprint;
use super::schema::{Identity, TAKES_WRITES};
use super::sql::Script;

/// Every commit renews it, and an idle gateway commits once a second.
pub const RENEWED: &str = "UTC_TIMESTAMP(3) + INTERVAL 15 SECOND";
/// Whether a lease lasts. One that ends far ahead was written while the server's clock was wrong, and has not been renewed since.
pub const LASTS: &str = "(lease_until > UTC_TIMESTAMP(3) AND lease_until <= UTC_TIMESTAMP(3) + INTERVAL 1 MINUTE)";
/// Makes every gateway's next batch fail, so that each reads `im_store` again.
pub const END_ALL: &str = "UPDATE im_committer SET holder = 0, lease_until = UTC_TIMESTAMP(3)";

/// As of the last batch known to be committed. The witness holds it, so no field is ever renumbered.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Lease {
    #[prost(fixed64, tag = "1")]
    pub store_id: u64,
    #[prost(fixed64, tag = "2")]
    pub epoch: u64,
    #[prost(uint64, tag = "3")]
    pub epoch_started_ms: u64,
    #[prost(uint32, tag = "4")]
    pub worker: u32,
    /// Drawn by each process.
    #[prost(fixed64, tag = "5")]
    pub holder: u64,
    #[prost(uint64, tag = "6")]
    pub batch: u64,
    #[prost(uint64, tag = "7")]
    pub id_ceiling_ms: u64,
    /// The store has at least this many beside this worker's.
    #[prost(uint64, tag = "8")]
    pub other_batches: u64,
    /// The latest time of the store clock that any gateway is known to have stored.
    #[prost(uint64, tag = "9")]
    pub store_ms: u64,
    #[prost(fixed64, tag = "10")]
    pub cache_id: u64,
}

/// A row of `im_committer`.
#[derive(Clone, Copy, Default)]
struct Worker {
    number: u32,
    holder: u64,
    batch: u64,
    id_ceiling_ms: u64,
    is_leased: bool,
}

impl Lease {
    pub fn history(&self) -> StoreGeneration {
        StoreGeneration { epoch: Epoch(self.epoch), store_id: self.store_id }
    }

    /// Whether the two count the same batches.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.history(), self.worker) == (other.history(), other.worker)
    }

    /// When this has been run by itself, all that was visible before is synced.
    pub fn sync_statement(&self) -> String {
        format!("UPDATE im_gateway SET syncs = syncs + 1 WHERE worker = {}", self.worker)
    }
}

/// Leases the number that the gateway had, if it is free or still its own, and otherwise the lowest that is free.
/// A gateway that is starting gives the retention that its settings ask for.
pub fn take(
    link: &mut Link,
    watermarks: &EpochWatermarks,
    known: Option<Lease>,
    holder: u64,
    fingerprint: &ConfigFingerprint,
    asked: Option<Periods>,
) -> Result<Lease, Error> {
    if link.number(&format!("SELECT {TAKES_WRITES}"))? == 0 {
        return Err(read_only());
    }
    link.execute("START TRANSACTION")?;
    let store = Identity::read(link, "FOR UPDATE")?;
    store.check_whole()?;
    let workers = read_workers(link, "")?;
    let find = |workers: &[Worker], number| workers.iter().find(|worker| worker.number == number).copied();
    let batches = store.batch_floor + workers.iter().map(|worker| worker.batch).sum::<u64>();
    let own_loss = known.and_then(|known| loss(&known, &store, find(&workers, known.worker)));
    if let Some(loss) = own_loss.or_else(|| watermarks.loss(Epoch(store.epoch), batches)) {
        // For the gateways that cannot tell by themselves.
        link.execute(&format!("UPDATE im_store SET state = 'behind' WHERE id = 1; {END_ALL}; COMMIT"))?;
        return Err(Error::Behind(loss));
    }
    store.check_serving()?;

    let known_here = known.filter(|known| known.store_id == store.store_id);
    let is_own = |other: u64| other == holder || known_here.is_some_and(|known| known.holder == other);
    fingerprint.check_fits(link, is_own)?;
    asked.map(|asked| aging::settle(link, &store, batches, asked)).transpose()?;
    let (store_ms, cache_id) = (aging::read_started(link, &store)?.1, cache_id(link, known_here)?);
    let is_free = |worker: &Worker| !worker.is_leased || is_own(worker.holder);
    let numbers = known_here.map(|known| known.worker).into_iter().chain(0..snowflake::WORKERS);
    for number in numbers.filter(|&number| find(&workers, number).as_ref().is_none_or(is_free)) {
        // The lock waits for a commit that is still under way, which may renew the lease.
        let locked = read_workers(link, &format!("WHERE worker = {number} FOR UPDATE"))?.pop().unwrap_or_default();
        if !is_free(&locked) {
            continue;
        }
        let id_ceiling_ms =
            locked.id_ceiling_ms.max(store.id_floor_ms).max(known.map_or(0, |known| known.id_ceiling_ms));
        let (Identity { store_id, epoch, epoch_started_ms, .. }, batch) = (store, locked.batch);
        let other_batches = batches - find(&workers, number).unwrap_or_default().batch;
        link.execute(&format!(
            "REPLACE INTO im_committer VALUES ({number}, {holder}, {batch}, {id_ceiling_ms}, {RENEWED}, {store_ms});
             {}; COMMIT",
            fingerprint.statement(number)
        ))?;
        return Ok(Lease {
            store_id,
            epoch,
            epoch_started_ms,
            worker: number,
            holder,
            batch,
            id_ceiling_ms,
            other_batches,
            store_ms,
            cache_id,
        });
    }
    Err(Error::Unusable(format!("all {} worker numbers are leased to other gateways", snowflake::WORKERS)))
}

pub fn release(link: &mut Link, &Lease { worker, holder, .. }: &Lease) -> Result<(), Error> {
    link.execute(&format!(
        "UPDATE im_committer SET lease_until = UTC_TIMESTAMP(3) WHERE worker = {worker} AND holder = {holder}"
    ))
}

pub fn read_only() -> Error {
    io::Error::other("the MySQL server is read-only, so it is a replica or has been switched over from").into()
}

/// When the last lease ends that lasts and is not `own_holder`'s.
pub fn latest_of_others(link: &mut Link, own_holder: u64) -> Result<Option<String>, Error> {
    let select = format!("SELECT MAX(lease_until) FROM im_committer WHERE {LASTS} AND holder <> {own_holder}");
    Ok(link.one(&select, Cells::optional)?.flatten())
}

pub fn any_is_held(link: &mut Link) -> Result<bool, Error> {
    Ok(read_workers(link, "")?.iter().any(|worker| worker.is_leased))
}

/// Above the ids of every worker.
pub fn id_ceiling_ms(link: &mut Link, store: &Identity) -> Result<u64, Error> {
    Ok(link.number("SELECT MAX(id_ceiling_ms) FROM im_committer")?.max(store.id_floor_ms))
}

/// Gateways may be running. Each ends its connections and goes on in the new epoch.
pub fn start_epoch(link: &mut Link, known: Option<Lease>, unix_ms: u64) -> Result<Epoch, Error> {
    link.execute("START TRANSACTION")?;
    let (store, known) = (Identity::read(link, "FOR UPDATE")?, known.unwrap_or_default());
    store.check_whole()?;
    link.execute(END_ALL)?;
    let floor_ms = snowflake::raised_ceiling_ms(id_ceiling_ms(link, &store)?.max(known.id_ceiling_ms), unix_ms);
    let (epoch, started_ms) = (random()?, unix_ms.max(store.epoch_started_ms.max(known.epoch_started_ms) + 1));
    let mut script = Script::default();
    super::jobs::write(&mut script, &[counters::raised_floor(floor_ms)]);
    link.run(&script)?;
    link.execute(&format!(
        "UPDATE im_store SET epoch = {epoch}, epoch_started_ms = {started_ms}, id_floor_ms = {floor_ms}, state = 'serving'
         WHERE id = 1; COMMIT"
    ))?;
    Ok(Epoch(epoch))
}

/// Redis may hold the entries of a history that a restore has lost. So the cache is kept only where a gateway would have
/// noticed a restore: one that is running, or this one if it has only been restarted. The caller has locked `im_store`.
fn cache_id(link: &mut Link, known: Option<Lease>) -> Result<u64, Error> {
    let own_holder = known.map_or("NULL".into(), |known| known.holder.to_string());
    let is_watched = link.number(&format!(
        "SELECT COUNT(*) FROM im_committer WHERE {LASTS}
         OR holder = {own_holder} AND lease_until > UTC_TIMESTAMP(3) - INTERVAL 1 MINUTE"
    ))? > 0;
    if !is_watched {
        link.execute(&format!("UPDATE im_store SET cache_id = {} WHERE id = 1", random()?))?;
    }
    link.number("SELECT cache_id FROM im_store WHERE id = 1")
}

/// What shows that the store has lost something since `known`.
fn loss(known: &Lease, store: &Identity, worker: Option<Worker>) -> Option<String> {
    let (stored_epoch, known_epoch) = (Epoch(store.epoch), Epoch(known.epoch));
    let batch = worker.unwrap_or_default().batch;
    match (store.store_id == known.store_id, stored_epoch == known_epoch) {
        (true, true) if batch < known.batch => Some(format!(
            "it ends at batch {batch} of worker {}, but batch {} was committed",
            known.worker, known.batch
        )),
        (true, false) if store.epoch_started_ms < known.epoch_started_ms => {
            Some(format!("it holds epoch {stored_epoch}, but the later epoch {known_epoch} was last served"))
        }
        _ => None,
    }
}

fn read_workers(link: &mut Link, tail: &str) -> Result<Vec<Worker>, Error> {
    let columns = format!("worker, holder, batch, id_ceiling_ms, {LASTS}");
    link.all(&format!("SELECT {columns} FROM im_committer {tail}"), |row| {
        let (number, holder, batch, id_ceiling_ms) = (row.parse()?, row.parse()?, row.parse()?, row.parse()?);
        Ok(Worker { number, holder, batch, id_ceiling_ms, is_leased: row.parse::<u8>()? == 1 })
    })
}
