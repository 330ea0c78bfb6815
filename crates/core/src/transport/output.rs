//! The bytes that wait to be sent on one connection.

use std::collections::VecDeque;
use std::ops::Deref;

use bytes::Bytes;

/// The bytes of one send.
#[derive(Debug, PartialEq)]
pub enum Piece {
    Own(Vec<u8>),
    /// A buffer that other connections send too.
    Shared(Bytes),
}

/// It is nearly always one buffer of the connection's own, and is no larger than that.
pub(super) enum Output {
    Plain(Vec<u8>),
    Chained(Box<Chain>),
}

const _: () = assert!(size_of::<Output>() == size_of::<Vec<u8>>());

#[derive(Default)]
pub(super) struct Chain {
    pieces: VecDeque<Piece>,
    /// The length of the pieces, and the memory that they take apart from shared buffers.
    length: usize,
    own_bytes: usize,
    /// What has been written after the last piece.
    tail: Vec<u8>,
}

impl Piece {
    /// The memory that this connection alone answers for.
    pub(super) fn own_bytes(&self) -> usize {
        match self {
            Self::Own(bytes) => bytes.capacity(),
            Self::Shared(_) => size_of::<Self>(),
        }
    }
}

impl Deref for Piece {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

impl Default for Output {
    fn default() -> Self {
        Self::Plain(Vec::new())
    }
}

impl Output {
    /// The buffer to append to.
    #[inline(always)]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        match self {
            Self::Plain(bytes) => bytes,
            Self::Chained(chain) => &mut chain.tail,
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        match self {
            Self::Plain(bytes) => bytes.len(),
            Self::Chained(chain) => chain.length + chain.tail.len(),
        }
    }

    #[inline]
    pub fn own_bytes(&self) -> usize {
        match self {
            Self::Plain(bytes) => bytes.capacity(),
            Self::Chained(chain) => chain.own_bytes + chain.tail.capacity(),
        }
    }

    pub fn push_shared(&mut self, bytes: Bytes) {
        let mut chain = match std::mem::take(self) {
            Self::Plain(tail) => Box::new(Chain { tail, ..Chain::default() }),
            Self::Chained(chain) => chain,
        };
        let before = Some(std::mem::take(&mut chain.tail)).filter(|tail| !tail.is_empty());
        for piece in before.map(Piece::Own).into_iter().chain([Piece::Shared(bytes)]) {
            chain.length += piece.len();
            chain.own_bytes += piece.own_bytes();
            chain.pieces.push_back(piece);
        }
        *self = Self::Chained(chain);
    }

    /// Takes the first piece, which is empty if nothing waits.
    #[inline]
    pub fn take_first(&mut self) -> Piece {
        let chain = match self {
            Self::Plain(bytes) => return Piece::Own(std::mem::take(bytes)),
            Self::Chained(chain) => chain,
        };
        let piece = chain.pieces.pop_front().expect("a chain has a piece");
        chain.length -= piece.len();
        chain.own_bytes -= piece.own_bytes();
        if chain.pieces.is_empty() {
            *self = Self::Plain(std::mem::take(&mut chain.tail));
        }
        piece
    }

    /// Copies all that waits into one buffer.
    pub fn to_vec(&self) -> Vec<u8> {
        match self {
            Self::Plain(bytes) => bytes.clone(),
            Self::Chained(chain) => {
                chain.pieces.iter().map(Deref::deref).chain([&chain.tail[..]]).collect::<Vec<_>>().concat()
            }
        }
    }
}
