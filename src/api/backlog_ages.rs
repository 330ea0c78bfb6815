//! Measures the age of the oldest transaction that has no verdict and of the oldest event that waits, for `/metrics`.
//!
//! The ages are read from the store, since any gateway of a cluster may have made or finished those.

use std::time::{Duration, Instant};

use ringgate_core::clock;
use ringgate_core::ledger::ask::{GetOldestEvents, ListUndecided};

use super::backend::Backend;
use super::failure::Failure;

const INTERVAL: Duration = Duration::from_secs(5);
/// The pause is at least this many times as long as a round took, so a large backlog gets a small share of a reader.
const REST_FACTOR: u32 = 20;

/// Runs for ever. While the store fails, the series keep their last values.
pub async fn measure(backend: &Backend) {
    let mut pause = INTERVAL;
    loop {
        tokio::time::sleep(pause).await;
        if let Ok(oldest) = backend.store_client.ask(GetOldestEvents).await {
            let age_ms = oldest.map_or(0, |job| clock::unix_ms().saturating_sub(job.due_ms));
            backend.metrics.oldest_waiting_event.set((age_ms / 1000) as i64);
        }
        let started = Instant::now();
        if let Ok(age_ms) = oldest_undecided_ms(backend).await {
            backend.metrics.oldest_undecided_transaction.set((age_ms / 1000) as i64);
            pause = INTERVAL.max(started.elapsed() * REST_FACTOR);
        }
    }
}

async fn oldest_undecided_ms(backend: &Backend) -> Result<u64, Failure> {
    let (mut oldest_ms, mut after) = (0, None);
    loop {
        let jobs = backend.store_client.ask(ListUndecided { after }).await?;
        let Some(last) = jobs.last() else {
            return Ok(oldest_ms);
        };
        after = Some((last.destination.clone(), last.place()));
        // A transaction's `due_ms` is the time of its first check.
        let ages_ms = jobs.iter().map(|job| (clock::unix_ms() + backend.first_check_ms).saturating_sub(job.due_ms));
        oldest_ms = ages_ms.fold(oldest_ms, u64::max);
    }
}
