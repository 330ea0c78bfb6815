//! WebSocket frames. Sections are those of RFC 6455.

use std::io::Cursor;

use ringgate_protocol::wire::Code;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use super::fault::Fault;

const GOING_AWAY: u16 = 1001;
const PROTOCOL_ERROR: u16 = 1002;
const WRONG_KIND: u16 = 1003;
/// Stands for a close frame without a code, and is never sent.
const NO_CODE: u16 = 1005;
const BAD_PAYLOAD: u16 = 1007;
const POLICY: u16 = 1008;
const TOO_BIG: u16 = 1009;
const TRY_LATER: u16 = 1013;
const MAX_CONTROL_BYTES: u64 = 125;

/// The fragments so far of a message that has begun.
#[derive(Default)]
pub struct Assembly(pub Option<Vec<u8>>);

/// What one frame was.
pub enum Piece {
    Data,
    Ping(Vec<u8>),
    Pong,
    /// A close frame, with the code to answer it with.
    Close(u16),
}

impl Assembly {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn buffered_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, Vec::capacity)
    }

    /// Takes one frame off `bytes`, or none until it is whole. A message that it completes is added to `messages`,
    /// behind its 4-byte length. One over `limit` is refused from a header alone.
    pub fn read(
        &mut self,
        bytes: &mut &[u8],
        is_text: bool,
        limit: usize,
        messages: &mut Vec<u8>,
    ) -> Result<Option<Piece>, Fault> {
        let mut cursor = Cursor::new(*bytes);
        let Some((header, length)) = FrameHeader::parse(&mut cursor).map_err(|_| broken("an opcode is reserved"))?
        else {
            return Ok(None);
        };
        let mask = self.check(&header, length, is_text, limit)?;
        let Some((masked, rest)) = bytes[cursor.position() as usize..].split_at_checked(length as usize) else {
            return Ok(None);
        };
        *bytes = rest;
        if let OpCode::Control(control) = header.opcode {
            let mut payload = Vec::new();
            unmask(masked, mask, &mut payload);
            return Ok(Some(match control {
                Control::Ping => Piece::Ping(payload),
                Control::Close => Piece::Close(read_close(&payload)?),
                Control::Pong | Control::Reserved(_) => Piece::Pong,
            }));
        }
        if !header.is_final {
            unmask(masked, mask, self.0.get_or_insert_default());
            return Ok(Some(Piece::Data));
        }
        let (earlier, start) = (self.0.take().unwrap_or_default(), messages.len());
        messages.extend(((earlier.len() + masked.len()) as u32).to_be_bytes());
        messages.extend(earlier);
        unmask(masked, mask, messages);
        // Section 8.1 requires a text message to be UTF-8.
        if is_text && let Err(error) = str::from_utf8(&messages[start + 4..]) {
            messages.truncate(start);
            return Err(Fault::new(
                BAD_PAYLOAD,
                Code::BadFrame,
                format!("a text message is not UTF-8 at byte {}", error.valid_up_to()),
            ));
        }
        Ok(Some(Piece::Data))
    }

    /// Checks a frame's header by sections 5.1 to 5.5, and returns the mask.
    fn check(&self, header: &FrameHeader, length: u64, is_text: bool, limit: usize) -> Result<[u8; 4], Fault> {
        let mask = header.mask.ok_or_else(|| broken("a client's frame must be masked"))?;
        if header.rsv1 || header.rsv2 || header.rsv3 {
            return Err(broken("a reserved bit is set, and no extension was agreed"));
        }
        let wrong_kind = |reason| Err(Fault::new(WRONG_KIND, Code::BadFrame, reason));
        let so_far = match (header.opcode, &self.0) {
            (OpCode::Control(_), _) if header.is_final && length <= MAX_CONTROL_BYTES => return Ok(mask),
            (OpCode::Control(_), _) => return Err(broken("a control frame is in fragments or over 125 bytes")),
            (OpCode::Data(Data::Continue), Some(earlier)) => earlier.len(),
            (OpCode::Data(Data::Continue), None) => return Err(broken("a continuation frame continues nothing")),
            (OpCode::Data(_), Some(_)) => return Err(broken("a message begins inside another")),
            (OpCode::Data(Data::Text), None) if !is_text => {
                return wrong_kind("ringgate.v1.proto takes binary messages, not text");
            }
            (OpCode::Data(Data::Binary), None) if is_text => {
                return wrong_kind(
                    "JSON goes in text messages; for protobuf, ask for the subprotocol ringgate.v1.proto",
                );
            }
            (OpCode::Data(_), None) => 0,
        };
        match length.saturating_add(so_far as u64) {
            total if total > limit as u64 => Err(Fault::new(
                TOO_BIG,
                Code::TooLarge,
                format!("a frame of {total} bytes is over the limit of {limit}"),
            )),
            _ => Ok(mask),
        }
    }
}

pub fn close_code(goodbye: Code) -> u16 {
    match goodbye {
        Code::BadFrame => BAD_PAYLOAD,
        Code::TooLarge => TOO_BIG,
        Code::Draining => GOING_AWAY,
        Code::Full | Code::Unavailable => TRY_LATER,
        _ => POLICY,
    }
}

pub fn write_text(text: &[u8], out: &mut Vec<u8>) {
    write(OpCode::Data(Data::Text), text, out);
}

pub fn write_binary(frame: &impl prost::Message, out: &mut Vec<u8>) {
    write_binary_header(frame.encoded_len(), out);
    frame.encode(out).expect("a Vec has room");
}

pub fn write_binary_header(length: usize, out: &mut Vec<u8>) {
    write_header(OpCode::Data(Data::Binary), length, out);
}

pub fn write_ping(out: &mut Vec<u8>) {
    write(OpCode::Control(Control::Ping), &[], out);
}

pub fn write_pong(payload: &[u8], out: &mut Vec<u8>) {
    write(OpCode::Control(Control::Pong), payload, out);
}

pub fn write_close(code: u16, out: &mut Vec<u8>) {
    write(OpCode::Control(Control::Close), &code.to_be_bytes()[..if code == NO_CODE { 0 } else { 2 }], out);
}

fn write(opcode: OpCode, payload: &[u8], out: &mut Vec<u8>) {
    write_header(opcode, payload.len(), out);
    out.extend_from_slice(payload);
}

fn write_header(opcode: OpCode, length: usize, out: &mut Vec<u8>) {
    let header = FrameHeader { is_final: true, opcode, ..FrameHeader::default() };
    out.reserve(header.len(length as u64) + length);
    header.format(length as u64, out).expect("a Vec has room");
}

fn unmask(masked: &[u8], mask: [u8; 4], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(masked);
    let (words, tail) = out[start..].as_chunks_mut::<4>();
    words.iter_mut().for_each(|word| *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes());
    tail.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
}

/// Checks a close frame's payload by sections 5.5.1 and 7.4.
fn read_close(payload: &[u8]) -> Result<u16, Fault> {
    match payload.split_first_chunk().map(|(code, reason)| (u16::from_be_bytes(*code), reason)) {
        None if payload.is_empty() => Ok(NO_CODE),
        Some((_, reason)) if str::from_utf8(reason).is_err() => {
            Err(Fault::new(BAD_PAYLOAD, Code::BadFrame, "a close frame's reason is not UTF-8"))
        }
        Some((code @ (1000..=1003 | 1007..=1014 | 3000..=4999), _)) => Ok(code),
        _ => Err(broken("a close frame has no valid code")),
    }
}

fn broken(how: &str) -> Fault {
    Fault::new(PROTOCOL_ERROR, Code::BadFrame, format!("this breaks the WebSocket protocol: {how}"))
}
