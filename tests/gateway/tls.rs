//! TLS on the client port: versions, resumption, new certificates and bad handshakes.

use std::fs;
use std::io::{Read, Write};
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal::SIGHUP;
use ringgate_test_support::*;
use rustls::HandshakeKind;
use rustls::version::{TLS12, TLS13};
use serde_json::json;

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
        assert!(answers.windows(6).any(|bytes| bytes == b"secret"));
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
    let install = |from: &Certificates, name| fs::copy(from.path(name), served.path(name)).unwrap();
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

/// Replaces `server.pem` with a certificate for the same key, valid between these hours from now.
fn reissue(certificates: &Certificates, hours: [i64; 2]) {
    let [start, end] = hours.map(|hours| {
        let (now, offset) = (SystemTime::now(), Duration::from_hours(hours.unsigned_abs()));
        let time = humantime::format_rfc3339_seconds(if hours < 0 { now - offset } else { now + offset });
        time.to_string().replace(['-', ':', 'T'], "")
    });
    let config = "[ca]\ndefault_ca = own\n[own]\ndatabase = index\nnew_certs_dir = .\nrand_serial = yes\n\
        default_md = sha256\ncopy_extensions = copy\npolicy = any\n[any]\ncommonName = supplied\n";
    fs::write(certificates.path("ca.cnf"), config).unwrap();
    fs::write(certificates.path("index"), "").unwrap();
    for words in [
        "req -new -key server.key -subj /CN=server -addext subjectAltName=DNS:localhost -out request",
        &format!(
            "ca -batch -notext -config ca.cnf -cert ca.pem -keyfile ca.key -in request -out next.pem \
             -startdate {start} -enddate {end}"
        ),
    ] {
        succeed(program("openssl").current_dir(certificates.path("")).args(words.split(' ')));
    }
    fs::rename(certificates.path("next.pem"), certificates.path("server.pem")).unwrap();
}

/// What a client that trusts the authority is given, or `None` if it refuses that.
fn served_chain(gateway: &Gateway, certificates: &Certificates) -> Option<Vec<Vec<u8>>> {
    let mut stream = gateway.connect_tls(&certificates.trusted_over(&TLS13));
    stream.conn.complete_io(&mut stream.sock).ok()?;
    Some(stream.conn.peer_certificates().unwrap().iter().map(|certificate| certificate.to_vec()).collect())
}

/// The doctor's verdict on `subject`, with what it found.
fn diagnosis(gateway: &Gateway, subject: &str) -> String {
    let (code, output, _) = gateway.run(&["doctor", "--connections", "10"]);
    let line = output.lines().find(|line| line.get(5..).is_some_and(|rest| rest.starts_with(subject))).unwrap();
    assert!(code == 1 || !line.starts_with("FAIL"));
    line.into()
}

#[track_caller]
fn assert_probe_fails(gateway: &Gateway, transport: &str, cause: &str) {
    let mut probe = Load::start(gateway, &format!("probe --timeout 90s --transport {transport}"));
    assert!(probe.finish().0 == 1 && probe.output().contains(cause), "{}", probe.output());
}

#[test]
fn an_expired_certificate_does_not_replace_a_valid_one() {
    let ours = certificates();
    let gateway = Gateway::new("auto").with_certificate(&ours).started();
    let valid = served_chain(&gateway, &ours).unwrap();
    assert!(diagnosis(&gateway, "certificate").starts_with("ok"));

    reissue(&ours, [-48, -24]);
    gateway.await_log("the earlier certificate stays in use: the certificate in tls.cert");
    assert_eq!(gateway.begin_upgrade(|_| {}).await_outcome(), Some(1));
    assert_eq!(served_chain(&gateway, &ours), Some(valid));
    let (status, text) = gateway.get("/readyz");
    assert!(status == 200 && text.contains("refused") && gateway.metric("ringgate_tls_files_refused") == 1, "{text}");
    let found = diagnosis(&gateway, "certificate");
    assert!(found.starts_with("FAIL") && found.contains("expired at"), "{found}");
    assert_probe_fails(&gateway, "tcp", "server.pem expired at");

    reissue(&ours, [-100, 1]);
    gateway.await_metric("ringgate_tls_files_refused", 0);
    assert!(diagnosis(&gateway, "certificate").starts_with("warn"));
}

#[test]
fn a_gateway_is_not_ready_while_it_serves_an_expired_certificate() {
    let ours = certificates();
    reissue(&ours, [-48, -24]);
    let gateway = Gateway::new("auto").with_certificate(&ours).started();
    gateway.await_log("so clients refuse it");
    let (status, text) = gateway.get("/readyz");
    assert!(status == 503 && text.contains("expired at") && served_chain(&gateway, &ours).is_none(), "{text}");
    assert!(gateway.get("/healthz").0 == 200 && gateway.metric("ringgate_ready") == 0);
    for transport in ["tcp", "wss"] {
        assert_probe_fails(&gateway, transport, "the certificate that the gateway serves expired at");
    }
    reissue(&ours, [-1, 24]);
    eventually("it is ready", || gateway.get("/readyz").0 == 200 && served_chain(&gateway, &ours).is_some());
}

