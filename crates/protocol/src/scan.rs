//! Protobuf read and written in place, for the frames that come by the million.
//!
//! The generated types allocate for every string and body. What is here borrows them, and takes only a frame's plain
//! form: for anything else it gives `None`, and the generated decoder has the last word.
//!
//! The gateway and the load generator use this on their hot paths. An ordinary client has no need of it.

use prost::encoding::{encode_varint, encoded_len_varint};

use crate::wire::{self, signal::Body};

/// The field number of a signal, which is the same in a client's frame and in the gateway's.
const SIGNAL: u32 = 6;
const REQUEST: u32 = 15;

const FROM: u32 = 1;
const TO: u32 = 2;
const TEXT: u32 = 3;
const DATA: u32 = 4;

const VARINT: u64 = 0;
const DELIMITED: u64 = 2;

/// A message's fields in order, each with its tag. It stops at one that is neither a varint nor has a length.
#[derive(Clone)]
pub struct Fields<'a>(&'a [u8]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// A [`wire::Signal`] that borrows its text and body from the encoded frame.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SignalRef<'a> {
    pub from: &'a str,
    pub to: &'a str,
    pub body: Option<BodyRef<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BodyRef<'a> {
    Text(&'a str),
    Data(&'a [u8]),
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn new(message: &'a [u8]) -> Self {
        Self(message)
    }

    /// Whether every field has been read.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.0.is_empty()
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = (u32, Value<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let mut rest = self.0;
        let (key, number) = (varint(&mut rest)?, varint(&mut rest)?);
        let value = match key & 7 {
            VARINT => Value::Number(number),
            DELIMITED => Value::Bytes(rest.split_off(..usize::try_from(number).ok()?)?),
            _ => return None,
        };
        let tag = u32::try_from(key >> 3).ok()?;
        self.0 = rest;
        Some((tag, value))
    }
}

impl<'a> SignalRef<'a> {
    /// Reads the signal and the `request` number of an encoded client or server frame. Returns `None` if the frame
    /// holds anything else.
    #[inline(always)]
    pub fn from_frame(frame: &'a [u8]) -> Option<(Self, u32)> {
        let (mut fields, mut signal, mut request) = (Fields::new(frame), None, 0);
        for field in &mut fields {
            match field {
                (SIGNAL, Value::Bytes(bytes)) if signal.is_none() => signal = Some(Self::from_message(bytes)?),
                (REQUEST, Value::Number(number)) => request = number.try_into().ok()?,
                _ => return None,
            }
        }
        signal.filter(|_| fields.is_done()).map(|signal| (signal, request))
    }

    /// How many bytes `write_frame` appends.
    #[inline]
    pub fn frame_len(&self) -> usize {
        field_len(self.message_len())
    }

    /// Appends a frame with this signal and no `request`. The bytes are valid both as a client's frame and as the
    /// gateway's.
    #[inline(always)]
    pub fn write_frame(&self, out: &mut Vec<u8>) {
        write_head(SIGNAL, self.message_len(), out);
        self.for_each_field(
            #[inline(always)]
            |tag, bytes| {
                write_head(tag, bytes.len(), out);
                out.extend_from_slice(bytes);
            },
        );
    }

    #[inline(always)]
    fn from_message(message: &'a [u8]) -> Option<Self> {
        let (mut fields, mut signal) = (Fields::new(message), Self::default());
        for field in &mut fields {
            match field {
                (FROM, Value::Bytes(from)) => signal.from = str::from_utf8(from).ok()?,
                (TO, Value::Bytes(to)) => signal.to = str::from_utf8(to).ok()?,
                (TEXT, Value::Bytes(text)) => signal.body = Some(BodyRef::Text(str::from_utf8(text).ok()?)),
                (DATA, Value::Bytes(data)) => signal.body = Some(BodyRef::Data(data)),
                _ => return None,
            }
        }
        fields.is_done().then_some(signal)
    }

    #[inline]
    fn message_len(&self) -> usize {
        let mut length = 0;
        self.for_each_field(|_, bytes| length += field_len(bytes.len()));
        length
    }

    #[inline(always)]
    fn for_each_field(&self, mut each: impl FnMut(u32, &[u8])) {
        for (tag, text) in [(FROM, self.from), (TO, self.to)] {
            if !text.is_empty() {
                each(tag, text.as_bytes());
            }
        }
        if let Some(body) = self.body {
            each(if let BodyRef::Text(_) = body { TEXT } else { DATA }, body.as_bytes());
        }
    }
}

impl<'a> BodyRef<'a> {
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Data(data) => data,
        }
    }
}

