//! TLS 1.3 after the handshake: [`Records`] seals and opens a server's records, and [`TicketKeys`] its session tickets.
//!
//! rustls keeps about 3.7 KB for a connection, and cannot pass one to another process. This crate keeps only the two
//! traffic secrets with their keys and sequence numbers. It does no I/O, and all its cryptography is aws-lc's. Section
//! numbers in its comments are those of RFC 8446.
//!
//! Invariants:
//! - A sequence number is used up before its record is sealed, so one [`Records`] never uses a nonce twice.
//! - [`Records`] cannot be cloned. Only [`Records::state`] gives a copy, and of the two only one may ever seal again.
//! - Secrets and keys are wiped when they are replaced or dropped.

#![forbid(unsafe_code)]

mod error;
mod keys;
mod records;
mod tickets;

#[cfg(test)]
mod tests;

pub use error::Error;
pub use records::{Direction, Flow, Records, State, record_length};
pub use tickets::{TICKET_LIFETIME_S, TicketKeys};