#[test]
fn time_alone_lets_a_certificate_in_and_ends_it() {
    let ours = certificates();
    let gateway = Gateway::new("auto").with_certificate(&ours).with_faults().started();
    reissue(&ours, [2, 5]);
    gateway.await_log("is not valid until");
    gateway.switches.set(Switch::ClockStepSeconds, 3 * 3600);
    gateway.await_log("new handshakes now get");
    assert_eq!(gateway.get("/readyz").0, 200);
    gateway.switches.set(Switch::ClockStepSeconds, 6 * 3600);
    assert!(gateway.get("/readyz").1.contains("expired at"));
}

#[test]
fn the_doctor_reads_the_key_files_as_a_start_does() {
    let [ours, other] = [(); 2].map(|()| certificates());
    for (setting, path, subject, cause) in [
        ("tls.cert", "/nope".into(), "certificate", "cannot read tls.cert /nope"),
        ("tls.key", other.path("server.key"), "certificate", "is not the key of"),
        ("auth.public_key", ours.path("server.key"), "public keys", "this is a private key"),
    ] {
        let found = diagnosis(&Gateway::new("auto").with_certificate(&ours).set(setting, path), subject);
        assert!(found.starts_with("FAIL") && found.contains(cause), "{found}");
    }
}

#[test]
fn a_chain_is_served_whole_however_its_files_were_joined_or_not_at_all() {
    let ours = certificates();
    let [leaf, authority, key] =
        ["server.pem", "ca.pem", "server.key"].map(|name| fs::read_to_string(ours.path(name)).unwrap());
    let gateway = |file: &str| {
        let gateway = Gateway::new("auto").set("tls.cert", "all.pem").set("tls.key", "all.pem");
        fs::write(gateway.path("all.pem"), file).unwrap();
        gateway.set("tls.required", true)
    };
    for file in [
        [&key, &leaf, &authority].map(|text| text.trim_end()).concat(),
        [&leaf, &authority, &key].map(|text| format!("\u{feff}{}", text.replace('\n', "\r\n"))).concat(),
        [&leaf[..], &authority, &key].concat().replace('\n', " \n\n    "),
    ] {
        let gateway = gateway(&file).started();
        assert_eq!(served_chain(&gateway, &ours).unwrap().len(), 2);
        assert_eq!(gateway.run(&["send", "--as", "ana", "--to", "user:bob", "--timeout", "90s", "hi"]).0, 0);
    }
    for damaged in [&authority[1..], &authority[..authority.len() / 2], &authority.replacen("MII", "M*I", 1)] {
        let (code, _, error) = gateway(&[&key, &leaf, damaged].concat()).run(&["serve"]);
        assert!(code == 1 && error.contains("all.pem holds a damaged certificate"), "{error}");
    }
}

/// Starts the gateway in a network namespace of its own, on an address that is not loopback, and puts its commands there.
fn started_off_loopback(gateway: Gateway) -> Gateway {
    let script = "PATH=$PATH:/usr/sbin; ip link set lo up && ip address add 192.0.2.1/32 dev lo && exec \"$@\"";
    let gateway = gateway.set("listen", "192.0.2.1:7700").set("admin", "127.0.0.1:7701");
    let mut gateway = gateway.under(&["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh"]).started();
    let pid = gateway.pid().to_string();
    gateway.launcher =
        ["nsenter", "--user", "--net", "--preserve-credentials", "-t", &pid, &gateway_binary()].map(Into::into).into();
    gateway
}

#[test]
fn with_a_certificate_other_hosts_need_tls_and_the_gateways_own_commands_use_it() {
    let ours = Certificates::new("DNS:*.example.com,DNS:chat.example.com");
    let start = |gateway: Gateway| started_off_loopback(gateway.with_certificate(&ours));
    let hold = |gateway: &Gateway, more: &str| {
        let mut load = Load::start(gateway, &format!("hold --connections 2 --duration 100ms --timeout 90s{more}"));
        (load.finish().0, load.output())
    };
    let gateway = start(Gateway::new("auto"));
    for transport in ["tcp", "ws"] {
        let (code, output) = hold(&gateway, &format!(" --transport {transport}"));
        assert!(code == 1 && output.contains("takes only TLS, except from loopback"), "{output}");
    }
    assert_eq!(hold(&gateway, "").0, 0);
    assert_eq!(Load::start(&gateway, "probe --timeout 90s").finish().0, 0);
    assert_eq!(gateway.run(&["send", "--as", "ana", "--to", "user:bob", "--timeout", "90s", "hi"]).0, 0);
    let (_, enter) = gateway.launcher.split_last().unwrap();
    let ask = ["curl", "-sS", "-X", "POST", "--oauth2-bearer", API_KEY, "http://127.0.0.1:7701/console/chat"];
    let chat: serde_json::Value =
        serde_json::from_slice(&succeed(gateway.beside(&enter[0]).args(&enter[1..]).args(ask))).unwrap();
    assert_eq!(chat["url"], "wss://chat.example.com:7700/ws");

    for (setting, value) in [("tls.required", "false"), ("proxy.trusted", "192.0.2.0/24")] {
        assert_eq!(hold(&start(Gateway::new("auto").set(setting, value)), " --transport tcp").0, 0, "{setting}");
    }
}
