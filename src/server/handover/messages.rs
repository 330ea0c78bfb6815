//! The messages of a hand-over, generated from `proto/handover.proto`.

include!(concat!(env!("OUT_DIR"), "/ringgate.handover.rs"));

pub use frame::Body;

/// The version of the hand-over. Only a change that an older process would misread raises it, and a newer process goes
/// on reading the older versions. One of version 1 would take a TLS connection for a plain one.
pub const VERSION: u32 = 2;
