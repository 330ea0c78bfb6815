//! The servers that are compared, and how each is started.

use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;

use ringgate_test_support::{Broker, Certificates, Gateway, Process, on_cpu};

use crate::relay;

/// One column of the results.
#[derive(Clone, Copy, PartialEq, serde::Serialize)]
pub struct Server {
    pub kind: Kind,
    name: &'static str,
    /// The program, if it is not this kind's usual one.
    program: Option<&'static str>,
    pub has_tls: bool,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Ringgate,
    Epoll,
    /// Another build of ringgate.
    Older,
    /// The bare relay on io_uring.
    Floor,
    /// The relay with tasks for each connection, on tokio-uring.
    Tokio,
    Nats,
    Mqtt,
}

/// A server that has been started. It stops when dropped.
pub enum Running {
    Gateway(Gateway),
    Other(Process),
}

impl Server {
    pub const RINGGATE: Self = Self::new(Kind::Ringgate, "ringgate");
    pub const RINGGATE_TLS: Self = Self::RINGGATE.over_tls();
    const MOSQUITTO: Self = Self::new(Kind::Mqtt, "Mosquitto");

    /// The servers that need no path, each with its name on the command line. Debian's NATS is too old to begin with TLS.
    pub const USUAL: [(&str, Self); 8] = [
        ("ringgate-tls", Self::RINGGATE_TLS),
        ("ringgate", Self::RINGGATE),
        ("epoll", Self::new(Kind::Epoll, "ringgate on epoll")),
        ("floor", Self::new(Kind::Floor, "bare relay")),
        ("tokio", Self::new(Kind::Tokio, "tokio-uring relay")),
        ("nats", Self::new(Kind::Nats, "NATS")),
        ("mosquitto", Self::MOSQUITTO),
        ("mosquitto-tls", Self::MOSQUITTO.over_tls()),
    ];

    const fn new(kind: Kind, name: &'static str) -> Self {
        Self { kind, name, program: None, has_tls: false }
    }

    pub const fn over_tls(self) -> Self {
        Self { has_tls: true, ..self }
    }

    pub fn named(word: &str) -> Result<Self, String> {
        let word = match word {
            "uring" => "ringgate",
            "bare" => "floor",
            other => other,
        };
        let found = Self::USUAL.into_iter().find_map(|(name, server)| (name == word).then_some(server));
        found.ok_or_else(|| format!("choose from {}", Self::USUAL.map(|(name, _)| name).join(", ")))
    }

    /// Reads `NAME=PATH`.
    pub fn at_path(kind: Kind, text: &str) -> Result<Self, String> {
        let (name, path) = text.split_once('=').ok_or("write NAME=PATH, where NAME heads the server's column")?;
        let path = std::fs::canonicalize(path).map_err(|error| format!("cannot find {path}: {error}"))?;
        Ok(Self { program: Some(path.display().to_string().leak()), ..Self::new(kind, name.to_owned().leak()) })
    }

    pub fn label(self) -> String {
        if self.has_tls { format!("{}, TLS", self.name) } else { self.name.into() }
    }

    /// Whether it is the build of ringgate that is being measured.
    pub fn is_ringgate(self) -> bool {
        matches!(self.kind, Kind::Ringgate | Kind::Epoll)
    }

    /// Returns the server's protocol, as the load generator's `--protocol` names it.
    pub fn protocol(self) -> &'static str {
        match self.kind {
            Kind::Ringgate | Kind::Epoll | Kind::Older | Kind::Floor | Kind::Tokio => "ringgate",
            Kind::Nats => "nats",
            Kind::Mqtt => "mqtt",
        }
    }

    /// Starts the server, on one CPU if that is given. It serves TLS if it is given a certificate.
    pub fn start(self, cpu: Option<usize>, tls: Option<&Certificates>) -> Running {
        Running::Other(match (self.kind, self.program) {
            (Kind::Ringgate | Kind::Older, _) => return Running::Gateway(self.gateway("uring", cpu, tls)),
            (Kind::Epoll, _) => return Running::Gateway(self.gateway("epoll", cpu, tls)),
            (Kind::Floor, _) => relay(relay::BARE, cpu),
            (Kind::Tokio, _) => relay(relay::TASKS, cpu),
            (Kind::Nats, program) => Broker::nats_with(program.unwrap_or("nats-server"), cpu, tls).process,
            (Kind::Mqtt, None) => Broker::mosquitto_with(cpu, tls).process,
            (Kind::Mqtt, Some(program)) => Broker::from_script(program, cpu, tls).process,
        })
    }

    /// Sets up ringgate without a rate limit, since no other server here has one.
    fn gateway(self, io: &str, cpu: Option<usize>, tls: Option<&Certificates>) -> Gateway {
        let gateway = Gateway::new(io).set("workers", 1).set("limits.rate", 0).unset("store.timeout");
        let mut gateway = tls.into_iter().fold(gateway.under(&on_cpu(cpu)), Gateway::with_certificate);
        if let Some(program) = self.program {
            *gateway.launcher.last_mut().unwrap() = program.into();
        }
        gateway.started()
    }
}

impl Running {
    pub fn address(&self) -> SocketAddr {
        match self {
            Self::Gateway(gateway) => gateway.address,
            Self::Other(process) => process.address,
        }
    }

    pub fn pid(&self) -> u32 {
        match self {
            Self::Gateway(gateway) => gateway.pid(),
            Self::Other(process) => process.pid(),
        }
    }

    pub fn folder(&self) -> PathBuf {
        match self {
            Self::Gateway(gateway) => gateway.path(""),
            Self::Other(process) => process.path(""),
        }
    }
}

fn relay(name: &str, cpu: Option<usize>) -> Process {
    let (mut process, this_program) = (Process::new(), std::env::current_exe().unwrap().display().to_string());
    process.command = on_cpu(cpu);
    process.command.extend([this_program, relay::FLAG.into(), name.into(), process.address.to_string()]);
    process.start(|process| TcpStream::connect(process.address).is_ok());
    process
}
