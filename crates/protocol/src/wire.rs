//! The frames of `ringgate.proto`, and the few helpers that belong on them.

use std::fmt;

pub use generated::*;

/// `ringgate.proto` as an encoded `FileDescriptorSet`, for code that needs to look up its messages and fields at run time.
pub const SCHEMA: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/schema.bin"));

#[allow(clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/ringgate.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/ringgate.v1.serde.rs"));
}

impl From<client_frame::Kind> for ClientFrame {
    fn from(kind: client_frame::Kind) -> Self {
        Self { kind: Some(kind), request: 0 }
    }
}

impl From<server_frame::Kind> for ServerFrame {
    fn from(kind: server_frame::Kind) -> Self {
        Self { kind: Some(kind), request: 0 }
    }
}

impl Problem {
    /// A problem with the advice that its code calls for.
    pub fn new(code: Code, reason: impl Into<String>) -> Self {
        Self { code: code.into(), reason: reason.into(), advice: code.advice().into(), retry_after_ms: 0 }
    }

    pub fn retry_after(self, retry_after_ms: u32) -> Self {
        Self { retry_after_ms, ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code().as_str_name(), self.reason)
    }
}

impl Code {
    /// Codes are numbered from 0 up to this, without a hole.
    pub const COUNT: usize = Self::Conflict as usize + 1;

    pub fn all() -> impl Iterator<Item = Self> {
        (0..).map_while(|number| Self::try_from(number).ok())
    }

    pub fn advice(self) -> Advice {
        match self {
            Self::TokenExpired | Self::BadToken => Advice::NewToken,
            Self::Gap
            | Self::RateLimited
            | Self::Unavailable
            | Self::Idle
            | Self::SlowReader
            | Self::Full
            | Self::Draining => Advice::Retry,
            _ => Advice::Stop,
        }
    }
}

impl send::Body {
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Data(data) => data,
        }
    }
}

impl signal::Body {
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Data(data) => data,
        }
    }
}

impl From<send::Body> for message::Body {
    fn from(body: send::Body) -> Self {
        match body {
            send::Body::Text(text) => Self::Text(text),
            send::Body::Data(data) => Self::Data(data),
        }
    }
}
