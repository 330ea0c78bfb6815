//! Bodies as an app writes and reads them.

use crate::wire::{Message, Signal, message, send::Body, signal};

impl From<&str> for Body {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<Vec<u8>> for Body {
    fn from(data: Vec<u8>) -> Self {
        Self::Data(data.into())
    }
}

impl Message {
    /// The body, if it is text.
    pub fn text(&self) -> Option<&str> {
        if let Some(message::Body::Text(text)) = &self.body { Some(text) } else { None }
    }

    /// The body, if it is data.
    pub fn data(&self) -> Option<&[u8]> {
        if let Some(message::Body::Data(data)) = &self.body { Some(data) } else { None }
    }
}

impl Signal {
    /// The body, if it is text.
    pub fn text(&self) -> Option<&str> {
        if let Some(signal::Body::Text(text)) = &self.body { Some(text) } else { None }
    }

    /// The body, if it is data.
    pub fn data(&self) -> Option<&[u8]> {
        if let Some(signal::Body::Data(data)) = &self.body { Some(data) } else { None }
    }
}
