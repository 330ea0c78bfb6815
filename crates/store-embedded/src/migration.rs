//! Brings a store of format 1 to format 2.
//!
//! Its records stay as they are. The migration adds the revocations that those of devices imply, and starts the store
//! clock. Both are one commit, so a kill leaves the store whole in one format or the other.

use std::time::{Duration, Instant};

use ringgate_core::ledger::Record;
use ringgate_store::backup::ImpliedRevocations;
use ringgate_store::{Error, FORMAT};

use super::engine::Engine;
use super::keys::{self, ParsedKey};
use super::records::{Number, decode};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// The time is checked once for this many keys.
const KEYS_PER_LOOK: usize = 4096;

/// Returns the records that format 2 needs and the store lacks. It reads the keys of all users, and adds none.
pub fn missing_records(engine: &Engine) -> Result<Vec<Record>, Error> {
    tracing::info!("migrating the store to format {FORMAT}");
    engine.flush()?;
    let (snapshot, mut implied) = (engine.snapshot(), ImpliedRevocations::default());
    let mut report_at = Instant::now() + PROGRESS_INTERVAL;
    for (count, found) in snapshot.flushed_after(Some(keys::USERS.into())).enumerate() {
        let (key, value) = found?;
        if keys::expiring(&key).is_none()
            && let ParsedKey::Revocation(holder) = keys::parse(&key)?
        {
            implied.add(&holder, decode::<Number>(&value)?.number);
        }
        if count % KEYS_PER_LOOK == 0 && Instant::now() >= report_at {
            tracing::info!("migrating the store: {}% done", keys::percent_of_users_before(&key));
            report_at = Instant::now() + PROGRESS_INTERVAL;
        }
    }
    Ok(implied.into_records())
}
