//! Messages before they are stored: the checks that need no store, and the form in which the backend sends one.

use ringgate_protocol::wire::{Code, Problem, send::Body};
use ringgate_protocol::{Address, Id};

use super::stored::delayed_message::When;

/// A message that the backend sends through the API.
#[derive(Clone, Debug)]
pub struct BackendMessage {
    pub from: Option<Id>,
    pub to: Address,
    pub body: Body,
    /// When to store the message, if not at once. Until then it waits as a job.
    pub when: Option<When>,
}

/// The `Idempotency-Key` of an API request, which makes that request safe to repeat.
#[derive(Clone, Debug)]
pub struct IdempotencyKey {
    pub key: String,
    /// A hash of the request, which tells a repeat from another use of the key.
    pub digest: u128,
}

/// The checks that all messages and signals share, in the protocol's order.
pub fn check_message(to: &str, body: Option<&[u8]>, max_bytes: usize) -> Result<Address, Problem> {
    let to = to.parse().map_err(|error| Problem::new(Code::Invalid, format!("to: {error}")))?;
    let body = body.ok_or_else(|| Problem::new(Code::Invalid, "there is no body: set text or data"))?;
    if body.len() > max_bytes {
        let reason = format!("a body of {} bytes is over the limit of {max_bytes}", body.len());
        return Err(Problem::new(Code::TooLarge, reason));
    }
    Ok(to)
}

pub fn may_not_send(to: &Address) -> Problem {
    let reason = match to {
        Address::Channel(_) => "the token's publish claim does not cover this channel, or it does not allow sending",
        Address::User(_) | Address::Group(_) => "the token does not allow sending",
    };
    Problem::new(Code::Forbidden, reason)
}
