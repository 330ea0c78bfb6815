//! ringgate's wire protocol: the frames, their framing on TCP, and the client's half of the rules.
//!
//! [`wire`] has the frames as generated types, and [`framing`] puts them on a byte stream. [`scan`] reads and writes the
//! most frequent frames without allocating. [`client`] is the state machine that a client library wraps in sockets.
//!
//! Nothing here does I/O or reads a clock. Callers hand in bytes and [`Now`].

pub mod client;
pub mod framing;
pub mod scan;
pub mod wire;

mod address;
mod numbers;

pub use address::{Address, AddressError, Id, IdError};
pub use numbers::{Cid, Now, Position, Seq};

/// The version of the protocol that this crate speaks.
pub const VERSION: u32 = 1;
