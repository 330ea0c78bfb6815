//! The client's cursor: which events to hand over, when to ack, and when to pull.

use super::Action;
use crate::wire::{self, client_frame::Kind};
use crate::{Now, Seq};

/// Half of the second that the protocol allows. Events that come meanwhile share the ack.
const ACK_DELAY_MS: u64 = 500;

pub struct Inbox {
    /// `None` until the app or the first `Welcome` gives one.
    cursor: Option<Seq>,
    /// The last seq that may be acked. It trails the cursor only if the inbox `waits_for_app`.
    finished: Seq,
    waits_for_app: bool,
    epoch: String,
    acked: Seq,
    ack_at_ms: Option<u64>,
    window: u32,
    pulling: bool,
}

impl Inbox {
    pub fn new(cursor: Option<Seq>, epoch: String) -> Self {
        let finished = cursor.unwrap_or_default();
        Self {
            cursor,
            finished,
            waits_for_app: false,
            epoch,
            acked: Seq(0),
            ack_at_ms: None,
            window: 0,
            pulling: false,
        }
    }

    /// From now on an event is acked only after `finish`.
    pub fn wait_for_app(&mut self) {
        self.waits_for_app = true;
    }

    /// Where a login starts. Were it past unfinished events, each login would let in another window of them.
    pub fn cursor(&self) -> Option<Seq> {
        self.cursor.map(|_| self.finished)
    }

    pub fn epoch(&self) -> &str {
        &self.epoch
    }

    pub fn ack_at_ms(&self) -> Option<u64> {
        self.ack_at_ms
    }

    pub fn handle_welcome(&mut self, now: Now, welcome: &wire::Welcome) {
        if !self.waits_for_app || welcome.reset || self.cursor.is_none() {
            self.cursor = Some(Seq(welcome.cursor));
            self.finished = Seq(welcome.cursor);
        }
        self.acked = Seq(welcome.cursor);
        // An ack that the last connection still owed is paid on this one.
        self.ack_at_ms = self.ack_at_ms.map(|_| now.ms + ACK_DELAY_MS);
        self.epoch.clone_from(&welcome.epoch);
        self.window = welcome.window;
        self.pulling = false;
    }

    pub fn handle_event(&mut self, now: Now, event: wire::Event, actions: &mut Vec<Action>) {
        let seq = Seq(event.seq);
        if seq <= self.held() {
            return self.ack(actions);
        }
        if Seq(event.prev_seq) > self.held() {
            return self.pull(actions);
        }
        self.report_expired(Seq(seq.0 - 1), actions);
        // An event of a kind that this version does not know is passed over, and still acked.
        if event.kind.is_some() {
            actions.push(Action::Event(event));
        }
        self.advance(now, seq, actions);
    }

    pub fn handle_synced(&mut self, now: Now, synced: wire::Synced, actions: &mut Vec<Action>) {
        if Seq(synced.prev_seq) > self.held() {
            return self.pull(actions);
        }
        self.pulling = false;
        if Seq(synced.seq) > self.held() {
            self.report_expired(Seq(synced.seq), actions);
            self.advance(now, Seq(synced.seq), actions);
        }
        actions.push(Action::Synced);
    }

    pub fn ack(&mut self, actions: &mut Vec<Action>) {
        self.acked = self.finished;
        self.ack_at_ms = None;
        actions.push(Action::Transmit(Kind::Ack(wire::Ack { seq: self.acked.0 }).into()));
    }

    /// The app is done with everything through `seq`. True if that is news.
    pub fn finish(&mut self, now: Now, seq: Seq) -> bool {
        let moves = seq > self.finished;
        if moves {
            self.finished = seq;
            self.ack_at_ms.get_or_insert(now.ms + ACK_DELAY_MS);
        }
        moves
    }

    pub fn ack_if_half_the_window_is_used(&mut self, actions: &mut Vec<Action>) {
        if self.finished.0.saturating_sub(self.acked.0) >= u64::from(self.window / 2) {
            self.ack(actions);
        }
    }

    pub fn held(&self) -> Seq {
        self.cursor.unwrap_or_default()
    }

    fn advance(&mut self, now: Now, seq: Seq, actions: &mut Vec<Action>) {
        self.cursor = Some(seq);
        self.pulling = false;
        if !self.waits_for_app && self.finish(now, seq) {
            self.ack_if_half_the_window_is_used(actions);
        }
    }

    fn report_expired(&self, through: Seq, actions: &mut Vec<Action>) {
        if through > self.held() {
            actions.push(Action::Expired { after: self.held(), through });
        }
    }

    fn pull(&mut self, actions: &mut Vec<Action>) {
        if !std::mem::replace(&mut self.pulling, true) {
            actions.push(Action::Transmit(Kind::Pull(wire::Pull { after: self.held().0 }).into()));
        }
    }
}
