//! What every store has to provide, and all that can be written once for them: the committer, backups, and the checks
//! that a store has not gone back in time.
//!
//! A store comes in [`Parts`]: a [`Writer`] for the committer, a [`Syncer`] for its pipeline, [`Reader`]s, and a
//! [`Sweeper`]. The gateway gives each a thread.
//!
//! Invariants:
//! - No outcome and no read shows a batch before it is synced.
//! - One user's writes are committed in the order in which they were handed in.

pub mod backup;

mod backlog;
mod commit_marker;
mod committer;
mod error;
mod in_doubt;
mod overlay;
mod pipeline;
mod recent;
mod retention;
mod watermarks;

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use ringgate_core::ledger::{Changes, Epoch, Outcome, Read, Source};
use ringgate_core::snowflake::Snowflakes;

pub use backlog::Weight;
pub use commit_marker::CommitMarker;
pub use committer::{Committer, NO_SPACE, SoleWriter, Step};
pub use error::Error;
pub use pipeline::{Commit, Finished, MOST_IN_FLIGHT, Publish, PublishStage, SyncStage, Synced, Syncer};
pub use retention::{RetentionChange, RetentionStore};
pub use watermarks::{EpochWatermarks, Watermarks};

/// The format that this version writes: of the embedded store, of the tables in MySQL, and of an export.
pub const FORMAT: u32 = 2;

/// How many kinds of reader there are: for logins and pages, for queries, and for lists of conversations and jobs,
/// which can cost more than they return. Each kind has its own threads, so a slow kind delays no faster one.
pub const READER_KINDS: usize = 3;

/// For each worker number, the last batch that a gateway has seen of a store which several gateways write to. An
/// upgrade passes this on, so that the new process misses no commit. It is empty for a store of one gateway.
pub type SeenBatches = BTreeMap<u32, u64>;

/// An open store, in the pieces that its threads take.
pub struct Parts<W, R, S> {
    pub writer: W,
    pub syncer: Box<dyn Syncer + Send>,
    pub sharing: Sharing<W>,
    /// The readers, at least one of each kind.
    pub readers: [Vec<R>; READER_KINDS],
    pub sweeper: S,
}

/// Whether others can write to a store too.
pub enum Sharing<W> {
    Exclusive,
    /// The store orders its writers by locks. This opens another writer, beside the first and in its epoch.
    Shared(Box<dyn FnMut() -> Result<W, Error> + Send>),
}

/// The disk of a store that is on this host.
#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub store_bytes: u64,
    pub disk_bytes: u64,
    pub free_bytes: u64,
    /// The free space that sends may not use.
    pub reserve_bytes: u64,
    /// How long commits have been held back since the last report, because flushes or merges were behind.
    pub throttled: Duration,
}

/// The committer's side of a store. A batch loads its state from what `begin` gives, and ends with `commit`,
/// `confirm_reads` or `roll_back`.
pub trait Writer {
    /// The store gets an empty commit this often, which keeps the store clock going while nobody sends.
    fn keep_alive_interval(&self) -> Duration;

    fn epoch(&self) -> Epoch;

    /// The latest time of the store clock that is known to be stored.
    fn store_ms(&self) -> u64;

    /// Returns a generator of message ids that continue above the stored ceiling.
    fn ids(&self) -> Snowflakes;

    /// Whether this is the store's only writer at present. The next batch may then be loaded from a cache, and be built on
    /// batches that are not synced yet. If another writer has come in between, the batch ends with a conflict.
    ///
    /// It turns false only in `roll_back` and `reopen`, and true only at the end of a `commit`.
    fn is_alone(&self) -> bool {
        true
    }

    /// Takes the place of the empty commit while batches are in the pipeline.
    fn refresh(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn begin(&mut self) -> Result<impl Source<Error = Error>, Error>;

    /// Writes the changes atomically, and returns once they are synced. After any error but a conflict or a full disk it
    /// is unknown whether they were written.
    fn commit(&mut self, changes: &Changes) -> Result<(), Error>;

    /// Ends a batch that has nothing to write, once all that it has read is known to be current and synced.
    fn confirm_reads(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Ends a batch that has met a conflict, here or in the [`Syncer`].
    fn roll_back(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Measures the store's disk. It is `None` for a store on another server, and for a closed one.
    fn space(&mut self) -> Option<Space> {
        None
    }

    /// Releases the store, so that another process can open it. Only `reopen` may follow.
    fn close(&mut self) {}

    /// Starts again from what is really stored, after any error. The epoch and the ids may have changed by then.
    fn reopen(&mut self) -> Result<(), Error>;
}

/// One reader's side of a store.
pub trait Reader: Send + 'static {
    /// Returns one outcome for each read, in any order.
    fn read(&mut self, reads: &[Read]) -> Result<Vec<Outcome>, Error>;

    /// Releases what the last `read` still holds. It is called once the outcomes are on their way, so they do not wait for it.
    fn finish(&mut self) {}
}

/// Frees what has expired.
pub trait Sweeper: Send + 'static {
    /// Frees a little, and returns how long to wait before the next step.
    fn step(&mut self) -> Result<Duration, Error>;
}

/// Carries outcomes to those they are for, in order. It may wait for room.
pub trait OutcomeSink: Clone + Send + 'static {
    fn deliver(&self, outcomes: Vec<Outcome>);
}

/// A random number from the operating system, for epochs and other ids.
pub fn random() -> Result<u64, Error> {
    getrandom::u64().map_err(|error| io::Error::other(error.to_string()).into())
}
