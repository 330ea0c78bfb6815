//! A batch of keys and values laid end to end, in the one encoding that the journal and the memtables share.
//!
//! Each pair starts with three big-endian lengths: its family's and its key's in two bytes, and its value's in four.

use smallvec::SmallVec;

const HEAD_BYTES: usize = 8;
/// This value length marks a pair that removes its key.
const REMOVED: u32 = u32::MAX;

/// A key, whose first bytes name its *family*: the keys that are read together and mostly written in order, such as the
/// entries of one inbox.
///
/// No family may begin another one's keys, unless it has only one key itself. Sorted families then give sorted keys.
#[derive(Clone)]
pub struct Key {
    bytes: SmallVec<[u8; 96]>,
    family_bytes: usize,
}

#[derive(Default)]
pub struct Batch(Vec<u8>);

#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub key: &'a [u8],
    /// `None` removes the key.
    pub value: Option<&'a [u8]>,
    family_bytes: usize,
}

impl Key {
    pub fn family(bytes: SmallVec<[u8; 96]>) -> Self {
        Self { family_bytes: bytes.len(), bytes }
    }

    /// Appends `bytes` to the key, which stays in the same family.
    pub fn with(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    pub(super) fn family_part(&self) -> &[u8] {
        &self.bytes[..self.family_bytes]
    }
}

impl std::ops::Deref for Key {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Batch {
    /// Sets `key` to the bytes that `write` appends, so that a value is encoded in place.
    pub fn put(&mut self, key: &Key, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.0.len();
        self.remove(key);
        write(&mut self.0);
        let length = u32::try_from(self.0.len() - start - HEAD_BYTES - key.len()).expect("a value fits a frame");
        self.0[start + 4..start + HEAD_BYTES].copy_from_slice(&length.to_be_bytes());
    }

    pub fn remove(&mut self, key: &Key) {
        let length = u16::try_from(key.len()).expect("a key has a few ids at most");
        let head = (key.family_bytes as u64) << 48 | u64::from(length) << 32 | u64::from(REMOVED);
        self.0.extend_from_slice(&head.to_be_bytes());
        self.0.extend_from_slice(key);
    }

    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl<'a> Pair<'a> {
    /// Reads the pair at the start of `bytes`. They must be a valid batch, which the journal's checksum ensures.
    pub(super) fn at(bytes: &'a [u8]) -> Self {
        let (head, rest) = bytes.split_first_chunk().expect("a pair begins here");
        let head = u64::from_be_bytes(*head);
        let (key, rest) = rest.split_at(usize::from((head >> 32) as u16));
        let value = (head as u32 != REMOVED).then(|| &rest[..head as u32 as usize]);
        Self { key, value, family_bytes: (head >> 48) as usize }
    }

    /// Iterates over the pairs of a batch, each with its offset.
    pub fn all(bytes: &'a [u8]) -> impl Iterator<Item = (usize, Self)> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let (start, pair) = (next, (next < bytes.len()).then(|| Self::at(&bytes[next..]))?);
            next += HEAD_BYTES + pair.key.len() + pair.value.map_or(0, <[u8]>::len);
            Some((start, pair))
        })
    }

    pub fn family(self) -> &'a [u8] {
        &self.key[..self.family_bytes]
    }
}
