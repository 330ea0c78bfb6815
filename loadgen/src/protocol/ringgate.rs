//! ringgate's frames, and its signals and posts without the generated types.

use prost::Message;
use ringgate_protocol::Address;
use ringgate_protocol::framing::{self, FrameError, MAX_FRAME_BYTES};
use ringgate_protocol::scan::{Fields, Value};
use ringgate_protocol::wire::{self, ClientFrame, ServerFrame, client_frame, server_frame, signal};

use super::{Ending, Packet, Template};
use crate::names::Names;

/// These are the field numbers in `ringgate.proto`.
const SIGNAL: u32 = 6;
const SIGNAL_DATA: u32 = 4;
const POST: u32 = 14;
const POST_POSITION: u32 = 4;
const POST_DATA: u32 = 9;

/// A signal or a post, read in place. A body that is not `data` is given as empty.
pub enum Delivery<'a> {
    Signal(&'a [u8]),
    Post { position: u64, body: &'a [u8] },
}

pub fn signal(names: &Names, to: &Address, size: usize) -> Template {
    let body = Some(signal::Body::Data(vec![0; size].into()));
    let signal = wire::Signal { from: String::new(), to: to.to_string(), body };
    let mut bytes = Vec::new();
    framing::encode(&ClientFrame::from(client_frame::Kind::Signal(signal)), &mut bytes);
    // The body has the highest tag, so it comes last.
    Template::new(names, &bytes[..bytes.len() - size], size, &[])
}

/// Hands each whole frame in `bytes` to `each`, and leaves the incomplete rest in `bytes`.
pub fn read(bytes: &mut &[u8], each: &mut impl FnMut(Packet)) -> Result<(), Ending> {
    let garbled = |bytes: &[u8], error: FrameError| {
        Ending::Garbled(if bytes.starts_with(b"HTTP") { FrameError::Http } else { error }.to_string())
    };
    while let Some((frame, length)) = framing::split(bytes, MAX_FRAME_BYTES).map_err(|error| garbled(bytes, error))? {
        *bytes = &bytes[length..];
        each(Packet::Frame(frame));
    }
    Ok(())
}

pub fn decode(frame: &[u8]) -> Result<ServerFrame, Ending> {
    ServerFrame::decode(frame).map_err(|error| Ending::Garbled(FrameError::from(error).to_string()))
}

/// Reads a goodbye that is framed for TCP, whatever the transport. A gateway sends one so if it refuses a connection
/// before it knows the transport. No other frame is accepted that way.
pub fn early_goodbye(bytes: &[u8]) -> Option<Packet<'_>> {
    let (frame, _) = framing::split(bytes, MAX_FRAME_BYTES).ok()??;
    matches!(decode(frame).ok()?.kind, Some(server_frame::Kind::Goodbye(_))).then_some(Packet::Frame(frame))
}

/// Reads a signal or a post without allocating. Returns `None` for any other frame.
#[inline]
pub fn delivery(frame: &[u8]) -> Option<Delivery<'_>> {
    let (kind @ (SIGNAL | POST), Value::Bytes(message)) = Fields::new(frame).next()? else {
        return None;
    };
    let (mut position, mut body) = (0, &[][..]);
    for (tag, value) in Fields::new(message) {
        match (kind, tag, value) {
            (SIGNAL, SIGNAL_DATA, Value::Bytes(data)) | (POST, POST_DATA, Value::Bytes(data)) => body = data,
            (POST, POST_POSITION, Value::Number(number)) => position = number,
            _ => {}
        }
    }
    Some(if kind == SIGNAL { Delivery::Signal(body) } else { Delivery::Post { position, body } })
}
