//! What a call can fail with. Whatever is worth trying again is tried again, and is not here.

use std::io;
use std::sync::Arc;

use crate::Problem;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This call was refused, by the gateway or by the client's own checks and bounds. The client goes on.
    #[error("refused with {0}")]
    Refused(Problem),
    /// The app cancelled this send.
    #[error("the send was cancelled{}", if *.may_be_stored { ", but an earlier try may have stored it" } else { "" })]
    Cancelled {
        /// Whether a try before that ended with no clear answer.
        may_be_stored: bool,
    },
    /// The client has stopped for good, as when its device logged in elsewhere.
    #[error("stopped by {0}")]
    Stopped(Problem),
    /// The client was closed, or its runtime has ended.
    #[error("the client is closed")]
    Closed,
    /// The state could not be loaded or saved. The client has stopped, since it could no longer keep its promises.
    #[error("the client's saved state: {0}")]
    Storage(Arc<io::Error>),
    /// The options cannot be used.
    #[error("{0}")]
    Options(String),
}

impl Error {
    pub(crate) fn storage(error: io::Error) -> Self {
        Self::Storage(Arc::new(error))
    }
}
