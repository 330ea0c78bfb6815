//! What tests of the ledger and of stores share: a store in memory, builders of requests, and random workloads.

mod builders;
mod store;
mod workload;

pub use builders::*;
pub use store::{EPOCH, Memory};
pub use workload::*;
