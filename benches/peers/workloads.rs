//! What the servers are made to do. Bodies have the load generator's default of 128 bytes.

use crate::servers::Kind::{self, Epoll, Floor, Mqtt, Nats, Older, Ringgate, Tokio};
use crate::servers::Server;

const ALL_KINDS: &[Kind] = &[Ringgate, Epoll, Floor, Tokio, Nats, Mqtt];

#[derive(PartialEq)]
pub struct Workload {
    /// A letter, and a word where the letter has several.
    pub name: &'static str,
    /// The kinds of server that run this workload, and whether they also do so over TLS.
    kinds: &'static [Kind],
    has_tls_form: bool,
    has_websocket: bool,
    /// Whether the server is kept to one core.
    pub is_pinned: bool,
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

pub const ALL: [&Workload; 11] = [
    &IDLE,
    &IDLE_WS,
    &PACED,
    &HIGHEST,
    &PIPELINED,
    &FAN_OUT,
    &FAN_OUT_STORED,
    &STORED,
    &STORED_WITH_CONSUMERS,
    &THREADS,
    &QUIET,
];

/// As many as every server can hold under an open-file limit of 20,000.
pub const IDLE: Workload = Workload {
    name: "A-tcp",
    kinds: ALL_KINDS,
    has_tls_form: true,
    has_websocket: false,
    is_pinned: true,
    common: "hold",
    full: "--connections 18000 --duration 2s",
    tiny: "--connections 20 --duration 50ms",
    on_nats: "",
};

pub const IDLE_WS: Workload = Workload { name: "A-ws", kinds: &[Ringgate, Epoll], has_websocket: true, ..IDLE };

pub const PACED: Workload = Workload {
    name: "B-paced",
    common: "signal",
    full: "--connections 10000 --rate 20000 --duration 3s",
    tiny: "--connections 20 --rate 500 --duration 100ms",
    ..IDLE
};

pub const HIGHEST: Workload = Workload {
    name: "B-highest",
    has_tls_form: false,
    common: "capacity --signals",
    full: "--connections 10000 --p99 20ms --rate 20000 --duration 1s",
    tiny: "--connections 20 --p99 20ms --rate 20000 --duration 20ms",
    ..IDLE
};

pub const PIPELINED: Workload = Workload {
    name: "C",
    common: "signal --in-flight 256",
    full: "--connections 100 --duration 3s",
    tiny: "--connections 4 --duration 100ms",
    ..IDLE
};

pub const FAN_OUT: Workload = Workload {
    name: "D-signals",
    common: "broadcast --signals --burst 32 --in-flight 64",
    full: "--connections 10000 --duration 3s",
    tiny: "--connections 20 --duration 100ms",
    ..IDLE
};

pub const FAN_OUT_STORED: Workload =
    Workload { name: "D-stored", kinds: &[Ringgate, Epoll], common: "broadcast --burst 32 --in-flight 64", ..FAN_OUT };

/// Long enough for the embedded store to flush many times and to merge, which it does on the same core.
pub const STORED: Workload = Workload {
    name: "E-stored",
    kinds: &[Ringgate, Epoll, Older, Nats],
    common: "chat --in-flight 1",
    full: "--connections 1000 --duration 30s",
    tiny: "--connections 20 --duration 100ms",
    on_nats: "--jetstream republish",
    ..IDLE
};

pub const STORED_WITH_CONSUMERS: Workload =
    Workload { name: "E-consumers", kinds: &[Nats], has_tls_form: false, on_nats: "--jetstream consumers", ..STORED };

/// With more than one core, ringgate spreads a commit over several threads.
pub const THREADS: Workload =
    Workload { name: "E-threads", kinds: &[Ringgate, Older], has_tls_form: false, is_pinned: false, ..STORED };

pub const QUIET: Workload = Workload {
    name: "E-quiet",
    kinds: &[Ringgate, Older],
    common: "chat",
    full: "--connections 20 --rate 1000 --duration 3s",
    tiny: "--connections 20 --rate 100 --duration 100ms",
    ..IDLE
};

impl Workload {
    /// Whether `word` is the workload's name or its letter, in upper or lower case.
    pub fn is_called(&self, word: &str) -> bool {
        word.eq_ignore_ascii_case(self.name) || word.eq_ignore_ascii_case(&self.name[..1])
    }

    pub fn runs_on(&self, server: Server) -> bool {
        self.kinds.contains(&server.kind) && (self.has_tls_form || !server.has_tls)
    }

    pub fn sends_messages(&self) -> bool {
        !self.common.starts_with("hold")
    }

    pub fn arguments(&self, server: Server, size: Size) -> String {
        let sized = if size == Size::Full { self.full } else { self.tiny };
        let more = if server.kind == Nats { self.on_nats } else { "" };
        let transport = [["tcp", "tls"], ["ws", "wss"]][usize::from(self.has_websocket)][usize::from(server.has_tls)];
        format!("{} {sized} --transport {transport} --protocol {} {more}", self.common, server.protocol())
            .trim_end()
            .into()
    }
}
