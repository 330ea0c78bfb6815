//! The client's task. It does the device's I/O, a turn at a time: first the saving, then the outputs.

use std::future::pending;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use ringgate_protocol::client::device::{Output, Saved};
use ringgate_protocol::client::discovery::Entry;
use ringgate_protocol::wire::{ServerFrame, server_frame::Kind};
use tokio::time::{sleep, timeout};

use crate::connection::{Connection, Endpoint};
use crate::fleet::Fleet;
use crate::shared::Shared;
use crate::tokens::{self, Tokens};
use crate::{Error, Storage};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_SLEEP: Duration = Duration::from_hours(1);

pub struct Driver {
    shared: Arc<Shared>,
    destination: Destination,
    tokens: Tokens,
    storage: Option<Box<dyn Storage>>,
    link: Link,
}

pub enum Destination {
    Gateway(Endpoint),
    Fleet(Box<Fleet>),
}

enum Link {
    None,
    /// The client is waiting for a list of gateways.
    Asking(Pin<Box<dyn Future<Output = io::Result<Vec<Entry>>> + Send>>),
    Connecting(Pin<Box<dyn Future<Output = io::Result<Connection>> + Send>>),
    Open(Connection),
}

enum Progress {
    Listed(io::Result<Vec<Entry>>),
    Connected,
    Read,
}

impl Driver {
    pub fn new(
        shared: Arc<Shared>,
        destination: Destination,
        tokens: Tokens,
        storage: Option<Box<dyn Storage>>,
    ) -> Self {
        Self { shared, destination, tokens, storage, link: Link::None }
    }

    pub async fn run(mut self) {
        loop {
            match self.take_turn().await {
                Ok(due_ms) => self.wait(due_ms).await,
                Err(cause) => return self.shared.end(cause),
            }
        }
    }

    /// Saves the state if need be and carries out the device's outputs. Returns when the next turn is due.
    async fn take_turn(&mut self) -> Result<Option<u64>, Error> {
        let (turn, saved, is_last) = {
            let mut state = self.shared.lock();
            if state.is_closing {
                state.device.acknowledge();
            }
            let turn = state.device.take_turn(self.shared.now());
            let saved = (turn.must_save && self.storage.is_some()).then(|| state.device.saved());
            (turn, saved, state.is_closing)
        };
        if let Some(saved) = saved {
            self.save(saved).await?;
        }
        self.shared.wake_app.notify_waiters();
        for output in turn.outputs {
            self.carry_out(output)?;
        }
        if !is_last {
            return Ok(turn.due_ms);
        }
        if let Link::Open(connection) = std::mem::replace(&mut self.link, Link::None) {
            _ = timeout(CLOSE_TIMEOUT, connection.close()).await;
        }
        Err(Error::Closed)
    }

    async fn save(&mut self, saved: Saved) -> Result<(), Error> {
        let mut storage = self.storage.take().expect("only a client with storage saves");
        let saving = tokio::task::spawn_blocking(move || storage.save(&saved.encode_to_vec()).map(|()| storage));
        self.storage = Some(saving.await.map_err(io::Error::from).flatten().map_err(Error::storage)?);
        Ok(())
    }

    fn carry_out(&mut self, output: Output) -> Result<(), Error> {
        match output {
            Output::Connect => self.connect(),
            Output::Transmit(frame) => {
                if let Link::Open(connection) = &mut self.link {
                    connection.queue(&frame);
                }
            }
            Output::Disconnect => self.link = Link::None,
            Output::NeedToken => self.tokens.ask(),
            Output::Answer { tag, result } => self.answer(tag, result.map_err(Error::Refused)),
            Output::Cancelled { tag, may_be_stored } => self.answer(tag, Err(Error::Cancelled { may_be_stored })),
            Output::Stopped(problem) => return Err(Error::Stopped(problem)),
        }
        Ok(())
    }

    fn answer(&self, tag: u64, result: Result<Kind, Error>) {
        if let Some(caller) = self.shared.lock().callers.remove(&tag) {
            _ = caller.send(result);
        }
    }

    fn connect(&mut self) {
        self.link = match &mut self.destination {
            Destination::Gateway(endpoint) => Link::Connecting(Box::pin(endpoint.clone().connect())),
            Destination::Fleet(fleet) => {
                let connecting = fleet.connect(self.shared.now());
                self.shared.lock().device.set_alternative(fleet.rotation.has_untried());
                match connecting {
                    Some(connecting) => Link::Connecting(Box::pin(connecting)),
                    None => Link::Asking(Box::pin(fleet.directory.clone().ask())),
                }
            }
        };
    }

    fn handle_list(&mut self, list: io::Result<Vec<Entry>>) {
        let Destination::Fleet(fleet) = &mut self.destination else { unreachable!("only a fleet is asked") };
        match list {
            Ok(list) => {
                fleet.rotation.handle_list(self.shared.now(), list);
                self.connect();
            }
            Err(error) => {
                self.link = Link::None;
                fleet.rotation.handle_no_list();
                let device = &mut self.shared.lock().device;
                device.set_alternative(fleet.rotation.has_untried());
                device.handle_disconnected(self.shared.now(), &error);
            }
        }
    }

    async fn wait(&mut self, due_ms: Option<u64>) {
        let (shared, mut frames) = (&self.shared, Vec::new());
        let left = due_ms.map(|due_ms| Duration::from_millis(due_ms).saturating_sub(shared.origin.elapsed()));
        tokio::select! {
            // The connection is polled before the app, so that an app which never rests cannot keep it from writing.
            biased;
            token = self.tokens.answer() => match token {
                Ok(token) => {
                    let expires_unix_ms = tokens::expires_unix_ms(&token);
                    shared.lock().device.handle_token(shared.now(), token, expires_unix_ms);
                }
                Err(reason) => shared.lock().device.handle_no_token(shared.now(), reason),
            },
            progress = self.link.progress(&mut frames) => {
                if let Ok(Progress::Listed(list)) = progress {
                    return self.handle_list(list);
                }
                if let Destination::Fleet(fleet) = &mut self.destination
                    && frames.iter().any(|frame| matches!(frame.kind, Some(Kind::Welcome(_))))
                {
                    fleet.rotation.handle_welcome();
                }
                let (device, now) = (&mut shared.lock().device, shared.now());
                frames.into_iter().for_each(|frame| device.handle_frame(now, frame));
                match progress {
                    Ok(Progress::Connected) => device.handle_connected(),
                    Ok(Progress::Read | Progress::Listed(_)) => {}
                    Err(error) => {
                        self.link = Link::None;
                        device.handle_disconnected(now, &error);
                    }
                }
            }
            () = shared.wake_driver.notified() => {}
            () = sleep(left.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP)) => {}
        }
    }
}

/// Ends the client, so that no caller is left waiting when the runtime ends or the app's callback panics.
impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.end(Error::Closed);
    }
}

impl Link {
    /// Waits for the next thing that happens on the link. It is safe to cancel.
    async fn progress(&mut self, frames: &mut Vec<ServerFrame>) -> io::Result<Progress> {
        match self {
            Self::None => pending().await,
            Self::Asking(asking) => Ok(Progress::Listed(asking.await)),
            Self::Connecting(connecting) => {
                *self = Self::Open(connecting.await?);
                Ok(Progress::Connected)
            }
            Self::Open(connection) => connection.exchange(frames).await.map(|()| Progress::Read),
        }
    }
}
