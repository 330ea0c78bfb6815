//! What differs between ringgate and the servers that it is compared with: the bytes. No I/O.
//!
//! Signals and posts come by the million, so they are read in place and written over a template.

pub mod mqtt;
pub mod nats;
pub mod ringgate;
mod template;

use std::fmt;

use clap::ValueEnum;
use serde::Serialize;

pub use template::Template;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Ringgate,
    /// Core NATS, and JetStream for stored messages
    Nats,
    /// MQTT 3.1.1, at QoS 0
    Mqtt,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum JetStream {
    /// The stream publishes each message again, to whoever is online
    Republish,
    /// Each user has a durable push consumer, and acks
    Consumers,
}

/// One whole unit from a server.
#[derive(Debug, PartialEq)]
pub enum Packet<'a> {
    /// A frame from ringgate, still encoded.
    Frame(&'a [u8]),
    /// A message from NATS or MQTT. `ack_to` is empty unless the server wants an ack.
    Message {
        body: &'a [u8],
        ack_to: &'a [u8],
    },
    Notice(Notice),
}

#[derive(Debug, PartialEq)]
pub enum Notice {
    /// The server has dealt with all that came before: a login's last step.
    Confirmed,
    Ping,
    /// JetStream's answer to a message, or to the request for a consumer. An error holds its reason.
    Answer(Result<(), String>),
}

/// Why a connection is of no more use.
#[derive(Debug, PartialEq)]
pub enum Ending {
    Lost(String),
    Garbled(String),
    /// The protocol, the transport or the certificate is wrong, so another try would do no better.
    Mismatch(String),
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is hidden").get_name())
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Lost(why) | Self::Garbled(why) | Self::Mismatch(why)) = self;
        f.write_str(why)
    }
}

impl std::error::Error for Ending {}

#[cfg(test)]
mod tests {
    use super::*;

    /// Cuts `bytes` in two at every place, and asserts that `read` finds just these packets.
    pub fn read_in_pieces(
        bytes: &[u8],
        packets: &[Packet],
        read: impl Fn(&mut &[u8], &mut dyn FnMut(Packet)) -> Result<(), Ending>,
    ) -> Result<(), Ending> {
        for cut in 0..=bytes.len() {
            let (mut expected, mut rest) = (packets.iter(), &bytes[..cut]);
            let mut each = |packet: Packet| assert_eq!(Some(&packet), expected.next());
            read(&mut rest, &mut each)?;
            rest = &bytes[cut - rest.len()..];
            read(&mut rest, &mut each)?;
            assert!(rest.is_empty() && expected.next().is_none());
        }
        Ok(())
    }
}
