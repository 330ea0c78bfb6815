//! A gateway's second writer, for the backend's large batches.
//!
//! It leases a worker number of its own, so the tables see it as they see another gateway. It has the same holder as the
//! gateway's first writer, so the gateway does not count it as a peer, nor read its commits back.

use std::path::Path;

use ringgate_store::{CommitMarker, Error};

use super::acquire::{self, Applicant, Kind};
use super::connection::{Purpose, Server, SqlConnection};
use super::durable::DurableState;
use super::fingerprint::ConfigFingerprint;
use super::lease::Lease;

pub const COMMIT_MARKER_FILE: &str = "mysql-lease-bulk";

/// Connects, and leases a number beside the first writer's.
pub fn acquire(
    server: &Server,
    first: &DurableState,
    known: Option<Lease>,
    fingerprint: &ConfigFingerprint,
) -> Result<(SqlConnection, Lease), Error> {
    let (first_lease, mut connection) = (first.lease()?, server.connect(Purpose::Committing)?);
    let applicant = Applicant { known, holder: first_lease.holder, fingerprint, kind: Kind::Bulk { first_lease } };
    let lease = acquire::lease(&mut connection, &applicant)?;
    Ok((connection, lease))
}

/// Returns the second writer's lease as of its last commit, if it has ever made one.
pub fn last_lease(data_dir: &Path) -> Option<Lease> {
    CommitMarker::peek(&data_dir.join(COMMIT_MARKER_FILE))
}
