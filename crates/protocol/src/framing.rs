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
}

/// Appends `frame` and its length to `out`.
pub fn encode(frame: &impl Message, out: &mut Vec<u8>) {
    let length = frame.encoded_len();
    out.reserve(LENGTH_BYTES + length);
    out.extend_from_slice(&(length as u32).to_be_bytes());
    frame.encode(out).expect("a Vec has room");
}

/// The frame at the start of `bytes` and how many bytes it takes, or `None` until it is whole.
///
/// A frame over `limit` is refused from its length alone.
pub fn decode<F: Message + Default>(bytes: &[u8], limit: usize) -> Result<Option<(F, usize)>, FrameError> {
    let Some((length, rest)) = bytes.split_first_chunk() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(*length) as usize;
    if length > limit {
        return Err(FrameError::TooLarge { bytes: length, limit });
    }
    match rest.get(..length) {
        Some(payload) => Ok(Some((F::decode(payload)?, LENGTH_BYTES + length))),
        None => Ok(None),
    }
}

/// Bytes that have arrived and are not yet used.
///
/// Its memory follows the bytes received, never a length that the peer announced. Between frames it has none.
#[derive(Debug, Default)]
pub struct Unread(Vec<u8>);

impl Unread {
    /// Shows `consume` what was kept followed by `fresh`, and keeps what is left after the count that it returns.
    pub fn feed(&mut self, fresh: &[u8], consume: impl FnOnce(&[u8]) -> usize) {
        if self.0.is_empty() {
            self.0 = fresh[consume(fresh)..].to_vec();
            return;
        }
        self.0.extend_from_slice(fresh);
        let used = consume(&self.0);
        if used > 0 {
            self.0 = self.0[used..].to_vec();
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
                        result = Err(error);
                        break;
                    }
                }
            }
            used
        });
        result
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn held_bytes(&self) -> usize {
        self.0.capacity()
    }
}
