use std::io::{Read, Write};
use std::time::Duration;

use nix::sys::signal::Signal::SIGHUP;
use rustls::HandshakeKind;
use rustls::version::{TLS12, TLS13};
use serde_json::json;

use crate::support::*;

on_both!(
    tcp_and_websocket_run_inside_either_version_and_sessions_resume,
    the_last_bytes_of_a_large_message_reach_a_slow_reader,
    a_new_certificate_is_served_a_bad_pair_is_refused_and_nobody_is_dropped,
    plain_slow_huge_and_broken_handshakes_are_turned_away,
);

fn certificates() -> Certificates {
    Certificates::new("DNS:localhost")
}

fn handshakes(gateway: &Gateway) -> [u64; 3] {
    ["full", "resumed", "failed"]
        .map(|result| gateway.metric(&format!("ringgate_tls_handshakes_total{{result=\"{result}\"}}")))
}

fn tcp_and_websocket_run_inside_either_version_and_sessions_resume(io: &str) {
    let ours = certificates();
    let gateway = Gateway::new(io).with_certificate(&ours).set("proxy.trusted", "127.0.0.0/8").started();
    for (cid, version) in [(1, &TLS13), (2, &TLS12)] {
        let config = ours.trusted_over(version);
        let mut bob = Tab::log_in(gateway.connect_tls(&config), "bob");
        let (mut ana, mut answers) = (gateway.connect_tls(&config), Vec::new());
        ana.sock.write_all(b"PROXY UNKNOWN\r\n").unwrap();
        ana.write_all(&encode([Up::Hello(live("ana", "")), send(cid, None, "user:bob", "secret")])).unwrap();
        assert_eq!(bob.next()["event"]["message"]["text"], "secret");
        assert_eq!(ana.conn.handshake_kind(), Some(HandshakeKind::Resumed));
        // Without the gateway's own close_notify this would be an error.
        ana.conn.send_close_notify();
        ana.flush().and_then(|()| ana.read_to_end(&mut answers)).unwrap();
        assert!(answers.ends_with(b"secret"));
        if version == &TLS13 {
            bob.0.get_mut().conn.refresh_traffic_keys().unwrap();
        }
        bob.say(json!({"ping": {}}));
        assert!(bob.next()["pong"].is_object());
        gateway.await_metric("ringgate_buffered_bytes", 0);
    }
    eventually("they are counted", || handshakes(&gateway) == [2, 2, 0]);
}

fn the_last_bytes_of_a_large_message_reach_a_slow_reader(io: &str) {
    let ours = certificates();
    let gateway = Gateway::new(io).with_certificate(&ours).set("limits.body", "1000KiB").started();
    let config = ours.trusted_over(&TLS13);
    let [mut ana, mut bob] = ["ana", "bob"].map(|user| Tab::log_in(gateway.connect_tls(&config), user));
    socket2::SockRef::from(&bob.0.get_ref().sock).set_recv_buffer_size(64 << 10).unwrap();
    let text: String = std::iter::repeat_with(fastrand::alphanumeric).take(1000 << 10).collect();
    ana.say(json!({"send": {"cid": 1, "to": "user:bob", "text": text}}));
    assert!(ana.next()["sent"].is_object());

    let (mut seen, mut sip) = (Vec::new(), [0; 5000]);
    while !seen.ends_with(b"\"}}}") {
        std::thread::sleep(Duration::from_millis(2));
        let count = bob.0.get_mut().read(&mut sip).unwrap();
        assert!(count > 0);
        seen.extend_from_slice(&sip[..count]);
    }
    assert!(seen[..seen.len() - 4].ends_with(text.as_bytes()));
}

fn a_new_certificate_is_served_a_bad_pair_is_refused_and_nobody_is_dropped(io: &str) {
    let [served, next, stranger] = [(); 3].map(|()| certificates());
    let mut gateway = Gateway::new(io).with_certificate(&served).started();
    let mut early = Tab::log_in(gateway.connect_tls(&served.trusted_over(&TLS13)), "ana");
    let is_served = |gateway: &Gateway, certificates: &Certificates| {
        let mut stream = gateway.connect_tls(&certificates.trusted_over(&TLS13));
        stream.conn.complete_io(&mut stream.sock).is_ok()
    };
    let install = |from: &Certificates, name| std::fs::copy(from.path(name), served.path(name)).unwrap();
    ["server.pem", "server.key"].into_iter().for_each(|name| _ = install(&next, name));
    eventually("the new one is served", || is_served(&gateway, &next));

    install(&stranger, "server.key");
    gateway.signal(SIGHUP);
    gateway.await_log("is not the key of");
    assert!(is_served(&gateway, &next) && gateway.metric("ringgate_tls_files_refused") == 1);
    install(&stranger, "server.pem");
    gateway.await_metric("ringgate_tls_files_refused", 0);
    early.say(json!({"ping": {}}));
    assert!(early.next()["pong"].is_object());

    gateway.stop();
    install(&next, "server.key");
    assert!(!gateway.try_start() && gateway.log().lines().last().unwrap().contains("is not the key of"));
}

fn plain_slow_huge_and_broken_handshakes_are_turned_away(io: &str) {
    let ours = certificates();
    let gateway =
        Gateway::new(io).with_certificate(&ours).set("tls.required", true).set("limits.hello_timeout", "3s").started();
    assert_eq!(gateway.greet(hello("ana", "")).goodbye().to_string(), "FORBIDDEN: this gateway takes only TLS");
    let answer_to = |bytes: &[u8]| {
        let (mut stream, mut answer) = (gateway.connect().stream, Vec::new());
        stream.write_all(bytes).and_then(|()| stream.read_to_end(&mut answer)).unwrap();
        answer
    };
    assert!(answer_to(b"GET /ws HTTP/1.1\r\n").starts_with(b"HTTP/1.1 403"));
    let alert = answer_to(b"\x16\x03\x01\0\x08\x01\0\0\x04junk");
    assert!(alert.len() == 7 && alert[0] == 0x15);
    let record = |start: &[u8]| [b"\x16\x03\x01\x30\0", start, &vec![0; 0x3000 - start.len()]].concat();
    assert!(
        answer_to(&[record(b"\x01\0\xff\0"), record(b"")].concat()).is_empty() && answer_to(b"\x16\x03").is_empty()
    );
    for code in ["TOO_LARGE", "IDLE"] {
        gateway.await_metric(&format!("ringgate_goodbyes_total{{code=\"{code}\"}}"), 1);
    }
    Tab::log_in(gateway.connect_tls(&ours.trusted_over(&TLS13)), "ana");
    eventually("they are counted", || handshakes(&gateway) == [1, 0, 2]);
}
