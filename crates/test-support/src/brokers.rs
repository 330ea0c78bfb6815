//! Debian's `nats-server` and `mosquitto`, set up for many connections and high rates, and to drop nothing.

use std::fs;
use std::net::{SocketAddr, TcpStream};

use super::{Process, on_cpu};

/// A running NATS or Mosquitto server. It stops when dropped.
pub struct Broker {
    pub address: SocketAddr,
    pub process: Process,
}

/// It logs nothing for a connection or a message, and Go sets `TCP_NODELAY` by itself. Its pings are as rare as
/// ringgate's heartbeats.
const NATS: &str = r#"
listen: "$HOST:$PORT"
max_connections: 1000000
max_pending: 1GB
write_deadline: "60s"
ping_interval: "3m"
authorization { timeout: 60 }
jetstream { store_dir: "jetstream", max_file_store: 64GB }
"#;

/// A limit of 0 is none. Without `user`, a server that root starts becomes a user that may not exist.
const MOSQUITTO: &str = "
listener $PORT $HOST
max_connections -1
allow_anonymous true
user root
set_tcp_nodelay true
max_inflight_messages 0
max_queued_messages 0
max_queued_bytes 0
persistence false
sys_interval 0
connection_messages false
log_type error
";

impl Broker {
    /// Starts NATS with JetStream on, and its files in a temporary folder.
    pub fn nats() -> Self {
        Self::nats_on(None)
    }

    pub fn mosquitto() -> Self {
        Self::mosquitto_on(None)
    }

    /// Starts NATS. If `cpu` is given, all its threads run on that CPU.
    pub fn nats_on(cpu: Option<usize>) -> Self {
        Self::run("nats-server", NATS, cpu)
    }

    pub fn mosquitto_on(cpu: Option<usize>) -> Self {
        Self::run("mosquitto", MOSQUITTO, cpu)
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    fn run(program: &str, settings: &str, cpu: Option<usize>) -> Self {
        // The server inherits the limit, and Mosquitto does not raise it.
        ringgate_ring::host::raise_open_file_limit().unwrap();
        let mut process = Process::new();
        let address = process.address;
        let settings =
            settings.replace("$HOST", &address.ip().to_string()).replace("$PORT", &address.port().to_string());
        fs::write(process.path("broker.conf"), settings).unwrap();
        process.command = on_cpu(cpu).into_iter().chain([program, "-c", "broker.conf"].map(String::from)).collect();
        process.start(|process| TcpStream::connect(process.address).is_ok());
        Self { address, process }
    }
}
