//! tokio, for all that is off the shards' threads.

use anyhow::Context;
use ringgate_ring::host::usable_cores;
use tokio::runtime::{Builder, Runtime};

const CORES_PER_THREAD: usize = 4;
const MOST_THREADS: usize = 8;

/// It has no threads of its own, and runs on whichever blocks on it.
pub fn new() -> anyhow::Result<Runtime> {
    Builder::new_current_thread().enable_all().build().context("cannot start tokio")
}

/// Makes the runtime of the API or of the callbacks. On a large host it has threads for its tasks.
pub fn for_host() -> anyhow::Result<Runtime> {
    match (usable_cores() / CORES_PER_THREAD).min(MOST_THREADS) {
        0 | 1 => new(),
        threads => {
            Builder::new_multi_thread().worker_threads(threads).enable_all().build().context("cannot start tokio")
        }
    }
}
