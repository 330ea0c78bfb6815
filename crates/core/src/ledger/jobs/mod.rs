//! Work for later: tasks, delayed messages, transactions and the hooks' events. All are [`Job`]s.
//!
//! A job waits at a [`Destination`], in the order of its time. One gateway at a time leases a destination, claims the
//! jobs of the next seconds, and settles each when it has run.
//!
//! Invariants:
//! - A job changes only from the state in which the same commit found it. So a delayed message is stored once and a
//!   transaction has one verdict, even if two gateways believe that they hold the lease.
//! - The holder has been handed every waiting job before its destination's `next`.
//! - Events wait in the order of their commits, whatever the clocks say.

mod claims;
mod commands;
mod destination;
mod events;
mod filing;
mod job;
mod loading;
mod queries;
mod queues;
mod rescheduling;
mod tasks;
mod transactions;

pub use claims::{CLOCK_MARGIN_MS, Scan};
pub use commands::*;
pub use destination::*;
pub use events::{EVENT_BYTES, WantedEvents};
pub use job::*;
pub(super) use loading::{Jobs, letters_of, load_named};
pub(super) use queries::find;
pub use queries::{JobQuery, Listing};
