//! What can be wrong with a record, and the alert that says so.

/// Why a connection's records cannot be read any further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("a record cannot be decrypted")]
    Undecryptable,
    #[error("a record is too long")]
    TooLong,
    #[error("{0}")]
    Unexpected(&'static str),
    #[error("{0} is malformed")]
    Malformed(&'static str),
    #[error("a KeyUpdate has a request that is neither 0 nor 1")]
    UnknownRequest,
    #[error("the client has sent alert {0}")]
    Alert(u8),
}

impl Error {
    /// The description of the alert that answers this error (6.2). The peer's own alert gets no answer.
    pub(crate) fn alert(self) -> Option<u8> {
        match self {
            Self::Unexpected(_) => Some(10),
            Self::Undecryptable => Some(20),
            Self::TooLong => Some(22),
            Self::UnknownRequest => Some(47),
            Self::Malformed(_) => Some(50),
            Self::Alert(_) => None,
        }
    }
}
