//! The statements that begin and end a writer's transaction.
//!
//! A transaction begins by checking that what its batch was built on still holds. The server does the checking, and stops
//! the packet with an error if it fails. So a check needs no round trip of its own, and can travel with the `COMMIT`.

use ringgate_core::ledger::{Changes, Epoch, Stamp};

use super::lease::{IS_LIVE, Lease, RENEWED};
use super::lock_waits::NO_WAIT;
use super::schema::TAKES_WRITES;
use super::sql::Script;
use super::{commits, rows};

/// Begins a transaction beside other writers. It locks and checks only its own lease, so it must lock all that it reads.
pub fn begin_shared(lease: &Lease) -> Script {
    let mut script = Script::default();
    script.add("START TRANSACTION");
    script.add(&check(
        &format!("SUM({}) = 1", is_as_left(lease)),
        &format!("WHERE worker = {} FOR UPDATE", lease.worker),
    ));
    script
}

/// Adds the statements that keep all other writers out, provided that their batches still number `other_batches`. They
/// need `im_store` to take a lease, and their row of `im_committer` to go on with one that has run out.
pub fn lock_alone(script: &mut Script, lease: &Lease, other_batches: u64) {
    script.add(&format!("SELECT 1 FROM im_store {NO_WAIT}"));
    script.add(&check(&is_alone(lease.worker, &is_as_left(lease), other_batches), NO_WAIT));
}

/// Returns a statement that shows the reads before it to have seen all confirmed batches, and none of another writer's.
/// The pipeline may have committed further ones.
pub fn check_alone(&Lease { worker, holder, batch, .. }: &Lease, other_batches: u64) -> String {
    check(&is_alone(worker, &format!("holder = {holder} AND batch >= {batch}"), other_batches), "")
}

/// Returns a condition on the lease's row: that nothing has been committed under it since, and it has not been taken anew.
pub fn is_as_left(&Lease { holder, batch, store_ms, .. }: &Lease) -> String {
    format!("holder = {holder} AND batch = {batch} AND store_time <= {store_ms}")
}

/// Returns a query whose one row says how many batches the other writers have, unless one of them has a live lease.
pub fn find_if_alone(&Lease { worker, .. }: &Lease) -> String {
    format!("SELECT {} FROM im_committer HAVING {}", others_batches(worker), others_are_gone(worker))
}

/// Adds the statements that write `batches` as one batch of the lease, and commit. The caller has written their messages.
/// Returns the lease as it is then. `tells_others` adds the rows that the other gateways of a fleet follow.
pub fn commit(script: &mut Script, lease: &Lease, batches: &[&Changes], tells_others: bool) -> Lease {
    let (mut lease, records) = (*lease, || batches.iter().flat_map(|changes| &changes.records));
    for changes in batches {
        let stamp = Stamp { unix_ms: changes.time_ms, store_ms: changes.store_ms };
        rows::write_state(script, &changes.records, Epoch(lease.epoch), stamp);
        lease.id_ceiling_ms = changes.id_ceiling_ms;
        lease.store_ms = lease.store_ms.max(changes.store_ms);
    }
    if records().next().is_some() {
        lease.batch += 1;
        if tells_others {
            commits::write(script, &lease, records());
        }
    } else {
        // What such a batch has read must be synced, and two renewals in one millisecond would change no row.
        script.add(&lease.sync_statement());
    }
    let Lease { worker, batch, id_ceiling_ms, store_ms, .. } = lease;
    script.add(&format!(
        "UPDATE im_committer SET batch = {batch}, id_ceiling_ms = {id_ceiling_ms}, store_time = {store_ms},
             lease_until = {RENEWED}
         WHERE worker = {worker}"
    ));
    script.add("COMMIT");
    lease
}

/// Returns a statement that fails unless the server takes writes and `condition` holds of the rows of `im_committer` that
/// `tail` selects. Plain SQL cannot raise an error, so it overflows an integer, which is error 1690.
fn check(condition: &str, tail: &str) -> String {
    format!("SELECT ~0 + IF({condition} AND {TAKES_WRITES}, 0, 1) FROM im_committer {tail}")
}

fn is_alone(worker: u32, of_own_row: &str, other_batches: u64) -> String {
    format!(
        "SUM(worker = {worker} AND {of_own_row}) = 1 AND {} = {other_batches} AND {}",
        others_batches(worker),
        others_are_gone(worker)
    )
}

fn others_batches(worker: u32) -> String {
    format!("SUM(IF(worker = {worker}, 0, batch))")
}

fn others_are_gone(worker: u32) -> String {
    format!("SUM(worker <> {worker} AND {IS_LIVE}) = 0")
}
