//! Both clients, given a discovery URL. What takes a timeout or an old list is tested on their virtual clocks.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringgate_test_support::*;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

macro_rules! on_each_client {
    ($($test:ident),* $(,)?) => {
        mod rust { $(#[test] fn $test() { super::$test(super::Language::Rust) })* }
        mod javascript { $(#[test] fn $test() { super::$test(super::Language::JavaScript) })* }
    };
}

on_each_client!(
    one_list_leads_past_gateways_that_refuse_or_are_full,
    a_client_follows_its_store_to_another_gateway_while_discovery_is_down,
    a_bad_answer_is_reported_and_asked_for_again,
    a_list_from_https_leads_only_to_gateways_with_tls,
);

/// A discovery server on loopback, whose answer the test sets.
pub struct Lister {
    pub url: String,
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    answer: String,
    paths: Vec<String>,
    is_closed: bool,
}

/// An address that is taken, and where nothing listens.
pub struct Refuser {
    pub address: SocketAddr,
    _socket: Socket,
}

impl Lister {
    /// Starts the server. It speaks https if `certificates` are given.
    pub fn new(certificates: Option<&Certificates>) -> Self {
        let tls = certificates.map(|ours| {
            let chain = vec![CertificateDer::from_pem_file(ours.path("server.pem")).unwrap()];
            let key = PrivateKeyDer::from_pem_file(ours.path("server.key")).unwrap();
            let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
            let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
            Arc::new(builder.with_single_cert(chain, key).unwrap())
        });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, state) = (listener.local_addr().unwrap(), Arc::<Mutex<State>>::default());
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let lister = Self { url, address, state: state.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !state.lock().unwrap().is_closed) {
                let (tls, state) = (tls.clone(), state.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), &state),
                    None => serve(stream, &state),
                });
            }
        });
        lister
    }

    pub fn of(addresses: &[SocketAddr]) -> Self {
        let lister = Self::new(None);
        lister.list(addresses.iter().map(|address| (address, false)));
        lister
    }

    /// Sets the list that is served: each gateway's address, and whether it has TLS.
    pub fn list(&self, gateways: impl IntoIterator<Item = (impl ToString, bool)>) {
        let entry = |(address, tls): (_, bool)| json!({"address": ToString::to_string(&address), "tls": tls, "new": 1});
        self.answer(200, &json!({"gateways": Vec::from_iter(gateways.into_iter().map(entry))}).to_string());
    }

    pub fn answer(&self, status: u16, body: &str) {
        self.state.lock().unwrap().answer =
            format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len());
    }

    /// Returns the path of each request so far.
    pub fn paths(&self) -> Vec<String> {
        self.state.lock().unwrap().paths.clone()
    }
}

impl Drop for Lister {
    fn drop(&mut self) {
        self.state.lock().unwrap().is_closed = true;
        _ = TcpStream::connect(self.address);
    }
}

impl Refuser {
    pub fn new() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        Self { address: socket.local_addr().unwrap().as_socket().unwrap(), _socket: socket }
    }
}

/// A gateway with two addresses, which is at the first. Started at the other, it is a second one on the same store.
pub fn movable_gateway() -> (Gateway, [SocketAddr; 2]) {
    let gateway = Gateway::new("auto").started();
    let other = SocketAddr::new(Gateway::new("auto").address.ip(), gateway.address.port());
    let first = gateway.address;
    (gateway, [first, other])
}

fn serve(mut stream: impl Read + Write, state: &Mutex<State>) -> Option<()> {
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let answer = {
        let mut state = state.lock().unwrap();
        state.paths.push(head.first()?.split(' ').nth(1)?.into());
        state.answer.clone()
    };
    stream.write_all(answer.as_bytes()).and_then(|()| stream.flush()).ok()
}

fn start(language: Language, options: Value) -> Puppet {
    Puppet::from_options(language, options, || Puppet::token("ana", Duration::from_hours(1), "n*"))
}

#[track_caller]
fn await_offline(puppet: &mut Puppet, reason: &str) {
    let started = std::time::Instant::now();
    while let report = puppet.next("offline")
        && !report["reason"].as_str().unwrap().contains(reason)
    {
        assert!(started.elapsed() < PATIENCE, "it never said {reason:?}, and last said {report}");
    }
}

#[track_caller]
fn send(puppet: &mut Puppet, text: &str) {
    puppet.call(json!({"do": "send", "to": "user:bob", "text": text})).unwrap();
}

fn one_list_leads_past_gateways_that_refuse_or_are_full(language: Language) {
    let (refuser, full) = (Refuser::new(), Gateway::new("auto").set("max_connections", 1).started());
    let (_occupant, roomy) = (full.log_in("cy", "phone"), Gateway::new("auto").started());
    let lister = Lister::of(&[refuser.address, full.address, roomy.address]);
    send(&mut start(language, json!({"discover": lister.url})), "1");
    assert_eq!(pluck(&roomy.events("bob"), "/message/text"), ["1"]);
    assert_eq!(lister.paths(), ["/v1/gateways"]);
}

fn a_client_follows_its_store_to_another_gateway_while_discovery_is_down(language: Language) {
    let (mut gateway, addresses) = movable_gateway();
    let lister = Lister::of(&addresses);
    let mut ana = start(language, json!({"discover": format!("{}/eu?app=1", lister.url)}));
    send(&mut ana, "1");
    lister.answer(500, "");
    gateway.stop();
    gateway.address = addresses[1];
    gateway.start();
    send(&mut ana, "2");
    gateway.kill();
    await_offline(&mut ana, "HTTP 500");
    gateway.address = addresses[0];
    gateway.start();
    send(&mut ana, "3");
    for text in ["1", "2", "3"] {
        assert_eq!(ana.next("message")["text"], text);
    }
    assert!(!ana.has_reported("reset") && lister.paths().iter().all(|path| path == "/eu?app=1"));
}

fn a_bad_answer_is_reported_and_asked_for_again(language: Language) {
    let gateway = Gateway::new("auto").started();
    let huge = " ".repeat(100_000);
    // A client for each, so that no backoff grows long.
    for (body, reason) in [("<html>", "not a list"), (&huge, "over 65536 bytes"), (r#"{"gateways":[]}"#, "is empty")] {
        let lister = Lister::new(None);
        lister.answer(200, body);
        let mut ana = start(language, json!({"discover": lister.url}));
        await_offline(&mut ana, reason);
        lister.list([(gateway.address, false)]);
        ana.next("online");
    }
    let refuser = Refuser::new();
    let url = format!("http://{}", refuser.address);
    await_offline(&mut start(language, json!({"discover": url})), &format!("discovery at {url}/v1/gateways failed"));
}

fn a_list_from_https_leads_only_to_gateways_with_tls(language: Language) {
    let gateway = Gateway::new("auto");
    let ours = Certificates::new(&format!("IP:127.0.0.1,IP:{}", gateway.address.ip()));
    let gateway = gateway.with_certificate(&ours).set("tls.required", true).started();
    let (lister, plain) = (Lister::new(Some(&ours)), TcpListener::bind("127.0.0.1:0").unwrap());
    let without_tls = (plain.local_addr().unwrap(), false);
    lister.list([without_tls]);
    let mut ana = start(language, json!({"discover": lister.url, "ca": ours.path("ca.pem")}));
    await_offline(&mut ana, "passed over");
    lister.list([without_tls, (gateway.address, true)]);
    send(&mut ana, "1");
    plain.set_nonblocking(true).unwrap();
    assert!(plain.accept().is_err());
}
