//! What the thread that runs a hand-over tells a shard to do, and what it gets back.

use std::io;
use std::os::fd::OwnedFd;

use crossbeam_channel::Sender;
use ringgate_core::shard::Packed;

/// The commands stand in the order in which they come. `Resume` may come at any point.
pub enum HandoverCommand {
    /// Stop accepting and reading, so that what is with the store comes back.
    Freeze,
    /// Say whether the shard has settled. With `is_late`, first fail the requests that are left.
    Check {
        is_late: bool,
        is_settled: Sender<bool>,
    },
    /// Recall the sends in flight, and then wait for the next command instead of the ring.
    StandStill,
    /// Pack the connections, in chunks of at most this many.
    Pack(usize, Sender<io::Result<Chunk>>),
    /// The successor has taken over. What it could not take is drained until the clock reads this.
    Leave {
        until_ms: u64,
    },
    Resume,
}

/// Connections, each with a copy of its descriptor.
pub struct Chunk {
    pub connections: Vec<Packed>,
    pub sockets: Vec<OwnedFd>,
}
