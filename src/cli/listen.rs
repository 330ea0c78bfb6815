//! `ringgate listen`. Events and signals go to standard output, and all else to standard error.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use ringgate_protocol::client::{Action, Options};
use ringgate_protocol::wire::{self, event, message, signal};
use ringgate_protocol::{Id, Seq};
use serde::Serialize;

use super::link::Link;
use super::tell;
use crate::config::Settings;

const START_PATIENCE: Duration = Duration::from_secs(3);
/// The last moment that RFC 3339 can write.
const LAST_TIME_MS: u64 = 253_402_300_799_999;

#[derive(clap::Args)]
pub struct Arguments {
    user: Id,
    /// Print each event and signal as one line of JSON
    #[arg(long)]
    json: bool,
    /// The device to log in as; each has its own place in the inbox
    #[arg(long, default_value = "cli")]
    device: Id,
    /// Start after this seq, and not where the device left off; 0 shows the whole inbox
    #[arg(long, value_name = "SEQ")]
    after: Option<u64>,
}

/// Serialized as the server frame that carried it.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Heard {
    Event(wire::Event),
    Signal(wire::Signal),
}

pub fn run(settings: &Settings, Arguments { user, json, device, after }: Arguments) -> anyhow::Result<()> {
    let options = Options { device: device.to_string(), cursor: after.map(Seq), ..Options::default() };
    let mut link = Link::new(settings, user, options, START_PATIENCE)?;
    while let Some(action) = link.next(None)? {
        let heard = match action {
            Action::Event(event) => Heard::Event(event),
            Action::Signal(signal) => Heard::Signal(signal),
            other => {
                comment(&other);
                continue;
            }
        };
        let line = if json { serde_json::to_string(&heard)? } else { heard.to_line() };
        match writeln!(io::stdout(), "{line}") {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written?,
        }
        link.acknowledge();
    }
    Ok(())
}

fn comment(action: &Action) {
    match action {
        Action::Welcome(wire::Welcome { user, device, cursor, reset, .. }) => {
            let why = if *reset { ", because the earlier place is not in this store's history" } else { "" };
            tell(format_args!("listening as {user} on device {device}, after seq {cursor}{why}"));
        }
        Action::Goodbye(problem) => tell(format_args!("{problem}; reconnecting")),
        Action::Expired { after, through } => tell(format_args!("seqs {} to {} have expired", after.0 + 1, through.0)),
        _ => {}
    }
}

impl Heard {
    fn to_line(&self) -> String {
        let line = match self {
            Self::Event(wire::Event { seq, kind: Some(event::Kind::Message(message)), .. }) => {
                let time = SystemTime::UNIX_EPOCH + Duration::from_millis(message.time_ms.min(LAST_TIME_MS));
                let body = match &message.body {
                    Some(message::Body::Data(data)) => format!("({} bytes of data)", data.len()),
                    Some(message::Body::Text(text)) => text.clone(),
                    None => String::new(),
                };
                format!(
                    "{seq} {} {} -> {}: {body}",
                    humantime::format_rfc3339_seconds(time),
                    name(&message.from),
                    message.to
                )
            }
            Self::Event(wire::Event { seq, kind: Some(event::Kind::Receipt(receipt)), .. }) => {
                format!("{seq} {} has read {} up to {}", receipt.user, receipt.conversation, receipt.position)
            }
            Self::Event(wire::Event { seq, kind: Some(event::Kind::Membership(membership)), .. }) => {
                format!("{seq} {} {}", if membership.member { "joined" } else { "left" }, membership.conversation)
            }
            Self::Event(event) => format!("{} (of a kind that this version does not know)", event.seq),
            Self::Signal(wire::Signal { from, body: Some(signal::Body::Text(text)), .. }) => {
                format!("signal from {}: {text}", name(from))
            }
            Self::Signal(signal) => format!("signal from {} (data)", name(&signal.from)),
        };
        // Other users' text must not move the cursor, retitle the terminal or forge a line.
        line.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
    }
}

fn name(from: &str) -> &str {
    if from.is_empty() { "(the backend)" } else { from }
}
