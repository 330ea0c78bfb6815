//! The messages of a backup, generated from `proto/backup.proto`.

include!(concat!(env!("OUT_DIR"), "/ringgate.backup.rs"));
