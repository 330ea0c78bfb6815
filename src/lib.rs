//! The gateway behind the `ringgate` command. `docs/architecture.md` has the map.
//!
//! This is not a public API. It shows only what the two commands and the tests need.

#[doc(hidden)]
pub mod auth;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod clock;
#[doc(hidden)]
pub mod config;

mod api;
mod driver;
mod ids;
mod ledger;
mod metrics;
mod server;
mod shard;
mod store;
mod transport;

#[cfg(test)]
mod simulation;
