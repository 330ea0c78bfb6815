//! Conversation ids: 42 bits of Unix milliseconds, 12 of counter, 4 of conversation type and 22 of its hash.
//!
//! They are written in Crockford's base 32, in four groups of four, and so sort as text by their time.

use std::fmt;

use ringgate_core::snowflake::PER_MS;
use ringgate_protocol::{Address, AddressError};
use xxhash_rust::xxh3::xxh3_64;

const DIGITS: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
const TYPE_BITS: u32 = 4;
const HASH_BITS: u32 = 22;
/// The names of the conversation types, which are numbered from 1.
const TYPES: [&str; 4] = ["user", "group", "channel", "system"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConversationId(u128);

/// A conversation's type and hash.
#[derive(Clone, Copy)]
pub struct Target(u32);

/// The first tick of a millisecond. A tick is a time and a counter, as one number.
pub(super) fn first_tick(unix_ms: u64) -> u64 {
    unix_ms * PER_MS
}

impl Target {
    pub fn parse(address: &str) -> Result<Self, AddressError> {
        let (kind, id) = match address.parse() {
            Ok(Address::User(id)) => (1, id.to_string()),
            Ok(Address::Group(id)) => (2, id.to_string()),
            Ok(Address::Channel(id)) => (3, id.to_string()),
            Err(AddressError::System) => (4, String::new()),
            Err(error) => return Err(error),
        };
        Ok(Self(kind << HASH_BITS | (xxh3_64(id.as_bytes()) % (1 << HASH_BITS)) as u32))
    }
}

impl ConversationId {
    pub(super) fn new(tick: u64, Target(target): Target) -> Self {
        Self(u128::from(tick) << (TYPE_BITS + HASH_BITS) | u128::from(target))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let digit = |byte: u8| DIGITS.iter().position(|digit| *digit == byte.to_ascii_uppercase());
        let mut digits = text.bytes().filter(|&byte| byte != b'-');
        let id = digits.by_ref().take(16).try_fold(0, |id, byte| Some(id << 5 | digit(byte)? as u128)).map(Self)?;
        (id.to_string().eq_ignore_ascii_case(text) && id.kind().is_some()).then_some(id)
    }

    pub fn unix_ms(self) -> u64 {
        self.tick() / PER_MS
    }

    pub fn counter(self) -> u64 {
        self.tick() % PER_MS
    }

    pub fn kind(self) -> Option<&'static str> {
        TYPES.get(((self.0 >> HASH_BITS) as usize % (1 << TYPE_BITS)).checked_sub(1)?).copied()
    }

    pub fn hash(self) -> u32 {
        self.0 as u32 % (1 << HASH_BITS)
    }

    fn tick(self) -> u64 {
        (self.0 >> (TYPE_BITS + HASH_BITS)) as u64
    }
}

impl fmt::Display for ConversationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [b'-'; 19];
        for place in 0..16 {
            text[place + place / 4] = DIGITS[(self.0 >> (75 - 5 * place)) as usize % DIGITS.len()];
        }
        f.write_str(str::from_utf8(&text).expect("digits are ASCII"))
    }
}
