//! The reason for which a connection ends.

use ringgate_protocol::wire::{Code, Problem};

/// Why a connection ends, and how its transport says so.
#[derive(Debug)]
pub struct Fault {
    pub problem: Problem,
    /// An HTTP status or a WebSocket close code, where the problem's own code is not exact enough.
    pub(super) status: Option<u16>,
}

impl Fault {
    pub(super) fn new(status: u16, code: Code, reason: impl Into<String>) -> Self {
        Self { problem: Problem::new(code, reason), status: Some(status) }
    }
}

impl From<Problem> for Fault {
    fn from(problem: Problem) -> Self {
        Self { problem, status: None }
    }
}
