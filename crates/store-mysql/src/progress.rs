//! How far a writer has committed. The committer's thread and those of the pipeline share it.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ringgate_core::ledger::Epoch;
use ringgate_store::{CommitMarker, EpochWatermarks, Error};

use super::connection::SqlConnection;
use super::durable::DurableState;
use super::lease::Lease;

/// A connection of the pipeline is closed after this long without a commit, well before the server would close it.
const LONGEST_IDLE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct SharedProgress(Arc<Mutex<Progress>>);

pub struct Progress {
    /// The lease as of the last confirmed batch.
    pub lease: Lease,
    /// How many batches the other writers had when this one was last found to be alone.
    pub other_batches: u64,
    pub durable: Arc<DurableState>,
    pub commit_marker: CommitMarker,
    /// Only a gateway's first writer has these. It keeps count of all batches that the gateway has served.
    pub watermarks: Option<EpochWatermarks>,
    /// The pipeline's connections between two of their commits, each with the time of its last. They are kept here so that
    /// the committer can close them.
    pub idle_connections: Vec<(SqlConnection, Instant)>,
}

impl SharedProgress {
    pub fn new(lease: Lease, commit_marker: CommitMarker, watermarks: Option<EpochWatermarks>) -> Self {
        let durable = Arc::default();
        let progress =
            Progress { lease, other_batches: 0, durable, commit_marker, watermarks, idle_connections: Vec::new() };
        Self(Arc::new(Mutex::new(progress)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Progress> {
        self.0.lock().expect("no holder panics")
    }
}

impl Progress {
    pub fn close_long_idle_connections(&mut self) {
        self.idle_connections.retain(|(_, since)| since.elapsed() < LONGEST_IDLE);
    }

    pub fn take_idle_connection(&mut self) -> Option<SqlConnection> {
        self.close_long_idle_connections();
        self.idle_connections.pop().map(|(connection, _)| connection)
    }

    /// Notes that the server has confirmed `lease`, and lets the readers show its batches.
    pub fn confirm(&mut self, mut lease: Lease) -> Result<(), Error> {
        // The readers may have seen more batches of other gateways than this lease knows of.
        lease.other_batches = self.durable.lease().map_or(lease.other_batches, |seen| seen.other_batches);
        self.lease = lease;
        self.commit_marker.note(&lease)?;
        if let Some(watermarks) = &mut self.watermarks {
            watermarks.note(Epoch(lease.epoch), lease.other_batches + lease.batch)?;
        }
        self.durable.set_lease(Some(lease));
        Ok(())
    }
}
