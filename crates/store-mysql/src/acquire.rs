//! Admits a gateway to the database: checks that the store has not gone back in time, and leases a worker number. A new
//! epoch, which is the way on from a store that has gone back, starts here too.

use ringgate_core::ledger::{Epoch, Periods, counters};
use ringgate_core::snowflake;
use ringgate_store::{EpochWatermarks, Error, random};

use super::connection::SqlConnection;
use super::fingerprint::ConfigFingerprint;
use super::lease::{END_ALL, IS_LIVE, Lease, RENEWED, Worker, id_ceiling_ms, read_only, read_workers, release};
use super::retention;
use super::rows;
use super::schema::{StoreRow, TAKES_WRITES};
use super::sql::Script;

/// A writer that asks for a worker number.
pub struct Applicant<'a> {
    /// Its lease as of its last commit, in this process or an earlier one.
    pub known: Option<Lease>,
    pub holder: u64,
    pub fingerprint: &'a ConfigFingerprint,
    pub kind: Kind<'a>,
}

pub enum Kind<'a> {
    /// A gateway's committer, which answers for all that the gateway has served. If the gateway is starting, `asked` is the
    /// retention of its settings.
    First { watermarks: &'a EpochWatermarks, bulk_lease: Option<Lease>, asked: Option<Periods> },
    /// Its [second writer](super::bulk).
    Bulk { first_lease: Lease },
}

/// Leases the number that the writer had, if it is free or still its own, and otherwise the lowest that is free.
pub fn lease(connection: &mut SqlConnection, applicant: &Applicant) -> Result<Lease, Error> {
    let &Applicant { known, holder, fingerprint, ref kind } = applicant;
    if connection.number(&format!("SELECT {TAKES_WRITES}"))? == 0 {
        return Err(read_only());
    }
    connection.execute("START TRANSACTION")?;
    let store = StoreRow::read(connection, "FOR UPDATE")?;
    store.check_whole()?;
    let workers = read_workers(connection, "")?;
    let find = |workers: &[Worker], number| workers.iter().find(|worker| worker.number == number).copied();
    let batches = store.batch_floor + workers.iter().map(|worker| worker.batch).sum::<u64>();
    let loss_since = |known: Option<Lease>| known.and_then(|known| loss(&known, &store, find(&workers, known.worker)));
    let found_loss = match kind {
        Kind::First { watermarks, bulk_lease, .. } => {
            loss_since(known).or(loss_since(*bulk_lease)).or(watermarks.loss(Epoch(store.epoch), batches))
        }
        // The first writer has yet to notice that the store has changed, and to judge it.
        Kind::Bulk { first_lease } if (first_lease.store_id, first_lease.epoch) != (store.store_id, store.epoch) => {
            return Err(Error::Closed);
        }
        Kind::Bulk { .. } => loss_since(known),
    };
    if let Some(loss) = found_loss {
        // The state is recorded for the gateways that cannot detect the loss by themselves.
        connection.execute(&format!("UPDATE im_store SET state = 'behind' WHERE id = 1; {END_ALL}; COMMIT"))?;
        return Err(Error::Behind(loss));
    }
    store.check_serving()?;

    let known_here = known.filter(|known| known.store_id == store.store_id);
    let is_own = |other: u64| other == holder || known_here.is_some_and(|known| known.holder == other);
    if let Kind::First { bulk_lease, asked, .. } = *kind {
        // This also waits for a commit of the second writer that a killed process has left under way.
        bulk_lease.map(|bulk_lease| release(connection, &bulk_lease)).transpose()?;
        fingerprint.check_fits(connection, is_own)?;
        asked.map(|asked| retention::settle(connection, &store, batches, asked)).transpose()?;
    }
    // The later time voids a commit that was sent under the earlier lease and has yet to reach the server.
    let (store_ms, cache_id) = (retention::read_started(connection, &store)?.1 + 1, cache_id(connection, known_here)?);
    // A gateway's two writers have one holder, so that alone does not make a number a writer's own.
    let had = known_here.map(|known| known.worker);
    let is_free = |worker: &Worker| !worker.is_leased || is_own(worker.holder) && had == Some(worker.number);
    let other_writers = match kind {
        Kind::First { bulk_lease, .. } => bulk_lease.map(|lease| lease.worker).filter(|&number| had != Some(number)),
        Kind::Bulk { first_lease } => Some(first_lease.worker),
    };
    let numbers = had.into_iter().chain(0..snowflake::WORKERS).filter(|&number| Some(number) != other_writers);
    for number in numbers.filter(|&number| find(&workers, number).as_ref().is_none_or(is_free)) {
        // The lock waits for a commit that is still under way, which may renew the lease.
        let locked =
            read_workers(connection, &format!("WHERE worker = {number} FOR UPDATE"))?.pop().unwrap_or_default();
        if !is_free(&locked) {
            continue;
        }
        let id_ceiling_ms =
            locked.id_ceiling_ms.max(store.id_floor_ms).max(known.map_or(0, |known| known.id_ceiling_ms));
        let (StoreRow { store_id, epoch, epoch_started_ms, .. }, batch) = (store, locked.batch);
        let other_batches = batches - find(&workers, number).unwrap_or_default().batch;
        connection.execute(&format!(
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

/// Starts a new epoch. Running gateways notice, end their connections, and go on in the new epoch.
pub fn start_epoch(connection: &mut SqlConnection, known: Lease, unix_ms: u64) -> Result<Epoch, Error> {
    connection.execute("START TRANSACTION")?;
    let store = StoreRow::read(connection, "FOR UPDATE")?;
    store.check_whole()?;
    connection.execute(END_ALL)?;
    let floor_ms = snowflake::raised_ceiling_ms(id_ceiling_ms(connection, &store)?.max(known.id_ceiling_ms), unix_ms);
    let (epoch, started_ms) = (random()?, unix_ms.max(store.epoch_started_ms.max(known.epoch_started_ms) + 1));
    let mut script = Script::default();
    rows::write_jobs(&mut script, &[counters::raised_floor(floor_ms)]);
    connection.run(&script)?;
    connection.execute(&format!(
        "UPDATE im_store SET epoch = {epoch}, epoch_started_ms = {started_ms}, id_floor_ms = {floor_ms}, state = 'serving'
         WHERE id = 1; COMMIT"
    ))?;
    Ok(Epoch(epoch))
}

/// Returns the id under which entries are cached, and draws a new one if the old is unsafe.
///
/// Redis may have entries that a restore has undone. So the cache is kept only if some gateway would have noticed a
/// restore: one that is running, or this one if it has just been restarted. The caller must have locked `im_store`.
fn cache_id(connection: &mut SqlConnection, known: Option<Lease>) -> Result<u64, Error> {
    let own_holder = known.map_or("NULL".into(), |known| known.holder.to_string());
    let is_watched = connection.number(&format!(
        "SELECT COUNT(*) FROM im_committer WHERE {IS_LIVE}
         OR holder = {own_holder} AND lease_until > UTC_TIMESTAMP(3) - INTERVAL 1 MINUTE"
    ))? > 0;
    if !is_watched {
        connection.execute(&format!("UPDATE im_store SET cache_id = {} WHERE id = 1", random()?))?;
    }
    connection.number("SELECT cache_id FROM im_store WHERE id = 1")
}

/// Describes what the store has lost since the lease was `known`, if anything.
fn loss(known: &Lease, store: &StoreRow, worker: Option<Worker>) -> Option<String> {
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
