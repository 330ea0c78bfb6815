//! Clients and proxies that others wrote: Python's `websockets`, `openssl s_client`, nginx and HAProxy.

use std::fs::{self, File};
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use ringgate_test_support::*;
use serde_json::json;

on_both!(
    pythons_websockets_chats_plain_and_in_tls,
    openssl_speaks_tcp_frames_in_tls_and_resumes,
    a_quiet_websocket_stays_behind_an_nginx_that_cuts_quiet_links,
    haproxy_names_the_client_in_either_version,
);

/// Ended when it is dropped. What it prints is in the gateway's folder, and is shown if the test fails.
struct Stranger {
    child: Child,
    command: String,
    output: std::path::PathBuf,
}

impl Stranger {
    fn start(gateway: &Gateway, command: &mut Command) -> Self {
        let output = gateway.path(&format!("stranger-{}", fastrand::u64(..)));
        let file = File::create(&output).unwrap();
        command.current_dir(gateway.path("")).stdin(Stdio::piped()).stdout(file.try_clone().unwrap()).stderr(file);
        Self {
            child: command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}; tests/run installs it")),
            command: format!("{command:?}"),
            output,
        }
    }

    fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.child.stdin.as_mut().unwrap().write_all(bytes.as_ref()).unwrap();
    }

    #[track_caller]
    fn await_output(&mut self, words: &str) {
        eventually(&format!("it prints {words}"), || {
            let has_exited = self.child.try_wait().unwrap().is_some();
            let has_printed = self.printed().contains(words);
            assert!(has_printed || !has_exited, "it ended without {words:?}");
            has_printed
        });
    }

    #[track_caller]
    fn connect_once_up(&mut self, address: SocketAddr) -> TcpStream {
        eventually(&format!("it listens on {address}"), || {
            assert_eq!(self.child.try_wait().unwrap(), None, "it ended before it listened on {address}");
            TcpStream::connect(address).is_ok()
        });
        Peer::connect(address).stream
    }

    fn printed(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap_or_default()).into_owned()
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            eprintln!("--- the output of {}\n{}", self.command, self.printed());
        }
    }
}

fn with_tls(gateway: Gateway) -> (Gateway, Certificates) {
    let certificates = Certificates::new(&format!("DNS:localhost,IP:{}", gateway.address.ip()));
    (gateway.with_certificate(&certificates).started(), certificates)
}

/// The manual's settings for a proxy, with some words changed. Only whole words of the manual's own text are looked at,
/// so `:443` is not found in a port such as 44321 that has been put in.
fn from_the_manual(language: &str, changes: &[(&str, String)]) -> String {
    let block = include_str!("../../docs/internet.md").split(&format!("```{language}\n")).nth(1).unwrap();
    let is_separator = |letter: char| letter.is_whitespace() || "/;".contains(letter);
    let pieces = block.split("```").next().unwrap().split_inclusive(is_separator);
    let mut words: Vec<_> = pieces.map(|piece| piece.split_at(piece.trim_end_matches(is_separator).len())).collect();
    for (old, new) in changes {
        words.iter_mut().find(|(word, _)| word == old).unwrap_or_else(|| panic!("the manual has no {old}")).0 = new;
    }
    words.into_iter().flat_map(|(word, separator)| [word, separator]).collect()
}

fn haproxy_settings(address: SocketAddr, gateway: SocketAddr, version: &str) -> String {
    let changes = [
        (":443", address.to_string()),
        ("127.0.0.1:7700", gateway.to_string()),
        ("send-proxy-v2", format!("{version} source 127.0.0.1")),
    ];
    format!("global\n    maxconn 100\n{}", from_the_manual("haproxy", &changes))
}

/// The kernel picks the tests' ports, and one in 140 begins like the manual's.
#[test]
fn haproxy_takes_its_settings_whatever_the_ports() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let [address, gateway] = [44300, 44321].map(|port| SocketAddr::new(own_host(), port));
    let settings = haproxy_settings(address, gateway, "send-proxy");
    assert!(
        settings.contains(&format!("bind {address}\n")) && settings.contains(&format!(" {gateway} ")),
        "{settings}"
    );
    fs::write(&file, settings).unwrap();
    succeed(program("haproxy").args(["-c", "-f"]).arg(file.path()));
}

