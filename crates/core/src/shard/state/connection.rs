//! A connection's state. It is plain data, and it is most of what an idle client costs.

use std::net::IpAddr;

use ringgate_protocol::Now;

use super::login::Login;
use super::session::Session;
use crate::shard::effects::Order;
use crate::transport::Wire;

pub struct Connection {
    pub info: ConnectionInfo,
    pub phase: Phase,
    pub wire: Wire,
}

const _: () = assert!(size_of::<Connection>() <= 280);

/// What a shard records of a connection in every phase.
pub struct ConnectionInfo {
    /// Tells the connection from earlier ones with the same key. Older connections have lower serials.
    pub serial: u64,
    /// When its phase began or, once it is welcomed, when its last whole frame came.
    pub since_ms: u64,
    pub client: IpAddr,
    /// How many WebSocket pings it has been sent since `since_ms`.
    pub pings: u16,
    /// How many bytes the shard's buffer budget has counted for it.
    pub counted_bytes: u32,
    /// Its entry in the wheel is due by then, if it has one. Knowing that spares most turns a look at the wheel.
    pub due_by_s: u32,
    /// Whether it is queued to be settled at the end of the turn.
    pub touched: bool,
    /// How many frames have been read since it was last settled.
    pub frames_read: u16,
    /// Whether the client has sent its last byte.
    pub ended: bool,
    ordered: Ordered,
}

// The fields fill the struct without padding, so that grouping them costs a connection nothing.
const _: () = assert!(size_of::<ConnectionInfo>() == 48);

pub enum Phase {
    /// The client has yet to say `Hello`. It is `queued` while its bytes wait for a turn with room for another login.
    Greeting {
        queued: bool,
    },
    /// Its token is good, and its socket leaves this ring for home once no send is in flight.
    Moving(Box<Login>),
    Session(Session),
    /// Its last frames are going out. What the client still sends is read and dropped: closing on unread bytes resets
    /// the connection, which can destroy the goodbye.
    Closing,
    /// It waits for the ring to release its key.
    Closed,
}

/// How far a shard is in handing its connections to another process.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum HandoverStage {
    #[default]
    None,
    /// Nothing is accepted or read, while the store answers what it has been asked.
    Settling { since_ms: u64 },
    /// In addition, nothing is sent to the connections that can be packed.
    Still { since_ms: u64 },
    /// The packed connections have gone to the other process, and the rest are being drained.
    Over,
}

/// What the ring has been told so far.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ordered {
    Idle,
    Reading,
    /// The sending side is shut down, and the socket is still read.
    ShutDown,
    Released,
}

impl HandoverStage {
    pub fn frozen_since_ms(self) -> Option<u64> {
        if let Self::Settling { since_ms } | Self::Still { since_ms } = self { Some(since_ms) } else { None }
    }

    pub fn is_frozen(self) -> bool {
        self.frozen_since_ms().is_some()
    }
}

impl ConnectionInfo {
    /// Restarts the idle timeout, because the client has shown that it is alive.
    pub fn note_activity(&mut self, now: Now) {
        self.since_ms = now.ms;
        self.pings = 0;
    }
}

impl Connection {
    pub fn new(serial: u64, now: Now, phase: Phase, wire: Wire, client: IpAddr) -> Self {
        let info = ConnectionInfo {
            serial,
            since_ms: now.ms,
            client,
            pings: 0,
            counted_bytes: 0,
            due_by_s: u32::MAX,
            touched: false,
            frames_read: 0,
            ended: wire.has_ended(),
            ordered: Ordered::Idle,
        };
        Self { info, phase, wire }
    }

    pub fn session(&self) -> Option<&Session> {
        if let Phase::Session(session) = &self.phase { Some(session) } else { None }
    }

    pub fn session_mut(&mut self) -> Option<&mut Session> {
        if let Phase::Session(session) = &mut self.phase { Some(session) } else { None }
    }

    pub fn is_welcomed(&self) -> bool {
        self.session().is_some_and(Session::is_welcomed)
    }

    pub fn buffered_bytes(&self) -> usize {
        self.wire.buffered_bytes() + self.session().map_or(0, |session| session.requests.buffered_bytes())
    }

    /// Whether the ring has been told to hand the socket back, for its way home.
    pub fn is_detaching(&self) -> bool {
        matches!(self.phase, Phase::Moving(_)) && self.info.ordered == Ordered::Released
    }

    pub fn can_be_packed(&self) -> bool {
        matches!(self.phase, Phase::Greeting { .. } | Phase::Session(_)) && self.wire.can_be_packed()
    }

    /// Gives the orders that bring the socket in line with the connection's state.
    pub fn give_orders(&mut self, handover: HandoverStage, now: Now, mut order: impl FnMut(Order)) {
        if self.info.ordered == Ordered::Released {
            return;
        }
        // What a socket has yet to send goes with it: home, or to another process.
        let is_leaving = matches!(self.phase, Phase::Moving(_))
            || matches!(handover, HandoverStage::Still { .. }) && self.can_be_packed();
        let bytes = self.wire.backlog_bytes();
        let is_held = self.session_mut().is_some_and(|session| session.answers.keeps_holding(bytes, now.ms));
        if !is_leaving
            && !is_held
            && let Some(bytes) = self.wire.take_output()
        {
            order(Order::Send(bytes));
        }
        let ordered = &mut self.info.ordered;
        let reading = match &self.phase {
            Phase::Moving(_) if self.wire.is_sending() => false,
            Phase::Moving(_) | Phase::Closed => {
                *ordered = Ordered::Released;
                return order(if matches!(self.phase, Phase::Closed) { Order::Close } else { Order::Detach });
            }
            Phase::Greeting { .. } | Phase::Session(_) if handover.is_frozen() => false,
            Phase::Session(Session { joining: Some(start), .. }) => start.is_watched && self.wire.is_between_frames(),
            Phase::Session(session) => session.takes_frames(),
            Phase::Greeting { .. } | Phase::Closing => true,
        };
        if reading == (*ordered == Ordered::Idle) {
            *ordered = if reading { Ordered::Reading } else { Ordered::Idle };
            order(Order::Read(reading));
        }
        if matches!(self.phase, Phase::Closing) && !self.wire.is_sending() && *ordered != Ordered::ShutDown {
            *ordered = Ordered::ShutDown;
            order(Order::ShutDown);
        }
    }
}
