//! Why a callback failed, and how much that says about the request itself.

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub cause: Cause,
    /// The reason, for people to read. It never quotes the URL, which may contain a secret.
    pub reason: String,
    /// The pause that the answer's `Retry-After` asks for.
    pub retry_after_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// No connection was made, so the backend has not seen the request.
    Unreachable,
    /// The backend's clock is far from the gateway's, so it may have refused the signature's timestamp.
    ClockSkew,
    /// The backend answered 429 or 503.
    Busy,
    /// The backend answered 413.
    TooLarge,
    /// 400, 415 or 422: the backend objects to the content.
    Rejected,
    /// A 2xx whose body gives no decision.
    Undecided,
    /// Any other status, a timeout or a broken connection.
    Other,
}

impl Failure {
    pub fn new(cause: Cause, reason: impl Into<String>) -> Self {
        Self { cause, reason: reason.into(), retry_after_ms: None }
    }
}