fn pythons_websockets_chats_plain_and_in_tls(io: &str) {
    let (gateway, certificates) = with_tls(Gateway::new(io).set("heartbeat.websocket_ping", "100ms"));
    let mut bob = gateway.log_in("bob", "");
    for (cid, scheme) in [(1, "ws"), (2, "wss")] {
        // Debian's package is for Debian's Python, which need not be the first on the path.
        let mut python = program("/usr/bin/python3");
        python.args(["-X", "utf8", "-m", "websockets", &format!("{scheme}://{}/ws", gateway.address)]);
        let mut python = Stranger::start(&gateway, python.env("SSL_CERT_FILE", certificates.path("ca.pem")));
        python.write(format!("{}\n", json!({"hello": {"token": hello("ana", "").token}})));
        python.write(format!("{}\n", json!({"send": {"cid": cid, "to": "user:bob", "text": "你好"}})));
        assert_eq!(text_of(&bob.event(cid)), "你好");
        python.await_output(r#"{"sent":"#);
        python.write("not JSON\n");
        python.await_output("Connection closed: 1007");
    }
}

fn openssl_speaks_tcp_frames_in_tls_and_resumes(io: &str) {
    let (gateway, certificates) = with_tls(Gateway::new(io));
    let mut bob = gateway.log_in("bob", "");
    let runs = [("-tls1_3", "-sess_out"), ("-tls1_3", "-sess_in"), ("-tls1_2", "-sess_out"), ("-tls1_2", "-sess_in")];
    for (cid, (version, session)) in (1..).zip(runs) {
        let mut openssl = program("openssl");
        openssl.args(["s_client", "-quiet", "-verify_return_error", version, session, "session"]);
        openssl.args(["-CAfile", &certificates.path("ca.pem"), "-connect", &gateway.address.to_string()]);
        let mut openssl = Stranger::start(&gateway, &mut openssl);
        openssl.write(encode([Up::Hello(live("ana", "")), send(cid, None, "user:bob", "through openssl")]));
        bob.event(cid);
        openssl.await_output("through openssl");
    }
    gateway.await_metric("ringgate_tls_handshakes_total{result=\"resumed\"}", 2);
}

fn a_quiet_websocket_stays_behind_an_nginx_that_cuts_quiet_links(io: &str) {
    let gateways = ["200ms", "1h"].map(|every| Gateway::new(io).set("heartbeat.websocket_ping", every).started());
    let [(mut pinged, _one), (mut left_alone, _other)] = gateways.each_ref().map(|gateway| {
        let address = free_address();
        let location = from_the_manual("nginx", &[("127.0.0.1:7700", gateway.address.to_string())]);
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let http =
            format!("{folders} access_log off; server {{ listen {address}; proxy_read_timeout 3s; {location} }}");
        let settings =
            format!("daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}} http {{ {http} }}");
        fs::write(gateway.path("nginx.conf"), settings).unwrap();
        let mut nginx = Stranger::start(
            gateway,
            program("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(gateway.path("")),
        );
        (Tab::log_in(nginx.connect_once_up(address), "ana"), nginx)
    });
    assert!(left_alone.0.read().is_err());
    std::thread::sleep(Duration::from_secs(1));
    pinged.say(json!({"ping": {}}));
    assert!(pinged.next()["pong"].is_object());
}

fn haproxy_names_the_client_in_either_version(io: &str) {
    let (gateway, certificates) = with_tls(Gateway::new(io).set("proxy.trusted", "127.0.0.1"));
    for version in ["send-proxy-v2", "send-proxy"] {
        let address = free_address();
        fs::write(gateway.path("haproxy.cfg"), haproxy_settings(address, gateway.address, version)).unwrap();
        let mut haproxy = Stranger::start(&gateway, program("haproxy").args(["-db", "-f", "haproxy.cfg"]));
        drop(haproxy.connect_once_up(address));

        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        socket
            .bind(&SocketAddr::from(([127, 1, 2, 3], 0)).into())
            .and_then(|()| socket.connect(&address.into()))
            .unwrap();
        let mut stream = gateway.connect_tls(&certificates.trusted_over(&rustls::version::TLS13));
        stream.sock = Peer::on(socket.into()).stream;
        let _tab = Tab::log_in(stream, version);
        assert_eq!(gateway.fetch(&format!("/v1/users/{version}/presence"))["devices"][0]["address"], "127.1.2.3");
    }
}

#[test]
fn a_callback_goes_over_https_only_to_a_server_that_is_trusted() {
    let (backend, gateway) = (Receiver::new(), Gateway::new("auto").set("callbacks.attempts", 1));
    let [trusted, unknown] = [(); 2].map(|()| Certificates::new(&format!("IP:{}", gateway.address.ip())));
    let gateway = gateway.variable("SSL_CERT_FILE", trusted.path("ca.pem")).started();
    for (certificates, state) in [(&trusted, "done"), (&unknown, "dead")] {
        let both = ["server.pem", "server.key"].map(|name| fs::read(certificates.path(name)).unwrap());
        fs::write(gateway.path("both.pem"), both.concat()).unwrap();
        let (address, plain) = (free_address_on(gateway.address.ip()), backend.url("").replace("http://", ""));
        let settings =
            format!("global\n maxconn 9\nlisten tls\n bind {address} ssl crt both.pem\n server app {plain}\n");
        fs::write(gateway.path("haproxy.cfg"), settings).unwrap();
        let mut haproxy = Stranger::start(&gateway, program("haproxy").args(["-db", "-f", "haproxy.cfg"]));
        drop(haproxy.connect_once_up(address));
        gateway.put_queue(state, format!("https://{address}/due"));
        gateway.await_task(&gateway.add_task(state, "", 0), state);
    }
    assert_eq!(backend.count("/due"), 1);
}
