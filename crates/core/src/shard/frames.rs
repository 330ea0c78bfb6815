//! Takes frames off a session's bytes, as far as its window, its share of the turn and its backlog allow.

use ringgate_protocol::framing::MAX_FRAME_BYTES;
use ringgate_protocol::wire::client_frame::Kind;
use ringgate_protocol::wire::{ClientFrame, Code, Problem};

use super::Key;
use super::context::Context;
use super::cost;
use super::state::{Connection, Pause, SessionMut};
use crate::transport::{Decoded, Wire};

/// Events and signals stop well short of this, so only a client that asks without reading gets here.
const MAX_BACKLOG_BYTES: usize = 4 << 20;
/// While the buffers are tight, all the memory that such a client takes counts, so that one user's devices cannot fill
/// them.
const TIGHT_BUFFERED_BYTES: usize = 5 << 20;
/// One connection's share of a turn. Acks and pings are under no rate limit, and a flood of them would otherwise make
/// every turn as long as the receive buffers are large.
const FRAMES_PER_TURN: u16 = 512;

#[derive(Default)]
pub struct FrameReader {
    /// The sessions whose frames wait for the next turn, with their serials.
    deferred: Vec<(Key, u64)>,
}

impl FrameReader {
    /// The frame at the start of `bytes` and its length. `None` if it is not whole or has to wait. An error ends the
    /// session.
    #[inline(always)]
    pub fn next_frame<'a>(
        &mut self,
        session: &mut SessionMut,
        bytes: &'a [u8],
        cx: &Context,
    ) -> Result<Option<(Decoded<'a>, usize)>, Problem> {
        if cx.handover.is_frozen() || !session.state.takes_frames() {
            return Ok(None);
        }
        let decoded = session.wire.format().decode(bytes, MAX_FRAME_BYTES);
        match &decoded {
            Ok(None) | Err(_) => {}
            Ok(Some((Decoded::Frame(ClientFrame { kind: Some(Kind::Send(_)), .. }), _)))
                if session.state.answers.is_full(cx.config.window) =>
            {
                session.state.paused = Some(Pause::Window);
                return Ok(None);
            }
            Ok(Some(_)) if session.info.frames_read >= FRAMES_PER_TURN => {
                session.state.paused = Some(Pause::Turn);
                self.defer(session);
                return Ok(None);
            }
            Ok(Some(_)) if is_backlog_full(session.wire, cx) => return Err(slow_reader()),
            Ok(Some(_)) => {
                session.info.frames_read += 1;
                session.info.note_activity(cx.now);
            }
        }
        decoded
    }

    /// Has the session's unread frames taken up at the start of the next turn.
    pub fn defer(&mut self, session: &SessionMut) {
        self.deferred.push((session.key, session.info.serial));
    }

    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    pub fn take_deferred(&mut self) -> Vec<(Key, u64)> {
        std::mem::take(&mut self.deferred)
    }
}

/// Lifts a pause for a full window once a send has been answered. Returns whether it did.
pub fn unpause_if_window_has_room(connection: &mut Connection, cx: &Context) -> bool {
    if let Some(session) = connection.session_mut()
        && session.paused == Some(Pause::Window)
        && !session.answers.is_full(cx.config.window)
    {
        session.paused = None;
        return true;
    }
    false
}

/// Refuses a frame of a kind that this version does not know. One that asks for no answer is ignored.
pub fn refuse_unknown(session: &mut SessionMut, request: u32, cx: &mut Context) {
    if request != 0 {
        let unsupported = || Problem::new(Code::Unsupported, "this gateway does not know this kind of frame");
        let problem = cx.charge(session, cost::REQUEST).err().unwrap_or_else(unsupported);
        cx.fail(session, request, problem);
    }
}

#[inline]
pub fn is_backlog_full(wire: &Wire, cx: &Context) -> bool {
    wire.backlog_bytes() > MAX_BACKLOG_BYTES || cx.room.is_tight() && wire.buffered_bytes() > TIGHT_BUFFERED_BYTES
}

pub fn slow_reader() -> Problem {
    Problem::new(Code::SlowReader, "the client does not read its answers")
}
