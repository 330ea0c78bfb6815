//! The messages that go through Redis, generated from `proto/cluster.proto`.

include!(concat!(env!("OUT_DIR"), "/ringgate.cluster.rs"));
