//! tokio, for all that is off the shards' threads.

use anyhow::Context;
use tokio::runtime::{Builder, Runtime};

/// It has no threads of its own, and runs on whichever blocks on it.
pub fn new() -> anyhow::Result<Runtime> {
    Builder::new_current_thread().enable_all().build().context("cannot start tokio")
}
