//! Frames on a TCP stream: a 4-byte big-endian length, then one protobuf message.

use prost::Message;

/// The largest frame, either way, not counting its length.
pub const MAX_FRAME_BYTES: usize = 1 << 20;
/// The largest first frame of a connection.
pub const MAX_FIRST_FRAME_BYTES: usize = 16 << 10;
/// The largest body that still fits a frame beside the longest ids and numbers.
pub const MAX_BODY_BYTES: usize = MAX_FRAME_BYTES - 1024;

const LENGTH_BYTES: usize = 4;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {bytes} bytes is over the limit of {limit}")]
    TooLarge { bytes: usize, limit: usize },
    #[error("a frame does not decode: {0}")]
    Undecodable(#[from] prost::DecodeError),
    #[error("the answer is HTTP, so this is not a gateway's client port")]
    Http,
}

/// Appends `frame` and its length to `out`.
pub fn encode(frame: &impl Message, out: &mut Vec<u8>) {
    write_length(frame.encoded_len(), out);
    frame.encode(out).expect("a Vec has room");
}

/// Appends the prefix of a frame of `length` bytes to `out`, and reserves room for the frame.
///
/// It is for callers that encode a frame themselves, as [`scan`](crate::scan) does. They must append exactly `length`
/// bytes next. Others call [`encode`].
#[inline]
pub fn write_length(length: usize, out: &mut Vec<u8>) {
    out.reserve(LENGTH_BYTES + length);
    out.extend_from_slice(&(length as u32).to_be_bytes());
}

/// The frame at the start of `bytes` and how many bytes it takes, or `None` until it is whole.
///
/// A frame over `limit` is refused from its length alone.
pub fn decode<F: Message + Default>(bytes: &[u8], limit: usize) -> Result<Option<(F, usize)>, FrameError> {
    split(bytes, limit)?.map(|(payload, length)| Ok((F::decode(payload)?, length))).transpose()
}

/// As [`decode`], with the frame still encoded.
#[inline]
pub fn split(bytes: &[u8], limit: usize) -> Result<Option<(&[u8], usize)>, FrameError> {
    let Some((length, rest)) = bytes.split_first_chunk() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(*length) as usize;
    if length > limit {
        return Err(FrameError::TooLarge { bytes: length, limit });
    }
    Ok(rest.get(..length).map(|payload| (payload, LENGTH_BYTES + length)))
}

/// Bytes that have arrived and are not yet used.
///
/// Its memory follows the bytes received, never a length that the peer announced. Between frames it has none.
#[derive(Debug, Default)]
pub struct Unread(Option<Box<Kept>>);

#[derive(Debug)]
struct Kept {
    bytes: Vec<u8>,
    /// How many bytes at the front have been consumed. They are dropped only once they are half of the buffer, so that
    /// a long queue is not copied each time.
    used: usize,
}

impl Unread {
    /// Shows `consume` what was kept followed by `fresh`, and keeps what is left after the count that it returns.
    pub fn feed(&mut self, fresh: &[u8], consume: impl FnOnce(&[u8]) -> usize) {
        let Some(kept) = &mut self.0 else {
            *self = Self::keep(&fresh[consume(fresh)..]);
            return;
        };
        kept.bytes.extend_from_slice(fresh);
        kept.used += consume(&kept.bytes[kept.used..]);
        if kept.used * 2 >= kept.bytes.len() {
            *self = Self::keep(&kept.bytes[kept.used..]);
        }
    }

    /// Hands every frame that `fresh` completes to `each`.
    pub fn frames<F: Message + Default>(&mut self, fresh: &[u8], mut each: impl FnMut(F)) -> Result<(), FrameError> {
        let mut result = Ok(());
        self.feed(fresh, |bytes| {
            let mut used = 0;
            while let Some(decoded) = decode(&bytes[used..], MAX_FRAME_BYTES).transpose() {
                match decoded {
                    Ok((frame, length)) => {
                        used += length;
                        each(frame);
                    }
                    Err(error) => {
                        result = Err(if bytes[used..].starts_with(b"HTTP") { FrameError::Http } else { error });
                        break;
                    }
                }
            }
            used
        });
        result
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn held_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |kept| kept.bytes.capacity())
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |kept| &kept.bytes[kept.used..])
    }

    pub fn keep(bytes: &[u8]) -> Self {
        Self((!bytes.is_empty()).then(|| Box::new(Kept { bytes: bytes.to_vec(), used: 0 })))
    }
}
