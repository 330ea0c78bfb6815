//! How a store fails.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the store has gone back in time: {0}. Acknowledged messages may be missing. Restore a newer copy, or run \
         `ringgate store new-epoch` to go on with this one"
    )]
    Behind(String),
    #[error("the store is in format {0}, which a newer ringgate wrote; run that version")]
    Newer(u32),
    #[error("the store is damaged: {0}. Restore a backup")]
    Damaged(String),
    #[error("the store is closed after a failure")]
    Closed,
    /// Nothing was written, and the store stays open.
    #[error("the store's disk is full")]
    DiskFull,
    /// Nothing was written, and the same batch may pass if it is loaded again.
    #[error("{0}")]
    Conflict(String),
    /// The store cannot be used, and waiting will not help. The text says what will.
    #[error("{0}")]
    Unusable(String),
    /// The store is in use by a gateway that this one cannot serve beside. If `lease_until` stays the same, that
    /// gateway is no longer running.
    #[error("{reason}")]
    Taken { reason: String, lease_until: String },
    #[error(transparent)]
    ShorterRetention(#[from] ringgate_core::ledger::Shorter),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<prost::DecodeError> for Error {
    fn from(error: prost::DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}
