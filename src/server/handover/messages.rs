//! What the two processes say. Other versions read it, so no field is ever renumbered.

use prost::{Message, Oneof};
use ringgate_core::shard::Packed;
use ringgate_store_mysql::Marks;

/// Raised only by a change that an older process would misread. A newer one goes on reading the older versions.
pub const VERSION: u32 = 1;

#[derive(Message)]
pub struct Frame {
    #[prost(oneof = "Word", tags = "1, 2, 3, 4, 5, 6, 7")]
    pub word: Option<Word>,
}

#[derive(Oneof)]
pub enum Word {
    #[prost(message, tag = "1")]
    Offer(Offer),
    #[prost(message, tag = "2")]
    Lent(Lent),
    #[prost(message, tag = "3")]
    Connections(Connections),
    #[prost(message, tag = "4")]
    End(()),
    #[prost(message, tag = "5")]
    Go(()),
    #[prost(message, tag = "6")]
    Proceed(()),
    /// From either, at any point before `Go`, with the reason.
    #[prost(string, tag = "7")]
    GiveUp(String),
}

#[derive(Message)]
pub struct Offer {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(uint64, tag = "2")]
    pub sessions: u64,
    #[prost(bool, tag = "3")]
    pub is_on_mysql: bool,
    #[prost(uint32, tag = "4")]
    pub store_format: u32,
    #[prost(fixed64, tag = "5")]
    pub epoch: u64,
}

#[derive(Message)]
pub struct Lent {
    /// How far the other gateways' commits have reached the connections.
    #[prost(btree_map = "uint32, uint64", tag = "1")]
    pub marks: Marks,
}

#[derive(Message)]
pub struct Connections {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Packed>,
}
