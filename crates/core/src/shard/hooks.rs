//! A shard's part in the backend's hooks: what has to be approved first, and who comes and goes.

use ringgate_protocol::wire::{self, Problem};

use super::{Key, Shard};
use crate::ledger::jobs::{Event, EventKind, JobCommand};
use crate::ledger::{self, Answer, Command, DeviceKey, Outcome, SendRequest, Ticket, Write};

/// What a send takes while it waits, beside its body.
const SCREENING_BYTES: usize = 2048;

/// Which hooks are set.
#[derive(Clone, Copy, Default)]
pub struct Hooks {
    /// How long `hooks.before_send` may take.
    pub screening_ms: Option<u64>,
    pub screens_signals: bool,
    pub tells_online: bool,
    pub tells_offline: bool,
}

/// On its way through `hooks.before_send`.
pub enum HookRequest {
    Send(SendRequest),
    /// The hook need not be asked. It goes the same way so that it keeps its place.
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
        SCREENING_BYTES + body_bytes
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

impl Shard {
    pub(super) fn submit_send(&mut self, send: SendRequest) {
        if self.config.hooks.screening_ms.is_none() {
            return self.effects.writes.push(Write::Send(send));
        }
        let screening = if send.may_send && send.cid > self.session(send.ticket.key).last_cid {
            HookRequest::Send(send)
        } else {
            // The ledger answers it before it comes to this.
            HookRequest::Pass(SendRequest {
                veto: Some(ledger::unavailable("it has not been approved").into()),
                ..send
            })
        };
        self.effects.screenings.push(screening);
    }

    pub(super) fn screen_signal(&mut self, key: Key, request: u32, signal: wire::Signal) {
        let (ticket, sender) = (self.ticket(key, self.connections[key as usize].serial), self.device_key(key));
        self.effects.screenings.push(HookRequest::Signal { ticket, request, sender, signal });
    }

    /// For a session that is about to be welcomed, or to end. It counts unless the user has another that is online.
    /// The event is returned where that may be on another gateway.
    pub(super) fn note_presence(&mut self, key: Key, kind: EventKind) -> Option<Box<Event>> {
        let Hooks { tells_online, tells_offline, .. } = self.config.hooks;
        let is_wanted = if kind == EventKind::Online { tells_online } else { tells_offline };
        let event = (is_wanted && self.is_only_one_online(key))
            .then(|| Event::of_user(kind, self.user_of(key), self.now.unix_ms))?;
        if self.config.may_have_peers {
            return Some(event.into());
        }
        self.comings_and_goings.push(event);
        None
    }

    pub(super) fn announce_presence(&mut self) {
        if !self.comings_and_goings.is_empty() {
            self.effects.writes.push(announcement(self.index, std::mem::take(&mut self.comings_and_goings)));
        }
    }
}

/// Under one ticket for each shard, which keeps its events in order, and whose answer finds nobody.
pub fn announcement(shard: u32, events: Vec<Event>) -> Write {
    let (ticket, command) = (Ticket { shard, key: Key::MAX, serial: 0 }, Command::Job(JobCommand::Announce(events)));
    Write::Command { ticket, command, stale_at_ms: u64::MAX }
}
