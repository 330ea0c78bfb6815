//! A client's WebSocket, with protobuf in binary messages. Sections are those of RFC 6455.

use std::io::{Cursor, Write};

use httparse::{EMPTY_HEADER, Response, Status};
use ringgate_protocol::framing::{MAX_FIRST_FRAME_BYTES, MAX_FRAME_BYTES};
use tungstenite::handshake::client::generate_key;
use tungstenite::handshake::derive_accept_key;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use crate::protocol::ringgate::early_goodbye;
use crate::protocol::{Ending, Packet};
use crate::target::Target;

const SUBPROTOCOL: &str = "ringgate.v1.proto";
const MAX_HEADERS: usize = 64;

pub struct WebSocket {
    upgrade: Option<Box<Upgrade>>,
    /// The fragments of a message that is not whole yet. The gateway does not fragment messages, but a proxy may.
    fragments: Vec<u8>,
}

/// A request that has not been answered yet.
struct Upgrade {
    accept_key: String,
    /// Frames that were written before the answer came. They must wait for it (section 4.1).
    held: Vec<u8>,
}

impl WebSocket {
    pub fn open(target: &Target, out: &mut Vec<u8>) -> Self {
        let key = generate_key();
        _ = write!(
            out,
            "GET /ws HTTP/1.1\r\nHost: {target}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
             Sec-WebSocket-Key: {key}\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: {SUBPROTOCOL}\r\n\r\n"
        );
        let upgrade = Upgrade { accept_key: derive_accept_key(key.as_bytes()), held: Vec::new() };
        Self { upgrade: Some(Box::new(upgrade)), fragments: Vec::new() }
    }

    pub fn write(&mut self, frame: &[u8], out: &mut Vec<u8>) {
        let out = self.upgrade.as_mut().map_or(out, |upgrade| &mut upgrade.held);
        write_masked(OpCode::Data(Data::Binary), frame, out);
    }

    /// Hands each whole message in `bytes` to `each`, leaves the incomplete rest in `bytes`, and appends any replies to
    /// `out`.
    pub fn read(&mut self, bytes: &mut &[u8], out: &mut Vec<u8>, each: &mut impl FnMut(Packet)) -> Result<(), Ending> {
        if let Some(upgrade) = &self.upgrade {
            if let Some(goodbye) = early_goodbye(bytes) {
                each(goodbye);
                *bytes = &[];
            }
            if !upgrade.read_answer(bytes)? {
                return Ok(());
            }
            out.extend_from_slice(&upgrade.held);
            self.upgrade = None;
        }
        while let Some((header, payload)) = take_frame(bytes, MAX_FRAME_BYTES - self.fragments.len())? {
            match header.opcode {
                OpCode::Data(Data::Binary) if header.is_final => each(Packet::Frame(payload)),
                OpCode::Data(Data::Binary | Data::Continue) => {
                    self.fragments.extend_from_slice(payload);
                    if header.is_final {
                        each(Packet::Frame(&std::mem::take(&mut self.fragments)));
                    }
                }
                OpCode::Data(_) => return Err(broken("a message is not binary")),
                OpCode::Control(Control::Ping) => write_masked(OpCode::Control(Control::Pong), payload, out),
                OpCode::Control(Control::Close) => return Err(Ending::Lost("the gateway closed the WebSocket".into())),
                OpCode::Control(_) => {}
            }
        }
        Ok(())
    }
}

impl Upgrade {
    /// Takes the answer to the upgrade off `bytes`. Returns false until it is whole.
    fn read_answer(&self, bytes: &mut &[u8]) -> Result<bool, Ending> {
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let mut response = Response::new(&mut headers);
        let may_go_on = bytes.len() < MAX_FIRST_FRAME_BYTES;
        let rest = match response.parse(bytes) {
            Ok(Status::Complete(length)) => &bytes[length..],
            Ok(Status::Partial) if may_go_on => return Ok(false),
            _ => return Err(Ending::Mismatch("the answer is not HTTP; check --target and --transport".into())),
        };
        let value = |name: &str| {
            let header = response.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            header.and_then(|header| str::from_utf8(header.value).ok()).unwrap_or_default()
        };
        match response.code.unwrap_or_default() {
            101 if value("sec-websocket-accept") != self.accept_key => Err(broken("Sec-WebSocket-Accept is wrong")),
            101 if value("sec-websocket-protocol") != SUBPROTOCOL => Err(Ending::Mismatch(format!(
                "the subprotocol {SUBPROTOCOL} was not agreed; a proxy in between has to pass it on"
            ))),
            101 => {
                *bytes = rest;
                Ok(true)
            }
            _ if may_go_on && value("content-length").parse().is_ok_and(|length| rest.len() < length) => Ok(false),
            status => Err(refusal(status, rest)),
        }
    }
}

fn refusal(status: u16, body: &[u8]) -> Ending {
    let body: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let reason = body["reason"].as_str().unwrap_or("no reason was given");
    let why = format!("the WebSocket was refused with HTTP {status}: {reason}");
    match status {
        // A proxy gives these statuses while the gateway is away, so another try may succeed.
        408 | 429 | 500.. => Ending::Lost(why),
        _ => Ending::Mismatch(format!("{why}; check --target and --transport")),
    }
}

/// Takes one WebSocket frame off `bytes`. Returns `None` until it is whole.
fn take_frame<'a>(bytes: &mut &'a [u8], limit: usize) -> Result<Option<(FrameHeader, &'a [u8])>, Ending> {
    let mut cursor = Cursor::new(*bytes);
    let Some((header, length)) = FrameHeader::parse(&mut cursor).map_err(|_| broken("an opcode is reserved"))? else {
        return Ok(None);
    };
    // A server must not mask a frame, nor set reserved bits without an extension (sections 5.1 and 5.2).
    if header.mask.is_some() || header.rsv1 || header.rsv2 || header.rsv3 {
        return Err(broken("a frame is masked or has a reserved bit set"));
    }
    if length > limit as u64 {
        return Err(Ending::Garbled(format!("a message is over the limit of {MAX_FRAME_BYTES} bytes")));
    }
    let Some((payload, rest)) = bytes[cursor.position() as usize..].split_at_checked(length as usize) else {
        return Ok(None);
    };
    *bytes = rest;
    Ok(Some((header, payload)))
}

fn write_masked(opcode: OpCode, payload: &[u8], out: &mut Vec<u8>) {
    let mask = fastrand::u32(..).to_ne_bytes();
    let header = FrameHeader { is_final: true, opcode, mask: Some(mask), ..FrameHeader::default() };
    out.reserve(header.len(payload.len() as u64) + payload.len());
    header.format(payload.len() as u64, out).expect("a Vec has room");
    out.extend(payload.iter().enumerate().map(|(index, byte)| byte ^ mask[index % 4]));
}

fn broken(how: &str) -> Ending {
    Ending::Garbled(format!("this breaks the WebSocket protocol: {how}"))
}
