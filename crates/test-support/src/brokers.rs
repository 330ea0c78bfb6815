//! Debian's `nats-server` and `mosquitto`, set up for many connections and high rates, and to drop nothing.

use std::fs;
use std::net::{SocketAddr, TcpStream};

use super::{Certificates, Process, on_cpu};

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

/// Without `handshake_first`, which needs NATS 2.10.4, the server would say its first line in the clear.
const NATS_TLS: &str = r#"tls { cert_file: "$CERT", key_file: "$KEY", timeout: 60, handshake_first: true }"#;
const MOSQUITTO_TLS: &str = "certfile $CERT\nkeyfile $KEY\n";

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
        Self::nats_with("nats-server", None, None)
    }

    pub fn mosquitto() -> Self {
        Self::mosquitto_with(None, None)
    }

    /// Starts the NATS server `program`. If `cpu` is given, all its threads run on that CPU. With a certificate, it
    /// takes only TLS.
    pub fn nats_with(program: &str, cpu: Option<usize>, tls: Option<&Certificates>) -> Self {
        Self::run(&[program, "-c", "broker.conf"], [NATS, NATS_TLS], cpu, tls)
    }

    pub fn mosquitto_with(cpu: Option<usize>, tls: Option<&Certificates>) -> Self {
        Self::run(&["mosquitto", "-c", "broker.conf"], [MOSQUITTO, MOSQUITTO_TLS], cpu, tls)
    }

    /// Starts any server by a script that ends by executing it. The script's arguments are the host and the port, and
    /// for TLS the files of the certificate and its key.
    pub fn from_script(script: &str, cpu: Option<usize>, tls: Option<&Certificates>) -> Self {
        let words = [script, "$HOST", "$PORT", "$CERT", "$KEY"];
        Self::run(if tls.is_some() { &words } else { &words[..3] }, ["", ""], cpu, tls)
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    fn run(words: &[&str], [settings, for_tls]: [&str; 2], cpu: Option<usize>, tls: Option<&Certificates>) -> Self {
        // The server inherits the limit, and Mosquitto does not raise it.
        ringgate_ring::host::raise_open_file_limit().unwrap();
        let mut process = Process::new();
        let address = process.address;
        let file = |name| tls.map(|certificates| certificates.path(name)).unwrap_or_default();
        let fill = |text: &str| {
            let text = text.replace("$HOST", &address.ip().to_string()).replace("$PORT", &address.port().to_string());
            text.replace("$CERT", &file("server.pem")).replace("$KEY", &file("server.key"))
        };
        fs::write(process.path("broker.conf"), fill(settings) + &fill(tls.map_or("", |_| for_tls))).unwrap();
        process.command = on_cpu(cpu).into_iter().chain(words.iter().map(|word| fill(word))).collect();
        process.start(|process| TcpStream::connect(process.address).is_ok());
        Self { address, process }
    }
}
