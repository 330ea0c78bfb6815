//! `ringgate send`.

use std::time::{Duration, Instant};

use anyhow::bail;
use ringgate_protocol::client::{Action, Options};
use ringgate_protocol::wire::send::Body;
use ringgate_protocol::{Address, Id};

use super::link::Link;
use crate::config::{Settings, values};

#[derive(clap::Args)]
pub struct Arguments {
    /// The user who sends it
    #[arg(long = "as", value_name = "USER")]
    user: Id,
    /// Such as user:bob
    #[arg(long, value_name = "ADDRESS")]
    to: Address,
    text: String,
    /// How long to keep trying
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = values::duration)]
    timeout: Duration,
}

pub fn run(settings: &Settings, Arguments { user, to, text, timeout }: Arguments) -> anyhow::Result<()> {
    // A device of its own, so that commands which run together neither replace each other nor share cids.
    let device = format!("send-{:016x}", fastrand::u64(..));
    let mut link = Link::new(settings, user, Options { device, skip_backlog: true, ..Options::default() }, timeout)?;
    link.send(&to, Body::Text(text))?;

    let (deadline, mut last_trouble) = (Instant::now() + timeout, String::new());
    while let Some(action) = link.next(Some(deadline))? {
        match action {
            Action::Sent { sent, .. } => {
                return Ok(super::print(format_args!("sent: id {}, position {}", sent.id, sent.position))?);
            }
            Action::Failed { problem, .. } => bail!("the message was refused with {problem}"),
            Action::Goodbye(problem) | Action::Retrying(problem) => last_trouble = format!(" ({problem})"),
            _ => {}
        }
    }
    let timeout = humantime::format_duration(timeout);
    bail!("the gateway did not confirm the message within {timeout}{last_trouble}; it may or may not be stored")
}
