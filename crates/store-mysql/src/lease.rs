//! A gateway's lease of a worker number, which goes into its message ids.
//!
//! Every batch locks the worker's row, checks that it is still this gateway's, and raises its id ceiling. So no id
//! repeats even if two gateways believe that they hold one number: time only decides when a number may be taken over.

use std::io;

use ringgate_core::ledger::Epoch;
use ringgate_store::Error;

use super::connection::{Cells, SqlConnection};
use super::generation::StoreGeneration;
use super::schema::StoreRow;

include!(concat!(env!("OUT_DIR"), "/ringgate.lease.rs"));

/// The SQL for the end of a renewed lease. Every commit renews it, and an idle gateway commits once a second.
pub const RENEWED: &str = "UTC_TIMESTAMP(3) + INTERVAL 15 SECOND";
/// The SQL condition that a lease is live. One that ends far ahead does not count: it was written while the server's
/// clock was wrong, and has not been renewed since.
pub const IS_LIVE: &str = "(lease_until > UTC_TIMESTAMP(3) AND lease_until <= UTC_TIMESTAMP(3) + INTERVAL 1 MINUTE)";
/// A statement that ends all leases. Every gateway's next batch then fails, so each reads `im_store` again.
pub const END_ALL: &str = "UPDATE im_committer SET holder = 0, lease_until = UTC_TIMESTAMP(3)";

/// A row of `im_committer`.
#[derive(Clone, Copy, Default)]
pub struct Worker {
    pub number: u32,
    pub holder: u64,
    pub batch: u64,
    pub id_ceiling_ms: u64,
    pub is_leased: bool,
}

impl Lease {
    pub fn generation(&self) -> StoreGeneration {
        StoreGeneration { epoch: Epoch(self.epoch), store_id: self.store_id }
    }

    /// Tells whether both are of the same worker and generation, so that their batch numbers can be compared.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.generation(), self.worker) == (other.generation(), other.worker)
    }

    /// Returns a small write. Once it has committed by itself, all that was visible before it is synced.
    pub fn sync_statement(&self) -> String {
        format!("UPDATE im_gateway SET syncs = syncs + 1 WHERE worker = {}", self.worker)
    }
}

pub fn release(connection: &mut SqlConnection, &Lease { worker, holder, .. }: &Lease) -> Result<(), Error> {
    connection.execute(&format!(
        "UPDATE im_committer SET lease_until = UTC_TIMESTAMP(3) WHERE worker = {worker} AND holder = {holder}"
    ))
}

pub fn read_only() -> Error {
    io::Error::other("the MySQL server is read-only, so it is a replica or has been switched over from").into()
}

/// Returns when the last live lease of any holder but `own_holder` ends.
pub fn latest_of_others(connection: &mut SqlConnection, own_holder: u64) -> Result<Option<String>, Error> {
    let select = format!("SELECT MAX(lease_until) FROM im_committer WHERE {IS_LIVE} AND holder <> {own_holder}");
    Ok(connection.one(&select, Cells::optional)?.flatten())
}

pub fn any_is_held(connection: &mut SqlConnection) -> Result<bool, Error> {
    Ok(read_workers(connection, "")?.iter().any(|worker| worker.is_leased))
}

/// Returns a time above that of every id which any worker has given out.
pub fn id_ceiling_ms(connection: &mut SqlConnection, store: &StoreRow) -> Result<u64, Error> {
    Ok(connection.number("SELECT MAX(id_ceiling_ms) FROM im_committer")?.max(store.id_floor_ms))
}

/// Reads the rows of `im_committer`. `tail` is appended to the statement.
pub fn read_workers(connection: &mut SqlConnection, tail: &str) -> Result<Vec<Worker>, Error> {
    let columns = format!("worker, holder, batch, id_ceiling_ms, {IS_LIVE}");
    connection.all(&format!("SELECT {columns} FROM im_committer {tail}"), |row| {
        let (number, holder, batch, id_ceiling_ms) = (row.parse()?, row.parse()?, row.parse()?, row.parse()?);
        Ok(Worker { number, holder, batch, id_ceiling_ms, is_leased: row.parse::<u8>()? == 1 })
    })
}
