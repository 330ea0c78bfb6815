//! What a shard hands to the backend's hooks: sends and signals to approve, and who comes and goes.

use ringgate_protocol::wire::{self, Problem};

use super::Key;
use crate::ledger::jobs::{Event, JobCommand};
use crate::ledger::{Answer, Command, DeviceKey, Outcome, SendRequest, Ticket, Write};

/// How much memory a request takes while it waits, beside its body.
const REQUEST_OVERHEAD_BYTES: usize = 2048;

/// Which hooks are set.
#[derive(Clone, Copy, Default)]
pub struct Hooks {
    /// How long `hooks.before_send` may take, if it is set.
    pub before_send_ms: Option<u64>,
    /// Whether signals go through `hooks.before_send` too.
    pub checks_signals: bool,
    pub reports_online: bool,
    pub reports_offline: bool,
}

/// A send or a signal on its way through `hooks.before_send`.
pub enum HookRequest {
    Send(SendRequest),
    /// A send that the hook need not see. It goes the same way so that it keeps its place among its device's sends.
    Pass(SendRequest),
    Signal {
        ticket: Ticket,
        request: u32,
        sender: DeviceKey,
        signal: wire::Signal,
    },
}

impl HookRequest {
    pub fn sender(&self) -> &DeviceKey {
        let (Self::Send(SendRequest { sender, .. })
        | Self::Pass(SendRequest { sender, .. })
        | Self::Signal { sender, .. }) = self;
        sender
    }

    pub fn bytes(&self) -> usize {
        let body_bytes = match self {
            Self::Send(send) | Self::Pass(send) => send.body.as_bytes().len(),
            Self::Signal { signal, .. } => signal.body.as_ref().map_or(0, |body| body.as_bytes().len()),
        };
        REQUEST_OVERHEAD_BYTES + body_bytes
    }

    pub fn refuse(self, problem: Problem) -> Outcome {
        match self {
            Self::Send(send) | Self::Pass(send) => {
                Outcome::Answered { ticket: send.ticket, answer: Answer::refused(problem) }
            }
            Self::Signal { ticket, request, .. } => Outcome::HookAnswered { ticket, request, signal: Err(problem) },
        }
    }
}

/// The write that stores a shard's online and offline events. All use one ticket per shard, so they stay in order; the
/// reply is ignored.
pub fn presence_write(shard: u32, events: Vec<Event>) -> Write {
    let (ticket, command) = (Ticket { shard, key: Key::MAX, serial: 0 }, Command::Job(JobCommand::Announce(events)));
    Write::Command { ticket, command, stale_at_ms: u64::MAX }
}
