//! Bytes to frames and back, for one connection. No I/O.
//!
//! Invariants:
//! - Frames that are written while a send is in flight gather into the next one.
//! - With nothing half read and nothing to write, a wire owns no memory.

use ringgate_protocol::Seq;
use ringgate_protocol::framing::{self, FrameError, MAX_FIRST_FRAME_BYTES, MAX_FRAME_BYTES, Unread};
use ringgate_protocol::wire::{ClientFrame, Code, Problem, ServerFrame};

use crate::ledger::Content;

/// A frame and how many bytes it took, `None` until it is whole, or the goodbye that the bytes earn.
pub type Decoded = Result<Option<(ClientFrame, usize)>, Problem>;

#[derive(Default)]
pub struct Wire {
    pub unread: Unread,
    output: Vec<u8>,
    /// The size of the buffer that the ring holds.
    in_flight_bytes: u32,
}

/// A `ServerFrame` with an `Event`, whose content is already encoded. On the wire the two are the same.
#[derive(prost::Message)]
struct EventFrame {
    #[prost(message, required, tag = "5")]
    event: EncodedEvent,
}

#[derive(prost::Message)]
struct EncodedEvent {
    #[prost(uint64, tag = "1")]
    seq: u64,
    #[prost(uint64, tag = "2")]
    prev_seq: u64,
    #[prost(oneof = "Content", tags = "3, 4, 5")]
    content: Option<Content>,
}

/// The first frame of a connection. Its first byte tells the transport.
pub fn decode_first(bytes: &[u8]) -> Decoded {
    let found = match bytes.first() {
        None | Some(0) => return framing::decode(bytes, MAX_FIRST_FRAME_BYTES).map_err(goodbye_for),
        Some(b'A'..=b'Z') => "HTTP".into(),
        Some(0x16) => "TLS".into(),
        Some(byte) => format!("a first byte of {byte:#04x}"),
    };
    let reason = format!("this port takes a 4-byte big-endian length and then a protobuf frame, not {found}");
    Err(Problem::new(Code::BadFrame, reason))
}

pub fn decode(bytes: &[u8]) -> Decoded {
    framing::decode(bytes, MAX_FRAME_BYTES).map_err(goodbye_for)
}

impl Wire {
    pub fn write(&mut self, frame: &ServerFrame) {
        framing::encode(frame, &mut self.output);
    }

    pub fn write_event(&mut self, seq: Seq, prev_seq: Seq, content: Content) {
        let event = EncodedEvent { seq: seq.0, prev_seq: prev_seq.0, content: Some(content) };
        framing::encode(&EventFrame { event }, &mut self.output);
    }

    /// The bytes to send now, if there are any and the last send is done.
    pub fn take_output(&mut self) -> Option<Vec<u8>> {
        if self.is_sending() || self.output.is_empty() {
            return None;
        }
        self.in_flight_bytes = self.output.capacity().try_into().unwrap_or(u32::MAX);
        Some(std::mem::take(&mut self.output))
    }

    pub fn handle_flushed(&mut self) {
        self.in_flight_bytes = 0;
    }

    /// Forgets the frames that have not begun to go out.
    pub fn discard_output(&mut self) {
        self.output = Vec::new();
    }

    pub fn is_sending(&self) -> bool {
        self.in_flight_bytes > 0
    }

    /// What waits behind the send in flight.
    pub fn backlog_bytes(&self) -> usize {
        self.output.len()
    }

    pub fn held_bytes(&self) -> usize {
        self.unread.held_bytes() + self.output.capacity() + self.in_flight_bytes as usize
    }
}

fn goodbye_for(error: FrameError) -> Problem {
    let code = match error {
        FrameError::TooLarge { .. } => Code::TooLarge,
        FrameError::Undecodable(_) | FrameError::Http => Code::BadFrame,
    };
    Problem::new(code, error.to_string())
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use ringgate_protocol::wire::{self, server_frame::Kind};

    use super::*;

    #[test]
    fn an_encoded_event_is_the_schemas_event() {
        let message = wire::Message { id: 7, from: "ana".into(), ..Default::default() };
        let (mut ours, mut schemas) = (Wire::default(), Wire::default());
        ours.write_event(Seq(1), Seq(0), Content::Message(message.encode_to_vec().into()));
        let event = wire::Event { seq: 1, prev_seq: 0, kind: Some(wire::event::Kind::Message(message)) };
        schemas.write(&Kind::Event(event).into());
        assert_eq!(ours.take_output(), schemas.take_output());
    }
}
