//! The future of a call. It has a name so that it borrows nothing, and apps can keep it or spawn it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use ringgate_protocol::wire::server_frame::Kind;
use tokio::sync::oneshot;

use crate::{Code, Error, Problem, Sent};

/// The outcome of a call that is already queued. To drop it does not take the call back, but
/// [`Client::cancel`](crate::Client::cancel) does so for a send.
#[must_use = "only the answer tells whether the call succeeded"]
pub struct Answer<T> {
    pub(crate) queued: Result<Queued, Error>,
    pub(crate) pick: fn(Kind) -> Option<T>,
}

pub(crate) struct Queued {
    pub tag: u64,
    pub outcome: oneshot::Receiver<Result<Kind, Error>>,
}

impl Answer<Sent> {
    /// Returns the send's id, for [`Client::cancel`](crate::Client::cancel). A send that could not be queued has none.
    pub fn id(&self) -> Option<u64> {
        self.queued.as_ref().ok().map(|queued| queued.tag)
    }
}

impl<T> Future for Answer<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let queued = self.queued.as_mut().map_err(|error| error.clone())?;
        let kind = ready!(Pin::new(&mut queued.outcome).poll(context)).unwrap_or(Err(Error::Closed))?;
        let unfit = || Error::Refused(Problem::new(Code::BadFrame, "the gateway's answer is of the wrong kind"));
        Poll::Ready((self.pick)(kind).ok_or_else(unfit))
    }
}
