//! Ids and addresses, checked once where they enter.

use std::fmt;
use std::str::FromStr;

use compact_str::CompactString;

/// The id of a user, device, group or channel. It is compared byte for byte.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(CompactString);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdError {
    #[error("the id is empty")]
    Empty,
    #[error("the id has {0} bytes; the most is {max}", max = Id::MAX_BYTES)]
    TooLong(usize),
    #[error("the id has a control character")]
    Control,
}

/// Where a message or a signal goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    User(Id),
    Group(Id),
    Channel(Id),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("an address is user:ID, group:ID or channel:ID")]
    Kind,
    #[error("\"system\" holds the backend's notices and cannot be sent to")]
    System,
    #[error(transparent)]
    Id(#[from] IdError),
}

impl Id {
    pub const MAX_BYTES: usize = 128;

    #[inline]
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Id {
    type Err = IdError;

    #[inline]
    fn from_str(text: &str) -> Result<Self, IdError> {
        // Most ids are ASCII, and this checks many bytes at a time.
        let is_plain = || text.bytes().fold(true, |so_far, byte| so_far & (b' '..=b'~').contains(&byte));
        match text.len() {
            0 => Err(IdError::Empty),
            bytes if bytes > Self::MAX_BYTES => Err(IdError::TooLong(bytes)),
            _ if !is_plain() && text.chars().any(char::is_control) => Err(IdError::Control),
            _ => Ok(Self(text.into())),
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for Address {
    type Err = AddressError;

    #[inline]
    fn from_str(text: &str) -> Result<Self, AddressError> {
        if let Some(id) = text.strip_prefix("user:") {
            Ok(Self::User(id.parse()?))
        } else if let Some(id) = text.strip_prefix("group:") {
            Ok(Self::Group(id.parse()?))
        } else if let Some(id) = text.strip_prefix("channel:") {
            Ok(Self::Channel(id.parse()?))
        } else {
            Err(if text == "system" { AddressError::System } else { AddressError::Kind })
        }
    }
}

impl Address {
    /// Like `to_string`, with one allocation.
    pub fn to_text(&self) -> String {
        self.parts().concat()
    }

    fn parts(&self) -> [&str; 2] {
        match self {
            Self::User(id) => ["user:", id.as_str()],
            Self::Group(id) => ["group:", id.as_str()],
            Self::Channel(id) => ["channel:", id.as_str()],
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts().into_iter().try_for_each(|part| f.write_str(part))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_ids_survive_an_address() {
        for id in ["ana@example.com", "auth0|7", "a:b/{c}", "小明", "aB ", &"x".repeat(128)] {
            let text = format!("user:{id}");
            let address: Address = text.parse().unwrap();
            assert_eq!(address, Address::User(id.parse().unwrap()));
            assert_eq!(address.to_string(), text);
        }
    }

    #[test]
    fn a_bad_address_names_its_fault() {
        let fault = |text: &str| text.parse::<Address>().unwrap_err();
        assert_eq!(fault("bob"), AddressError::Kind);
        assert_eq!(fault("User:bob"), AddressError::Kind);
        assert_eq!(fault("system"), AddressError::System);
        assert_eq!(fault("user:"), IdError::Empty.into());
        assert_eq!(fault("group:a\nb"), IdError::Control.into());
        assert_eq!(fault("user:a\u{7f}"), IdError::Control.into());
        assert_eq!(fault("user:a\u{85}"), IdError::Control.into());
        assert_eq!(fault(&format!("user:{}", "明".repeat(43))), IdError::TooLong(129).into());
    }
}
