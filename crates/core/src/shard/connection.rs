//! A connection's state. It is plain data, and it is most of what an idle client costs.

use std::net::IpAddr;

use ringgate_protocol::{Cid, Id, Now};

use super::answers::Answers;
use super::cursor::Cursor;
use super::login::{Login, Start};
use super::pending::Requests;
use super::seats::Attempt;
use super::subscriptions::Listener;
use super::users::UserKey;
use super::{Hold, Key, Order};
use crate::ledger::Revocations;
use crate::transport::Wire;

pub struct Connection {
    /// Tells it from earlier holders of its key. Older connections have lower ones.
    pub serial: u64,
    /// When its phase began or, once it is welcomed, when its last whole frame came.
    pub since_ms: u64,
    pub phase: Phase,
    pub wire: Wire,
    pub client: IpAddr,
    /// WebSocket pings since `since_ms`.
    pub pings: u16,
    /// Its share of the shard's `held_bytes`.
    pub counted_bytes: u32,
    /// Its entry in the wheel is due by then, if it has one. Knowing that spares most turns a look at the wheel.
    pub due_by_s: u32,
    pub touched: bool,
    /// Since it was last settled.
    pub frames_read: u16,
    /// The client has sent its last byte.
    pub ended: bool,
    ordered: Ordered,
}

pub enum Phase {
    /// Before `Hello`. `queued` while its bytes wait for a turn with room for another login.
    Greeting {
        queued: bool,
    },
    /// Its token is good, and its socket leaves this ring for home once no send is in flight.
    Moving(Box<Login>),
    Session(Session),
    /// Its last frames are going out. What the client still sends is read and dropped: closing on unread bytes resets
    /// the connection, which can destroy the goodbye.
    Closing,
    /// Waiting for the ring to release its key.
    Closed,
}

pub struct Session {
    pub user: UserKey,
    /// The same user's next session.
    pub sibling: Option<Key>,
    pub device: Id,
    pub attempt: Attempt,
    pub expires_ms: u64,
    pub may_send: bool,
    /// Those that bear on its device, if there are any. They are kept up to date, so `Refresh` needs no read.
    pub revocations: Option<Box<Revocations>>,
    pub since_unix_ms: u64,
    /// Set until `Welcome`, while the store is read.
    pub joining: Option<Box<Start>>,
    /// While set, the socket is not read, and further frames wait in the unread bytes.
    pub paused: Option<Pause>,
    pub last_cid: Cid,
    pub answers: Answers,
    pub requests: Requests,
    pub listener: Option<Box<Listener>>,
    pub cursor: Cursor,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    /// The next frame is a send beyond the window.
    Window,
    /// It has had its share of this turn.
    Turn,
}

/// What the ring has been told so far.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Ordered {
    #[default]
    Idle,
    Reading,
    /// And still reading.
    ShutDown,
    Released,
}

const _: () = assert!(size_of::<Connection>() <= 272);

impl Connection {
    pub fn new(serial: u64, now: Now, phase: Phase, wire: Wire, client: IpAddr) -> Self {
        Self {
            serial,
            since_ms: now.ms,
            phase,
            client,
            pings: 0,
            counted_bytes: 0,
            due_by_s: u32::MAX,
            touched: false,
            frames_read: 0,
            ended: wire.has_ended(),
            ordered: Ordered::Idle,
            wire,
        }
    }

    pub fn session(&self) -> Option<&Session> {
        if let Phase::Session(session) = &self.phase { Some(session) } else { None }
    }

    pub fn session_mut(&mut self) -> Option<&mut Session> {
        if let Phase::Session(session) = &mut self.phase { Some(session) } else { None }
    }

    pub fn held_bytes(&self) -> usize {
        self.wire.held_bytes() + self.session().map_or(0, |session| session.requests.held_bytes())
    }

    /// The session and its wire, once `Welcome` has been written.
    pub fn welcomed(&mut self) -> Option<(&mut Session, &mut Wire)> {
        match &mut self.phase {
            Phase::Session(session) if session.joining.is_none() => Some((session, &mut self.wire)),
            _ => None,
        }
    }

    /// Whether the ring has been told to hand its socket back.
    pub fn is_leaving(&self) -> bool {
        matches!(self.phase, Phase::Moving(_)) && self.ordered == Ordered::Released
    }

    pub fn can_be_packed(&self) -> bool {
        matches!(self.phase, Phase::Greeting { .. } | Phase::Session(_)) && self.wire.can_be_packed()
    }

    pub fn note_heard(&mut self, now: Now) {
        (self.since_ms, self.pings) = (now.ms, 0);
    }

    /// Brings the socket in line with the state.
    pub fn give_orders(&mut self, hold: Hold, mut order: impl FnMut(Order)) {
        if self.ordered == Ordered::Released {
            return;
        }
        // What a socket has yet to send goes with it: home, or to another process.
        let is_leaving =
            matches!(self.phase, Phase::Moving(_)) || matches!(hold, Hold::Still { .. }) && self.can_be_packed();
        if !is_leaving && let Some(bytes) = self.wire.take_output() {
            order(Order::Send(bytes));
        }
        let reading = match &self.phase {
            Phase::Moving(_) if self.wire.is_sending() => false,
            Phase::Moving(_) | Phase::Closed => {
                self.ordered = Ordered::Released;
                return order(if matches!(self.phase, Phase::Closed) { Order::Close } else { Order::Detach });
            }
            Phase::Greeting { .. } | Phase::Session(_) if hold.is_on() => false,
            Phase::Session(session) => session.joining.is_none() && session.paused.is_none(),
            Phase::Greeting { .. } | Phase::Closing => true,
        };
        if reading == (self.ordered == Ordered::Idle) {
            self.ordered = if reading { Ordered::Reading } else { Ordered::Idle };
            order(Order::Read(reading));
        }
        if matches!(self.phase, Phase::Closing) && !self.wire.is_sending() && self.ordered != Ordered::ShutDown {
            self.ordered = Ordered::ShutDown;
            order(Order::ShutDown);
        }
    }
}
