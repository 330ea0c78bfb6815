//! The threads of a store: the committer, with readers and a sweeper beside it. The committer has a `pipeline` behind
//! it, and on MySQL a thread for `bulk` writes beside it.
//!
//! Shards and the API hand requests to a [`Handle`] and never wait. Outcomes come back through a
//! [`ringgate_store::OutcomeSink`].

mod bulk;
mod committing;
mod handle;
mod pipeline;
mod reading;
mod start;

use std::io;
use std::thread::{self, JoinHandle};

pub use handle::{Handle, Status};
pub use start::start;

fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(run)
}
