//! Keeps a row that another session has locked from holding up every write.
//!
//! A batch whose lock wait times out is tried again, and nothing else is committed meanwhile. So after a few such waits
//! batches stop waiting for a while. The committer then halves them quickly, and refuses only the writes that need the
//! row.

use std::time::{Duration, Instant};

/// The error codes of a lock wait that timed out, and of MySQL's refusal of `NOWAIT`. MariaDB uses the first for both.
pub const LOCK_ERRORS: [u16; 2] = [1205, 3572];
pub const NO_WAIT: &str = "FOR UPDATE NOWAIT";
const WAITS_IN_A_ROW: u32 = 3;

/// Counts the lock errors on the committer's connection.
pub struct LockWaits {
    /// How long batches go without waiting.
    period: Duration,
    /// When the first error since the last commit came, and how many there have been.
    errors: Option<(Instant, u32)>,
    no_wait_until: Instant,
}

impl LockWaits {
    pub fn new(period: Duration) -> Self {
        Self { period, errors: None, no_wait_until: Instant::now() }
    }

    /// Returns the clause that ends a locking read.
    pub fn clause(&self) -> &'static str {
        if self.is_waiting() { "FOR UPDATE" } else { NO_WAIT }
    }

    /// Whether a statement waits for a locked row, as usual.
    pub fn is_waiting(&self) -> bool {
        Instant::now() >= self.no_wait_until
    }

    pub fn note_commit(&mut self) {
        self.errors = None;
    }

    /// Counts a lock error. Returns false if a retry is no use: `NOWAIT` has not helped, so a table or the whole server
    /// is locked.
    pub fn note_error(&mut self) -> bool {
        let now = Instant::now();
        let (since, count) = self.errors.get_or_insert((now, 0));
        *count += 1;
        if *count >= WAITS_IN_A_ROW && now >= self.no_wait_until {
            self.no_wait_until = now + self.period;
        }
        *count <= WAITS_IN_A_ROW || now - *since < self.period * 2
    }
}
