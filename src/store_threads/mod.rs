//! The threads of a store: one committer for all writes, with readers and a sweeper beside it.
//!
//! Shards and the API hand requests to a [`Handle`] and never wait. Outcomes come back through a
//! [`ringgate_store::OutcomeSink`].

mod handle;
mod threads;

pub use handle::{Handle, Status};
pub use threads::start;
