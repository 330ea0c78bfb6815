//! The state of a connection in a hand-over, generated from `proto/packed.proto`.

include!(concat!(env!("OUT_DIR"), "/ringgate.packed.rs"));