impl<'a> From<&'a wire::Signal> for SignalRef<'a> {
    fn from(signal: &'a wire::Signal) -> Self {
        let body = signal.body.as_ref().map(|body| match body {
            Body::Text(text) => BodyRef::Text(text),
            Body::Data(data) => BodyRef::Data(data),
        });
        Self { from: &signal.from, to: &signal.to, body }
    }
}

impl From<SignalRef<'_>> for wire::Signal {
    fn from(signal: SignalRef<'_>) -> Self {
        let body = signal.body.map(|body| match body {
            BodyRef::Text(text) => Body::Text(text.into()),
            BodyRef::Data(data) => Body::Data(data.to_vec().into()),
        });
        Self { from: signal.from.into(), to: signal.to.into(), body }
    }
}

#[inline(always)]
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    if let Some(&short) = bytes.first().filter(|&&byte| byte < 0x80) {
        *bytes = &bytes[1..];
        return Some(short.into());
    }
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            // The tenth byte of a varint may hold only the 64th bit.
            return (shift < 63 || byte <= 1).then_some(number);
        }
    }
    None
}

/// Returns the encoded size of a length-delimited field. Its tag must be below 16, and so take one byte.
#[inline]
fn field_len(length: usize) -> usize {
    1 + encoded_len_varint(length as u64) + length
}

#[inline(always)]
fn write_head(tag: u32, length: usize, out: &mut Vec<u8>) {
    let key = (tag << 3) as u8 | DELIMITED as u8;
    match length {
        0..0x80 => out.extend_from_slice(&[key, length as u8]),
        0x80..0x4000 => out.extend_from_slice(&[key, length as u8 | 0x80, (length >> 7) as u8]),
        _ => {
            out.push(key);
            encode_varint(length as u64, out);
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::wire::{ClientFrame, ServerFrame, client_frame, server_frame};

    fn any_signal(random: &mut fastrand::Rng) -> wire::Signal {
        let mut text = || "é".repeat([0, 1, 63, 64, 8191, 8192][random.usize(..6)]);
        let (from, to, body) = (text(), text(), text());
        let body = [None, Some(Body::Text(body.clone())), Some(Body::Data(body.into()))];
        wire::Signal { from, to, body: random.choice(body).unwrap() }
    }

    #[test]
    fn a_signal_is_read_and_written_as_the_generated_code_does_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for request in (0..500).map(|number| number % 3 * 1000) {
            let signal = any_signal(&mut random);
            let sent = ClientFrame { kind: Some(client_frame::Kind::Signal(signal.clone())), request }.encode_to_vec();
            let (read, read_request) = SignalRef::from_frame(&sent).unwrap();
            assert_eq!((read, read_request, wire::Signal::from(read)), ((&signal).into(), request, signal.clone()));

            let mut written = Vec::new();
            read.write_frame(&mut written);
            assert_eq!(written.len(), read.frame_len());
            assert_eq!(written, ServerFrame::from(server_frame::Kind::Signal(signal)).encode_to_vec());
        }
    }

    #[test]
    fn whatever_it_takes_of_damaged_frames_the_generated_code_reads_alike() {
        let (mut random, mut taken) = (fastrand::Rng::with_seed(2), 0);
        let signal = wire::Signal { from: "a".into(), to: "user:é".into(), body: Some(Body::Text("hi".into())) };
        let whole = ClientFrame { kind: Some(client_frame::Kind::Signal(signal)), request: 300 }.encode_to_vec();
        for _ in 0..100_000 {
            let mut bytes = whole.repeat(random.usize(1..=2));
            bytes.truncate(random.usize(1..bytes.len() * 2));
            let place = random.usize(..bytes.len());
            bytes[place] = random.u8(..);
            if let Some((signal, request)) = SignalRef::from_frame(&bytes) {
                let frame = ClientFrame { kind: Some(client_frame::Kind::Signal(signal.into())), request };
                assert_eq!(ClientFrame::decode(&*bytes), Ok(frame));
                taken += 1;
            }
        }
        assert!(taken > 1000);
    }
}
