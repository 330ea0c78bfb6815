//! The servers that are compared, and how each is started on one core.

use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;

use ringgate_test_support::{Broker, Gateway, Process, on_cpu};

use crate::relay;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Server {
    /// ringgate on io_uring
    #[value(alias = "uring")]
    Ringgate,
    /// ringgate on epoll
    Epoll,
    /// The bare relay on io_uring
    #[value(alias = "bare")]
    Floor,
    /// The relay with tasks for each connection, on tokio-uring
    Tokio,
    Nats,
    Mosquitto,
}

/// A server that has been started. It stops when dropped.
pub enum Running {
    Gateway(Gateway),
    Other(Process),
}

impl Server {
    pub const ALL: [Self; 6] = [Self::Ringgate, Self::Epoll, Self::Floor, Self::Tokio, Self::Nats, Self::Mosquitto];

    pub fn label(self) -> &'static str {
        match self {
            Self::Ringgate => "ringgate",
            Self::Epoll => "ringgate on epoll",
            Self::Floor => "bare relay",
            Self::Tokio => "tokio-uring relay",
            Self::Nats => "NATS",
            Self::Mosquitto => "Mosquitto",
        }
    }

    pub fn is_ringgate(self) -> bool {
        matches!(self, Self::Ringgate | Self::Epoll)
    }

    /// Returns the server's protocol, as the load generator's `--protocol` names it.
    pub fn protocol(self) -> &'static str {
        match self {
            Self::Ringgate | Self::Epoll | Self::Floor | Self::Tokio => "ringgate",
            Self::Nats => "nats",
            Self::Mosquitto => "mqtt",
        }
    }

    pub fn start(self, cpu: usize) -> Running {
        match self {
            Self::Ringgate => Running::Gateway(gateway("uring", cpu)),
            Self::Epoll => Running::Gateway(gateway("epoll", cpu)),
            Self::Floor => Running::Other(relay(relay::BARE, cpu)),
            Self::Tokio => Running::Other(relay(relay::TASKS, cpu)),
            Self::Nats => Running::Other(Broker::nats_on(Some(cpu)).process),
            Self::Mosquitto => Running::Other(Broker::mosquitto_on(Some(cpu)).process),
        }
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

/// Sets up ringgate without a rate limit, since no other server here has one.
fn gateway(io: &str, cpu: usize) -> Gateway {
    let gateway = Gateway::new(io).set("workers", 1).set("limits.rate", 0).unset("store.timeout");
    gateway.under(&on_cpu(Some(cpu))).started()
}

fn relay(name: &str, cpu: usize) -> Process {
    let (mut process, this_program) = (Process::new(), std::env::current_exe().unwrap().display().to_string());
    process.command = on_cpu(Some(cpu));
    process.command.extend([this_program, relay::FLAG.into(), name.into(), process.address.to_string()]);
    process.start(|process| TcpStream::connect(process.address).is_ok());
    process
}
