//! ringgate's wire protocol: the frames, their framing on TCP, and the client's half of the rules.
//!
//! Nothing here does I/O or reads a clock. Callers hand in bytes and [`Now`].

pub mod client;
pub mod framing;
#[doc(hidden)]
pub mod scan;
pub mod wire;

mod address;
mod numbers;

pub use address::{Address, AddressError, Id, IdError};
pub use numbers::{Cid, Now, Position, Seq};

/// The version of the protocol that this crate speaks.
pub const VERSION: u32 = 1;
