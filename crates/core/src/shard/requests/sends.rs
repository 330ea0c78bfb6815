//! Sends: the checks that need no store, and the answers, which go out in the order of the sends.

use ringgate_protocol::Cid;
use ringgate_protocol::wire::{self, Code, Problem, send::Body, server_frame::Kind};

use crate::ledger::{self, Answer, SendRequest, Ticket, Write};
use crate::shard::context::Context;
use crate::shard::drain::draining;
use crate::shard::group_sizes::GroupSizes;
use crate::shard::hooks::HookRequest;
use crate::shard::state::{SessionMut, Unanswered};

pub fn handle_send(session: &mut SessionMut, request: u32, send: wire::Send, groups: &GroupSizes, cx: &mut Context) {
    let (serial, cid) = (cx.next_serial(), Cid(send.cid));
    let answer = match check(session, cx.ticket(session.key, serial), send, groups, cx) {
        Ok(send) => {
            submit(send, session.state.last_cid, cx);
            None
        }
        Err(problem) => Some(Answer::refused(problem)),
    };
    let deadline_ms = cx.now.ms + cx.config.send_timeout_ms();
    session.state.answers.push(Unanswered { serial, cid, request, deadline_ms, answer });
    write_answers(session, cx);
}

/// Takes the store's answer to the send with this `serial`.
pub fn handle_answer(session: &mut SessionMut, serial: u64, answer: Answer, cx: &mut Context) {
    if session.state.answers.fill(serial, answer) {
        write_answers(session, cx);
    }
}

/// Answers the oldest sends, as far as they have their answers or have run out of time.
pub fn write_answers(session: &mut SessionMut, cx: &mut Context) {
    while let Some(Unanswered { cid, request, answer, .. }) = session.state.answers.pop_ready(cx.now.ms) {
        let known = &mut session.state.last_cid;
        let kind = match answer.unwrap_or_else(|| Answer::unavailable("the store did not answer in time")) {
            Answer::Sent(sent) => {
                *known = cid.max(*known);
                Kind::Sent(sent)
            }
            Answer::Refused { problem, last_cid } => {
                *known = last_cid.max(*known);
                cx.effects.metrics.refusals.push(problem.code());
                Kind::Refused(wire::Refused { cid: cid.0, last_cid: known.0, problem: Some(problem) })
            }
        };
        session.reply(request, kind);
    }
}

fn check(
    session: &mut SessionMut,
    ticket: Ticket,
    send: wire::Send,
    groups: &GroupSizes,
    cx: &Context,
) -> Result<SendRequest, Problem> {
    if cx.drain.covers_session(session.key) {
        return Err(draining());
    }
    let body = send.body.as_ref().map(Body::as_bytes);
    let size = groups.known_size(session, &send.to);
    cx.charge(session, body.map_or(0, <[u8]>::len), size.charged)?;
    if send.cid == 0 {
        return Err(Problem::new(Code::Invalid, "cid must be above 0"));
    }
    let to = ledger::check_message(&send.to, body, cx.config.body_bytes)?;
    Ok(SendRequest {
        body: send.body.expect("check_message refuses a send without a body"),
        ticket,
        sender: session.device_key(),
        cid: Cid(send.cid),
        prev_cid: send.prev_cid.map(Cid),
        may_send: session.state.may_send_to(&to),
        veto: None,
        to,
        paid_members: size.charged,
        expected_members: size.expected,
        stale_at_ms: cx.config.stale_at_ms(cx.now.ms + cx.config.send_timeout_ms()),
    })
}

/// Passes a send to the store, by way of `hooks.before_send` where that is set.
fn submit(send: SendRequest, last_cid: Cid, cx: &mut Context) {
    if cx.config.hooks.before_send_ms.is_none() {
        cx.effects.writes.push(Write::Send(send));
    } else if send.may_send && send.cid > last_cid {
        cx.effects.hook_requests.push(HookRequest::Send(send));
    } else {
        // The ledger answers a repeat or a forbidden send before it looks at the veto, which is only a safeguard.
        let veto = Some(ledger::unavailable("it has not been approved").into());
        cx.effects.hook_requests.push(HookRequest::Pass(SendRequest { veto, ..send }));
    }
}
