//! The load generator on WebSocket and TLS.

use ringgate_test_support::*;
use tungstenite::Message;
use tungstenite::handshake::server::{Request, Response};
use tungstenite::http::header::SEC_WEBSOCKET_PROTOCOL;

use super::await_traffic;

on_both!(
    chat_on_ws_loses_nothing_through_a_kill_and_a_restart,
    chat_on_tls_loses_nothing_through_a_kill_and_a_restart,
    chat_on_wss_loses_nothing_through_a_kill_and_a_restart,
);

const FULL_HANDSHAKES: &str = r#"ringgate_tls_handshakes_total{result="full"}"#;

fn chat_on_ws_loses_nothing_through_a_kill_and_a_restart(io: &str) {
    chat_through_a_restart(io, "ws", 0);
}

fn chat_on_tls_loses_nothing_through_a_kill_and_a_restart(io: &str) {
    chat_through_a_restart(io, "tls", 100);
}

fn chat_on_wss_loses_nothing_through_a_kill_and_a_restart(io: &str) {
    chat_through_a_restart(io, "wss", 100);
}

fn chat_through_a_restart(io: &str, transport: &str, handshakes: u64) {
    // It does not name the gateway's address, and is trusted all the same for being in `tls.cert`.
    let ours = Certificates::new("DNS:chat.example");
    let mut gateway = Gateway::new(io).with_certificate(&ours).started();
    let arguments = format!("chat --transport {transport} --connections 100 --rate 400 --duration 3s --threads 2");
    let mut load = Load::start(&gateway, &arguments);
    await_traffic(&gateway);
    assert_eq!(gateway.metric(FULL_HANDSHAKES), handshakes);
    gateway.crash_and_restart();
    let report = load.succeed();
    assert!(report["sent"] == 1200 && report["reconnects"].as_u64() >= Some(100), "{report}");
    assert_eq!(report["transport"], transport);
}

#[test]
fn bodies_larger_than_a_record_pass_on_every_transport() {
    let ours = Certificates::new("DNS:chat.example");
    let gateway = Gateway::new("auto").with_certificate(&ours).set("limits.body", "200KiB").started();
    for transport in ["tcp", "ws", "tls", "wss"] {
        let arguments =
            format!("chat --transport {transport} --connections 3 --size 200KiB --rate 100 --duration 100ms");
        assert_eq!(Load::start(&gateway, &arguments).succeed()["sent"], 10);
    }
}

#[test]
fn protocol_pings_are_answered() {
    let gateway = Gateway::new("auto").started();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let arguments = format!("hold --transport ws --connections 1 --target {}", listener.local_addr().unwrap());
    let _load = Load::start(&gateway, &arguments);
    let stream = listener.accept().unwrap().0;
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    #[allow(clippy::result_large_err)]
    let agree = |request: &Request, mut response: Response| {
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, request.headers()[SEC_WEBSOCKET_PROTOCOL].clone());
        Ok(response)
    };
    // This server takes only masked frames.
    let mut server = tungstenite::accept_hdr(stream, agree).unwrap();
    assert!(server.read().unwrap().is_binary());
    server.send(Message::Ping("there?".into())).unwrap();
    assert_eq!(server.read().unwrap(), Message::Pong("there?".into()));
}

#[test]
fn an_authority_is_trusted_for_the_targets_name() {
    let mut gateway = Gateway::new("auto");
    gateway.address.set_ip([127, 0, 0, 1].into());
    let ours = Certificates::new("DNS:localhost");
    let gateway = gateway.with_certificate(&ours).set("tls.required", true).started();
    let trusting = format!("wss --ca {}", ours.path("ca.pem"));
    let by_name = format!("hold --duration 100ms --connections 5 --transport {trusting} --target localhost");
    Load::start(&gateway, &format!("{by_name}:{}", gateway.address.port())).succeed();
    fails(&gateway, &trusting, 1, "as 127.0.0.1: certificate not valid for name");
}

#[test]
fn a_wrong_transport_or_certificate_is_a_failure_with_its_cause() {
    let [ours, stranger] = [(); 2].map(|()| Certificates::new("DNS:localhost"));
    let authority = stranger.path("ca.pem");
    let plain = Gateway::new("auto").started();
    fails(&plain, "tls", 2, "--transport tls needs a certificate to trust");
    fails(&plain, &format!("ws --ca {authority}"), 2, "add --transport tls or wss");
    fails(&plain, &format!("wss --ca {authority}"), 1, "this is TLS, but tls.cert is not set");
    fails(&plain, &format!("tls --ca {authority} --target {}", plain.admin), 1, "the answer is not TLS");
    fails(&plain, &format!("ws --target {}", plain.admin), 1, "the WebSocket was refused with HTTP 404");
    fails(&plain, "tls --ca absent.pem", 1, "cannot read --ca absent.pem");
    fails(&plain, &format!("tls --ca {}", ours.path("ca.key")), 1, "holds no whole PEM certificates");

    let strict = Gateway::new("auto").with_certificate(&ours).set("tls.required", true).started();
    fails(&strict, "tcp", 1, "goodbye FORBIDDEN: this gateway takes only TLS");
    fails(&strict, "ws", 1, "HTTP 403: this gateway takes only TLS");
    fails(&strict, &format!("tls --ca {authority}"), 1, "does not vouch for the gateway's certificate");
    fails(&strict.with_certificate(&stranger), "wss", 1, "the gateway's certificate is not the one in tls.cert");
}

#[track_caller]
fn fails(gateway: &Gateway, transport: &str, code: i32, cause: &str) {
    let mut load = Load::start(gateway, &format!("hold --connections 5 --transport {transport}"));
    let (exited, output) = (load.finish().0, load.output());
    assert!(exited == code && output.contains(cause) && !output.contains("gave up"), "{exited}: {output}");
}
