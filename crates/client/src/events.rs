//! The app's end of the feed.

use std::sync::Arc;

use crate::shared::Handle;
use crate::{Error, Event};

/// What arrives for the app, in order.
///
/// An event is acked, and the saved cursor passes it, only once the app has finished with it. The app says so by
/// asking for the next one, or with [`finish`](Self::finish).
pub struct Events(pub(crate) Arc<Handle>);

impl Events {
    /// Finishes with the event before, and waits for the next. No event is lost if the future is dropped.
    ///
    /// It fails only when the client has ended, and from then on.
    pub async fn next(&mut self) -> Result<Event, Error> {
        let shared = &self.0.0;
        // This yields now and then. Otherwise a long feed would keep the driver's task from running on this thread.
        tokio::task::coop::consume_budget().await;
        let mut woken = shared.wake_app.notified();
        shared.change(|state, now| state.device.finish_event(now));
        loop {
            {
                let mut state = shared.lock();
                if !state.is_closing
                    && let Some(event) = state.device.next_event(shared.now())
                {
                    return Ok(event);
                }
                state.check_running()?;
            }
            woken.await;
            woken = shared.wake_app.notified();
        }
    }

    /// Finishes with the last event, and acks it at once. Call it before closing, or that event will come again.
    pub fn finish(&mut self) {
        self.0.0.change(|state, now| {
            state.device.finish_event(now);
            state.device.acknowledge();
        });
    }
}
