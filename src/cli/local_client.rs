//! A client of the gateway on this machine, for `send`, `listen` and `chat`. It signs its own tokens.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{anyhow, bail};
use ringgate_auth::Claims;
use ringgate_client::{Cause, Client, Code, Error, Event, Events, Options, Problem};
use ringgate_config::Settings;
use ringgate_core::clock;
use ringgate_protocol::{Address, Id};
use tokio::time::{Instant, sleep_until};

/// How long a gateway that is starting has to answer a command that has no timeout.
pub const START_PATIENCE: Duration = Duration::from_secs(3);
const TOKEN_TTL: Duration = Duration::from_hours(24);

pub struct LocalClient {
    pub client: Client,
    events: Events,
    address: SocketAddr,
    /// Until the gateway has been heard, a failure after this time means a wrong address and is not tried again.
    first_answer_by: Option<Instant>,
    last_failure: Option<String>,
}

pub fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    crate::runtime::new()?.block_on(command)
}

/// Returns the options for logging in as `user`. If `conversation` is a channel, the tokens grant access to it.
pub fn options(
    settings: &Settings,
    user: &Id,
    device: &str,
    conversation: Option<&Address>,
) -> anyhow::Result<Options> {
    if let Some(bare) = user.as_str().strip_prefix("user:") {
        super::tell(format_args!(
            "ringgate: warning: this acts as the user {:?}; did you mean {bare:?}?",
            user.as_str()
        ));
    }
    let channels = if let Some(Address::Channel(channel)) = conversation { vec![channel.to_string()] } else { vec![] };
    let (tokens, user) = (settings.tokens()?, user.clone());
    let token = move || {
        let claims =
            Claims { subscribe: &channels, publish: &channels, ..Claims::new(&user, clock::unix_ms(), TOKEN_TTL) };
        std::future::ready(Ok::<_, Infallible>(tokens.sign(&claims)))
    };
    let address = settings.local_address();
    Ok(match settings.tls.files().filter(|_| settings.tls.plain_from().needs_tls_at(address.ip())) {
        Some(files) => Options::new(&format!("tls://{address}"), device, token)
            .tls(ringgate_auth::pinning::only(files.cert_setting, &files.cert)?),
        None => Options::new(&format!("tcp://{address}"), device, token),
    })
}

/// Makes a new device id, so that commands which run together neither replace each other nor share cids.
pub fn new_device(command: &str) -> String {
    format!("{command}-{:016x}", fastrand::u64(..))
}

impl LocalClient {
    /// Starts connecting. A gateway that is itself starting has `patience` to answer.
    pub fn start(settings: &Settings, options: Options, patience: Duration) -> anyhow::Result<Self> {
        let (client, events) = options.start()?;
        let (address, first_answer_by) = (settings.local_address(), Some(Instant::now() + patience));
        Ok(Self { client, events, address, first_answer_by, last_failure: None })
    }

    /// Waits for the next event, and returns an error for a failure that no retry would mend. It is safe to cancel.
    pub async fn next(&mut self) -> anyhow::Result<Event> {
        loop {
            let give_up_at = self.first_answer_by.filter(|_| self.last_failure.is_some());
            let event = tokio::select! {
                event = self.events.next() => event.map_err(explain)?,
                () = sleep_until(give_up_at.unwrap_or_else(Instant::now)), if give_up_at.is_some() => {
                    let failure = self.last_failure.take().unwrap_or_default();
                    bail!("no gateway answers at {} ({failure}); is `ringgate serve` running?", self.address)
                }
            };
            match event {
                Event::Offline(Cause::Connection { kind, reason }) if self.first_answer_by.is_some() => {
                    anyhow::ensure!(kind != ErrorKind::InvalidData, "{}: {reason}", self.address);
                    self.last_failure = Some(reason);
                }
                // Another token from the same secret would be just as bad.
                Event::Offline(Cause::Goodbye(problem)) if problem.code() == Code::BadToken => {
                    return Err(describe_goodbye(&problem));
                }
                event => {
                    self.first_answer_by = None;
                    return Ok(event);
                }
            }
        }
    }

    /// Acks the last event at once, since a person may end the command at any moment.
    pub async fn acknowledge(&mut self) {
        self.events.finish();
        tokio::task::yield_now().await;
    }
}

pub fn explain(error: Error) -> anyhow::Error {
    if let Error::Stopped(problem) = &error { describe_goodbye(problem) } else { error.into() }
}

fn describe_goodbye(problem: &Problem) -> anyhow::Error {
    let hint = match problem.code() {
        Code::BadToken => "; use the gateway's own --data-dir, --config or RINGGATE_AUTH__SECRET",
        Code::Replaced => "; give each listener its own --device",
        _ => "",
    };
    anyhow!("the gateway said {problem}{hint}")
}
