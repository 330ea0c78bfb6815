//! What a turn asks of the world.

use ringgate_protocol::wire::Code;

use super::{HookRequest, Key, Relay, RouteUpdate};
use crate::ledger::{Read, Write};
use crate::transport::Handshake;

#[derive(Default)]
pub struct Effects {
    pub orders: Vec<(Key, Order)>,
    pub writes: Vec<Write>,
    pub reads: Vec<Read>,
    pub screenings: Vec<HookRequest>,
    /// Signals for users of other shards, each with its shard.
    pub relays: Vec<(u32, Relay)>,
    /// For the rest of the fleet, if there may be one.
    pub moves: Vec<RouteUpdate>,
    pub signals_abroad: Vec<Relay>,
    /// How many more sockets there are descriptors for, or 0 while no new ones are wanted.
    pub accept_room: usize,
    pub tally: TurnMetrics,
}

/// What to do with a socket.
#[derive(Debug, PartialEq)]
pub enum Order {
    Read(bool),
    /// Answered by `handle_flushed`.
    Send(Vec<u8>),
    /// Answered by `handle_recalled`, unless the send ends first.
    Recall,
    ShutDown,
    /// Answered by `handle_released`, as `Detach` is.
    Close,
    Detach,
}

/// What happened, for the metrics.
#[derive(Default)]
pub struct TurnMetrics {
    pub logins: u64,
    pub history_resets: u64,
    pub events_sent: u64,
    pub posts_sent: u64,
    pub signals_sent: u64,
    pub signals_dropped: u64,
    pub signals_offline: u64,
    pub refusals: Vec<Code>,
    pub goodbyes: Vec<Code>,
    pub handshakes: Vec<Handshake>,
}
