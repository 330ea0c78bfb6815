//! Runs the client's state machine on a blocking socket, for `send` and `listen`.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use ringgate_protocol::client::{Action, Client, Options};
use ringgate_protocol::framing::{self, Unread};
use ringgate_protocol::wire::{Advice, Code, Problem, send::Body};
use ringgate_protocol::{Address, Id};

use crate::auth::{Claims, Tokens};
use crate::clock::{self, Clock};
use crate::config::Settings;

const TOKEN_TTL: Duration = Duration::from_hours(24);
const SOCKET_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_READ: Duration = Duration::from_secs(1);

pub struct Link {
    client: Client,
    clock: Clock,
    address: SocketAddr,
    tokens: Tokens,
    user: Id,
    socket: Option<(TcpStream, Unread)>,
    actions: VecDeque<Action>,
    /// Until the gateway has been heard, a failure after this time means a wrong address and is not tried again.
    first_answer_by: Option<Instant>,
    last_failure: Option<io::Error>,
}

impl Link {
    /// `options` need no token or seed. A gateway that is starting has `patience` to answer.
    pub fn new(settings: &Settings, user: Id, options: Options, patience: Duration) -> anyhow::Result<Self> {
        if let Some(bare) = user.as_str().strip_prefix("user:") {
            super::tell(format_args!(
                "ringgate: warning: this acts as the user {:?}; did you mean {bare:?}?",
                user.as_str()
            ));
        }
        let tokens = settings.tokens()?;
        let client = Client::new(Options { token: token(&tokens, &user), seed: fastrand::u64(..), ..options });
        let (clock, address, first_answer_by) =
            (Clock::start(), settings.local_address(), Some(Instant::now() + patience));
        Ok(Self {
            client,
            clock,
            address,
            tokens,
            user,
            socket: None,
            actions: VecDeque::new(),
            first_answer_by,
            last_failure: None,
        })
    }

    pub fn send(&mut self, to: &Address, body: Body) -> anyhow::Result<()> {
        let now = self.clock.now();
        Ok(self.with_client(|client, actions| client.send(now, 0, to, body, actions))?)
    }

    /// The next action that is for the app, or `None` at the deadline. A goodbye that is final is an error.
    pub fn next(&mut self, deadline: Option<Instant>) -> anyhow::Result<Option<Action>> {
        loop {
            let Some(action) = self.actions.pop_front() else {
                if self.first_answer_by.is_some_and(|time| Instant::now() >= time)
                    && let Some(error) = &self.last_failure
                {
                    bail!("no gateway answers at {} ({error}); is `ringgate serve` running?", self.address);
                }
                if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                    return Ok(None);
                }
                self.wait(deadline)?;
                continue;
            };
            match action {
                Action::Connect => {
                    let connected = self.connect();
                    self.check(connected)?;
                }
                Action::Transmit(frame) => {
                    let mut bytes = Vec::new();
                    framing::encode(&frame, &mut bytes);
                    let written = self.socket.as_mut().map_or(Ok(()), |(socket, _)| socket.write_all(&bytes));
                    self.check(written)?;
                }
                Action::Disconnect => self.socket = None,
                Action::NeedToken => {
                    let token = token(&self.tokens, &self.user);
                    self.with_client(|client, actions| client.set_token(token, actions));
                }
                Action::Goodbye(problem) if is_final(&problem) => bail!("the gateway said {problem}{}", hint(&problem)),
                other => return Ok(Some(other)),
            }
        }
    }

    fn connect(&mut self) -> io::Result<()> {
        let socket = TcpStream::connect_timeout(&self.address, SOCKET_TIMEOUT)?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(SOCKET_TIMEOUT))?;
        self.socket = Some((socket, Unread::default()));
        self.with_client(Client::handle_connected);
        Ok(())
    }

    fn wait(&mut self, deadline: Option<Instant>) -> anyhow::Result<()> {
        let due_in = self.client.next_timeout_ms().map(|due_ms| due_ms.saturating_sub(self.clock.now().ms));
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = [due_in.map(Duration::from_millis), left].into_iter().flatten().fold(LONGEST_READ, Duration::min);
        if !timeout.is_zero() {
            let read = self.read(timeout);
            self.check(read)?;
        }
        let now = self.clock.now();
        self.with_client(|client, actions| client.handle_timeout(now, actions));
        Ok(())
    }

    fn read(&mut self, timeout: Duration) -> io::Result<()> {
        let Some((socket, unread)) = &mut self.socket else {
            std::thread::sleep(timeout);
            return Ok(());
        };
        socket.set_read_timeout(Some(timeout))?;
        let mut buffer = [0; 16 << 10];
        let count = match socket.read(&mut buffer) {
            Ok(0) => return Err(io::Error::other("the connection was closed")),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                return Ok(());
            }
            result => result?,
        };
        let (now, mut actions) = (self.clock.now(), Vec::new());
        let decoded = unread.frames(&buffer[..count], |frame| {
            self.first_answer_by = None;
            self.client.handle_frame(now, frame, &mut actions);
        });
        self.actions.extend(actions);
        decoded.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }

    /// Acks at once what the app has been handed, since a person may end the command at any moment.
    pub fn acknowledge(&mut self) {
        self.with_client(Client::acknowledge);
    }

    fn check(&mut self, result: io::Result<()>) -> anyhow::Result<()> {
        if let Err(error) = result {
            ensure!(error.kind() != io::ErrorKind::InvalidData, "{}: {error}", self.address);
            self.last_failure = Some(error);
            self.socket = None;
            self.client.handle_disconnected(self.clock.now());
        }
        Ok(())
    }

    fn with_client<T>(&mut self, call: impl FnOnce(&mut Client, &mut Vec<Action>) -> T) -> T {
        let mut actions = Vec::new();
        let result = call(&mut self.client, &mut actions);
        self.actions.extend(actions);
        result
    }
}

fn token(tokens: &Tokens, user: &Id) -> String {
    tokens.sign(&Claims::new(user, clock::unix_ms(), TOKEN_TTL))
}

/// Another token from the same secret would be just as bad.
fn is_final(problem: &Problem) -> bool {
    problem.advice() == Advice::Stop || problem.code() == Code::BadToken
}

fn hint(problem: &Problem) -> &'static str {
    match problem.code() {
        Code::BadToken => "; use the gateway's own --data-dir, --config or RINGGATE_AUTH__SECRET",
        Code::Replaced => "; give each listener its own --device",
        _ => "",
    }
}
