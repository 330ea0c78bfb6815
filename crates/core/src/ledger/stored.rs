//! The types that stores, backups and other gateways keep encoded, generated from `proto/stored.proto`.

include!(concat!(env!("OUT_DIR"), "/ringgate.stored.rs"));
