//! `ringgate send`.

use std::pin::pin;
use std::time::Duration;

use anyhow::bail;
use ringgate_client::{Cause, Error, Event};
use ringgate_config::{Settings, values};
use ringgate_protocol::{Address, Id};

use super::local_client::{self, LocalClient};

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

pub async fn run(settings: &Settings, Arguments { user, to, text, timeout }: Arguments) -> anyhow::Result<()> {
    let options = local_client::options(settings, &user, &local_client::new_device("send"), Some(&to))?.skip_backlog();
    let mut connection = LocalClient::start(settings, options, timeout)?;
    let mut sent = connection.client.send(&to.to_string(), text);

    let (mut deadline, mut last_trouble) = (pin!(tokio::time::sleep(timeout)), String::new());
    loop {
        tokio::select! {
            // The branches are tried in order, since at the deadline the client may know a better cause.
            biased;
            sent = &mut sent => match sent {
                Ok(sent) => return Ok(super::print(format_args!("sent: id {}, position {}", sent.id, sent.position))?),
                Err(Error::Refused(problem)) => bail!("the message was refused with {problem}"),
                Err(error) => return Err(local_client::explain(error)),
            },
            event = connection.next() => {
                if let Event::Offline(Cause::Goodbye(problem)) | Event::Retrying(problem) = event? {
                    last_trouble = format!(" ({problem})");
                }
            }
            () = &mut deadline => break,
        }
    }
    let timeout = humantime::format_duration(timeout);
    bail!("the gateway did not confirm the message within {timeout}{last_trouble}; it may or may not be stored")
}
