//! The client's chain of sends.
//!
//! Sends go out in rounds. A round begins at a `Welcome` or after a refusal, with the oldest unsettled send. Answers
//! come in the order of the sends, so the one that is answered is always the oldest in flight.

use std::collections::VecDeque;

use super::Action;
use super::backoff::Backoff;
use crate::framing::MAX_BODY_BYTES;
use crate::wire::{self, Advice, client_frame::Kind, send::Body};
use crate::{Address, Cid, Now};

/// How many sends a client holds before it refuses more.
pub const MAX_UNSETTLED: usize = 65_536;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    #[error("{MAX_UNSETTLED} sends are already waiting for the gateway")]
    Full,
    #[error("a body of {0} bytes does not fit a frame; the most is {MAX_BODY_BYTES}")]
    TooLarge(usize),
}

pub struct Outbox {
    unsettled: VecDeque<Outgoing>,
    /// How many of `unsettled` went out in this round, and how many of those await their answer.
    transmitted: usize,
    in_flight: usize,
    window: usize,
    /// The newest cid known to be stored.
    stored: Cid,
    /// What the next send of this round follows.
    link: Cid,
    /// The newest cid given out.
    newest: Cid,
    /// Set from a refusal until the next round, which begins no earlier than this.
    halted_until_ms: Option<u64>,
    backoff: Backoff,
}

struct Outgoing {
    tag: u64,
    /// Chosen when it first goes out: only then is the device's `last_cid` known.
    cid: Option<Cid>,
    to: String,
    body: Body,
}

impl Outbox {
    pub fn new(backoff: Backoff) -> Self {
        Self {
            unsettled: VecDeque::new(),
            transmitted: 0,
            in_flight: 0,
            window: 0,
            stored: Cid(0),
            link: Cid(0),
            newest: Cid(0),
            halted_until_ms: None,
            backoff,
        }
    }

    pub fn push(&mut self, tag: u64, to: &Address, body: Body) -> Result<(), SendError> {
        if body.as_bytes().len() > MAX_BODY_BYTES {
            return Err(SendError::TooLarge(body.as_bytes().len()));
        }
        if self.unsettled.len() >= MAX_UNSETTLED {
            return Err(SendError::Full);
        }
        self.unsettled.push_back(Outgoing { tag, cid: None, to: to.to_string(), body });
        Ok(())
    }

    /// Takes back one of an earlier run's `unsettled`.
    pub fn restore(&mut self, tag: u64, cid: Cid, to: String, body: Body) {
        self.newest = self.newest.max(cid);
        self.unsettled.push_back(Outgoing { tag, cid: (cid != Cid(0)).then_some(cid), to, body });
    }

    /// Oldest first. One that has never gone out has cid 0.
    pub fn unsettled(&self) -> impl Iterator<Item = wire::Send> {
        self.unsettled.iter().map(|outgoing| wire::Send {
            cid: outgoing.cid.unwrap_or_default().0,
            prev_cid: None,
            to: outgoing.to.clone(),
            body: Some(outgoing.body.clone()),
        })
    }

    pub fn retry_at_ms(&self) -> Option<u64> {
        self.halted_until_ms.filter(|_| self.in_flight == 0)
    }

    pub fn handle_welcome(&mut self, welcome: &wire::Welcome) {
        self.window = welcome.window.max(1) as usize;
        self.stored = Cid(welcome.last_cid);
        self.begin_round();
    }

    pub fn handle_sent(&mut self, now: Now, sent: wire::Sent, actions: &mut Vec<Action>) {
        let Some(index) = self.take_answered(Cid(sent.cid)) else {
            return;
        };
        self.stored = self.stored.max(Cid(sent.cid));
        self.backoff.reset();
        actions.push(Action::Sent { tag: self.settle(index), sent });
        self.transmit(now, actions);
    }

    pub fn handle_refused(&mut self, now: Now, refused: wire::Refused, actions: &mut Vec<Action>) {
        let Some(index) = self.take_answered(Cid(refused.cid)) else {
            return;
        };
        self.stored = self.stored.max(Cid(refused.last_cid));
        let problem = refused.problem.unwrap_or_default();
        let settles = problem.advice() == Advice::Stop;
        // Only the first refusal of a round backs off: the rest are its consequences.
        let backs_off = !settles && self.halted_until_ms.is_none();
        let backoff_ms = if backs_off { self.backoff.next_ms() } else { 0 };
        let until_ms = now.ms + u64::from(problem.retry_after_ms) + backoff_ms;
        self.halted_until_ms = self.halted_until_ms.max(Some(until_ms));
        if settles {
            actions.push(Action::Failed { tag: self.settle(index), problem });
        } else if backs_off {
            actions.push(Action::Retrying(problem));
        }
        self.transmit(now, actions);
    }

    /// Sends what the window and the round allow. The client must be online.
    pub fn transmit(&mut self, now: Now, actions: &mut Vec<Action>) {
        if self.retry_at_ms().is_some_and(|due_ms| now.ms >= due_ms) {
            self.begin_round();
        }
        while self.halted_until_ms.is_none()
            && self.in_flight < self.window
            && let Some(outgoing) = self.unsettled.get_mut(self.transmitted)
        {
            let cid = *outgoing.cid.get_or_insert_with(|| self.newest.max(self.link).next().max(Cid(now.unix_ms)));
            let send = wire::Send {
                cid: cid.0,
                prev_cid: Some(self.link.0),
                to: outgoing.to.clone(),
                body: Some(outgoing.body.clone()),
            };
            actions.push(Action::Transmit(Kind::Send(send).into()));
            self.newest = self.newest.max(cid);
            self.link = self.link.max(cid);
            self.transmitted += 1;
            self.in_flight += 1;
        }
    }

    fn begin_round(&mut self) {
        self.transmitted = 0;
        self.in_flight = 0;
        self.link = self.stored;
        self.halted_until_ms = None;
    }

    /// The index of the oldest send in flight, if it is the one that `cid` names.
    fn take_answered(&mut self, cid: Cid) -> Option<usize> {
        let index = self.transmitted - self.in_flight;
        if self.in_flight == 0 || self.unsettled[index].cid != Some(cid) {
            return None;
        }
        self.in_flight -= 1;
        Some(index)
    }

    fn settle(&mut self, index: usize) -> u64 {
        self.transmitted -= 1;
        self.unsettled.remove(index).expect("an answered send is unsettled").tag
    }
}
