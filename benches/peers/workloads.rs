//! What the servers are made to do. Bodies have the load generator's default of 128 bytes.

use crate::servers::Server::{self, Epoll, Nats, Ringgate};

#[derive(PartialEq)]
pub struct Workload {
    /// A letter, and a word where the letter has several.
    pub name: &'static str,
    /// The servers that can run this workload.
    pub servers: &'static [Server],
    /// The load generator's arguments: for every size, for a measurement, and for a check that it still runs.
    common: &'static str,
    full: &'static str,
    tiny: &'static str,
    /// Further arguments that only NATS needs.
    on_nats: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Full,
    Tiny,
}

pub const ALL: [&Workload; 9] =
    [&IDLE, &IDLE_WS, &PACED, &HIGHEST, &PIPELINED, &FAN_OUT, &FAN_OUT_STORED, &STORED, &STORED_WITH_CONSUMERS];

/// As many as every server can hold under an open-file limit of 20,000.
pub const IDLE: Workload = Workload {
    name: "A-tcp",
    servers: &Server::ALL,
    common: "hold",
    full: "--connections 18000 --duration 2s",
    tiny: "--connections 20 --duration 50ms",
    on_nats: "",
};

pub const IDLE_WS: Workload =
    Workload { name: "A-ws", servers: &[Ringgate, Epoll], common: "hold --transport ws", ..IDLE };

pub const PACED: Workload = Workload {
    name: "B-paced",
    servers: &Server::ALL,
    common: "signal",
    full: "--connections 10000 --rate 20000 --duration 3s",
    tiny: "--connections 20 --rate 500 --duration 100ms",
    on_nats: "",
};

pub const HIGHEST: Workload = Workload {
    name: "B-highest",
    servers: &Server::ALL,
    common: "capacity --signals",
    full: "--connections 10000 --p99 20ms --rate 20000 --duration 1s",
    tiny: "--connections 20 --p99 20ms --rate 20000 --duration 20ms",
    on_nats: "",
};

pub const PIPELINED: Workload = Workload {
    name: "C",
    servers: &Server::ALL,
    common: "signal --in-flight 256",
    full: "--connections 100 --duration 3s",
    tiny: "--connections 4 --duration 100ms",
    on_nats: "",
};

pub const FAN_OUT: Workload = Workload {
    name: "D-signals",
    servers: &Server::ALL,
    common: "broadcast --signals --burst 32 --in-flight 64",
    full: "--connections 10000 --duration 3s",
    tiny: "--connections 20 --duration 100ms",
    on_nats: "",
};

pub const FAN_OUT_STORED: Workload = Workload {
    name: "D-stored",
    servers: &[Ringgate, Epoll],
    common: "broadcast --burst 32 --in-flight 64",
    ..FAN_OUT
};

/// Long enough for the embedded store to flush many times and to merge, which it does on the same core.
pub const STORED: Workload = Workload {
    name: "E-stored",
    servers: &[Ringgate, Epoll, Nats],
    common: "chat --in-flight 1",
    full: "--connections 1000 --duration 30s",
    tiny: "--connections 20 --duration 100ms",
    on_nats: "--jetstream republish",
};

pub const STORED_WITH_CONSUMERS: Workload =
    Workload { name: "E-consumers", servers: &[Nats], on_nats: "--jetstream consumers", ..STORED };

impl Workload {
    /// Whether `word` is the workload's name or its letter, in upper or lower case.
    pub fn is_called(&self, word: &str) -> bool {
        word.eq_ignore_ascii_case(self.name) || word.eq_ignore_ascii_case(&self.name[..1])
    }

    pub fn sends_messages(&self) -> bool {
        !self.common.starts_with("hold")
    }

    pub fn arguments(&self, server: Server, size: Size) -> String {
        let sized = if size == Size::Full { self.full } else { self.tiny };
        let more = if server == Nats { self.on_nats } else { "" };
        format!("{} {sized} --protocol {} {more}", self.common, server.protocol()).trim_end().into()
    }
}
