//! Sends: the checks that need no store, and the answers in order.

use ringgate_protocol::Cid;
use ringgate_protocol::wire::{self, Code, Problem, send::Body, server_frame::Kind};

use super::answers::Unanswered;
use super::connection::Pause;
use super::drain::draining;
use super::{Key, Shard};
use crate::ledger::{self, Answer, SendRequest, Ticket};

impl Shard {
    pub(super) fn handle_send(&mut self, key: Key, request: u32, send: wire::Send) {
        let (serial, cid) = (self.next_serial(), Cid(send.cid));
        let answer = match self.check_send(self.ticket(key, serial), send) {
            Ok(send) => {
                self.submit_send(send);
                None
            }
            Err(problem) => Some(Answer::refused(problem)),
        };
        let deadline_ms = self.now.ms + self.config.send_timeout_ms();
        self.session(key).answers.push(Unanswered { serial, cid, request, deadline_ms, answer });
        self.write_answers(key);
    }

    pub(super) fn handle_answer(&mut self, ticket: Ticket, answer: Answer) {
        let session = self.connections.get_mut(ticket.key as usize).and_then(|connection| connection.session_mut());
        if session.is_some_and(|session| session.answers.fill(ticket.serial, answer)) {
            self.write_answers(ticket.key);
        }
    }

    /// Writes the answers whose turn has come.
    pub(super) fn write_answers(&mut self, key: Key) {
        let now_ms = self.now.ms;
        while let Some(Unanswered { cid, request, answer, .. }) = self.session(key).answers.pop_ready(now_ms) {
            let known = &mut self.session(key).last_cid;
            let kind = match answer.unwrap_or_else(|| Answer::unavailable("the store did not answer in time")) {
                Answer::Sent(sent) => {
                    *known = cid.max(*known);
                    Kind::Sent(sent)
                }
                Answer::Refused { problem, last_cid } => {
                    *known = last_cid.max(*known);
                    let last_cid = known.0;
                    self.effects.tally.refusals.push(problem.code());
                    Kind::Refused(wire::Refused { cid: cid.0, last_cid, problem: Some(problem) })
                }
            };
            self.reply(key, request, kind);
        }
    }

    /// Takes up a paused connection's frames once its window has room.
    pub(super) fn resume_if_room(&mut self, key: Key) {
        let window = self.config.window as usize;
        if let Some(session) = self.connections[key as usize].session_mut()
            && session.paused == Some(Pause::Window)
            && session.answers.len() < window
        {
            session.paused = None;
            self.handle_received(key, &[]);
        }
    }

    fn check_send(&mut self, ticket: Ticket, send: wire::Send) -> Result<SendRequest, Problem> {
        if self.is_being_drained(ticket.key) {
            return Err(draining());
        }
        let body = send.body.as_ref().map(Body::as_bytes);
        let size = self.known_size(ticket.key, &send.to);
        self.charge(ticket.key, body.map_or(0, <[u8]>::len), size.charged)?;
        if send.cid == 0 {
            return Err(Problem::new(Code::Invalid, "cid must be above 0"));
        }
        let to = ledger::check_message(&send.to, body, self.config.body_bytes)?;
        Ok(SendRequest {
            body: send.body.expect("checked above"),
            ticket,
            sender: self.device_key(ticket.key),
            cid: Cid(send.cid),
            prev_cid: send.prev_cid.map(Cid),
            may_send: self.may_send(ticket.key, &to),
            veto: None,
            to,
            paid_members: size.charged,
            expected_members: size.expected,
            stale_at_ms: self.config.stale_at_ms(self.now.ms + self.config.send_timeout_ms()),
        })
    }
}
