//! The signals that ask a process to stop: SIGTERM and SIGINT.

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct StopSignals(Signal, Signal);

impl StopSignals {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
