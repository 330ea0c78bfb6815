//! The crate's one error. The commands exit with code 2 when they meet it.

/// Settings that cannot be used. The text says where they are wrong and what would be right.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);
