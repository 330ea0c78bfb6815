//! The device, behind the one lock that the app's handles and the driver share. It is never held across an await.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use ringgate_protocol::Now;
use ringgate_protocol::client::device::Device;
use ringgate_protocol::wire::server_frame::Kind;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::Error;

pub struct Shared {
    state: Mutex<State>,
    pub origin: Instant,
    pub wake_driver: Notify,
    /// Wakes the app when there may be an event, or the client has ended.
    pub wake_app: Notify,
}

pub struct State {
    pub device: Device,
    /// The callers that wait for an answer, by the tag of their call.
    pub callers: HashMap<u64, oneshot::Sender<Result<Kind, Error>>>,
    pub is_closing: bool,
    pub ended: Option<Error>,
}

/// The app's handle on a client, which its `Client`s and its `Events` share. The client closes when it is dropped.
pub struct Handle(pub Arc<Shared>);

impl Shared {
    pub fn new(device: Device) -> Self {
        let state = Mutex::new(State { device, callers: HashMap::new(), is_closing: false, ended: None });
        Self { state, origin: Instant::now(), wake_driver: Notify::new(), wake_app: Notify::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn now(&self) -> Now {
        let unix_ms = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64);
        Now { ms: self.origin.elapsed().as_millis() as u64, unix_ms }
    }

    /// Makes a change for the app, which the driver then acts on.
    pub fn change<T>(&self, change: impl FnOnce(&mut State, Now) -> T) -> T {
        let result = change(&mut self.lock(), self.now());
        self.wake_driver.notify_one();
        result
    }

    /// Ends the client. If it has ended already, the first cause is kept.
    pub fn end(&self, cause: Error) {
        let mut state = self.lock();
        let cause = state.ended.get_or_insert(cause).clone();
        state.callers.drain().for_each(|(_, caller)| _ = caller.send(Err(cause.clone())));
        self.wake_app.notify_waiters();
    }
}

impl State {
    pub fn check_running(&self) -> Result<(), Error> {
        self.ended.clone().or(self.is_closing.then_some(Error::Closed)).map_or(Ok(()), Err)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.change(|state, _| state.is_closing = true);
    }
}
