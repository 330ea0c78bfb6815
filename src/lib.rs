//! The gateway behind the `ringgate` command. `docs/architecture.md` has the map.
//!
//! This is not a public API. It shows only what the two commands, the tests and the benchmarks need.

#[doc(hidden)]
pub mod auth;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod clock;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod pem;

mod api;
mod cluster;
mod driver;
mod ids;
mod jobs;
mod ledger;
mod metrics;
mod queue;
mod ranking;
mod runtime;
mod server;
mod shard;
mod snowflake;
mod store;
mod transport;

/// For `benches/micro`.
#[doc(hidden)]
pub mod internals {
    pub use crate::ledger::counters::Counter;
    pub use crate::ledger::jobs::{Destination, Job, Scan};
    pub use crate::ledger::{
        Content, Conversation, ConversationHead, DeviceKey, Entry, Epoch, Found, Holder, Mark, Member, Outcome, Read,
        SendRequest, Source, Stamp, Standing, State, StoredPost, StoredSend, Ticket, Write, apply,
    };
    pub use crate::shard::{Homes, Order, Room, Rules, Shard, Wheel};
    pub use crate::snowflake::Snowflakes;
    pub use crate::transport::{Format, Wire};
}

#[cfg(test)]
mod fuzzing;
#[cfg(test)]
mod simulation;
