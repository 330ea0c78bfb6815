//! WebSocket on the client port, with JSON and with protobuf.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use prost::Message as _;
use ringgate_test_support::*;
use serde_json::json;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};
use tungstenite::protocol::{CloseFrame, Role};
use tungstenite::{Message, WebSocket};

on_both!(
    json_protobuf_and_tcp_clients_share_one_conversation,
    a_proxy_header_an_upgrade_and_a_first_frame_may_be_split_anywhere,
    odd_headers_an_extension_on_offer_and_a_ping_between_fragments_work,
    a_quiet_websocket_is_pinged_and_its_pongs_keep_it,
    bad_input_gets_its_status_or_its_close_code,
    a_close_is_answered_after_what_was_sent_before_it,
);

const UPGRADE: &str = "GET /ws HTTP/1.1\r\nhost: gateway\r\nCONNECTION: keep-alive, Upgrade\r\nupgrade: WebSocket\r\n\
    Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\nsec-websocket-version: 13\r\n\
    Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";

fn read_head(stream: &mut TcpStream) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(0);
        stream.read_exact(std::slice::from_mut(head.last_mut().unwrap())).unwrap();
    }
    String::from_utf8(head).unwrap()
}

/// For a stream on which `UPGRADE` has been written.
fn upgraded(mut stream: TcpStream) -> Tab<TcpStream> {
    let head = read_head(&mut stream);
    assert!(head.starts_with("HTTP/1.1 101") && !head.contains("Extensions"), "{head}");
    Tab(WebSocket::from_raw_socket(stream, Role::Client, None))
}

fn masked(message: Message) -> Vec<u8> {
    let mut socket = WebSocket::from_raw_socket(std::io::Cursor::new(Vec::new()), Role::Client, None);
    socket.send(message).unwrap();
    socket.get_ref().get_ref().clone()
}

fn json_protobuf_and_tcp_clients_share_one_conversation(io: &str) {
    let gateway = Gateway::new(io).started();
    let (mut ana, mut on_tcp) = (Tab::log_in(gateway.connect().stream, "ana"), gateway.log_in("bob", "phone"));
    let mut in_protobuf = open_websocket(gateway.connect().stream, Some("ringgate.v1.proto"));
    in_protobuf.send(Message::binary(wire::ClientFrame::from(Up::Hello(hello("bob", "app"))).encode_to_vec())).unwrap();
    let text = "\u{1}".repeat(64 << 10);
    for cid in 1..=4 {
        ana.say(json!({"send": {"cid": cid, "to": "user:bob", "text": text}, "request": cid}));
        let (sent, event) = (ana.next(), ana.next());
        assert!(sent["request"] == cid && sent["sent"]["duplicate"] == false && event.get("request").is_none());
        assert_eq!(event["event"]["message"]["id"], on_tcp.event(cid).id.to_string());
    }
    let frames =
        std::iter::repeat_with(|| wire::ServerFrame::decode(in_protobuf.read().unwrap().into_data()).unwrap().kind);
    assert!(frames.take(6).any(|kind| matches!(kind, Some(Down::Event(event)) if event.seq == 4)));

    ana.say(json!({"history": {"conversation": "user:bob"}}));
    let page = ana.next();
    assert!(page["page"]["more"] == true && page.to_string().len() <= 1 << 20);
}

fn a_proxy_header_an_upgrade_and_a_first_frame_may_be_split_anywhere(io: &str) {
    let gateway = Gateway::new(io).set("proxy.trusted", "10.0.0.0/8, 127.0.0.0/8").started();
    let greeting = masked(Message::text(json!({"hello": {"token": hello("ana", "").token}}).to_string()));
    let bytes = [
        b"PROXY TCP6 2001:db8::7 ::1 1 2\r\n",
        UPGRADE.as_bytes(),
        &greeting,
        &masked(Message::text(r#"{"ping":{}}"#)),
    ]
    .concat();
    for at in 0..=bytes.len() {
        let mut stream = gateway.connect().stream;
        stream.write_all(&bytes[..at]).unwrap();
        std::thread::sleep(Duration::from_millis(1));
        stream.write_all(&bytes[at..]).unwrap();
        let mut tab = upgraded(stream);
        assert!(["welcome", "synced", "pong"].iter().all(|kind| tab.next()[kind].is_object()), "split at {at}");
        assert_eq!(gateway.fetch("/v1/users/ana/presence")["devices"][0]["address"], "2001:db8::7");
    }
    gateway.log_in("without a header", "");
}

fn odd_headers_an_extension_on_offer_and_a_ping_between_fragments_work(io: &str) {
    let gateway = Gateway::new(io).started();
    let mut stream = gateway.connect().stream;
    stream.write_all(UPGRADE.as_bytes()).unwrap();
    let (mut tab, greeting) = (upgraded(stream), json!({"hello": {"token": hello("ana", "").token}}).to_string());
    let (start, end) = greeting.split_at(20);
    tab.0.send(Message::Frame(Frame::message(start.to_owned(), OpCode::Data(Data::Text), false))).unwrap();
    tab.0.send(Message::Ping("between".into())).unwrap();
    assert_eq!(tab.0.read().unwrap(), Message::Pong("between".into()));
    tab.0.send(Message::Frame(Frame::message(end.to_owned(), OpCode::Data(Data::Continue), true))).unwrap();
    assert_eq!(tab.next()["welcome"]["user"], "ana");
    gateway.await_metric("ringgate_buffered_bytes", 0);
}

fn a_quiet_websocket_is_pinged_and_its_pongs_keep_it(io: &str) {
    let gateway = Gateway::new(io).set("heartbeat.websocket_ping", "200ms").set("heartbeat.timeout", "3s").started();
    let [mut answering, mut deaf] = ["ana", "bob"].map(|user| Tab::log_in(gateway.connect().stream, user));
    for _ in 0..20 {
        assert!(answering.0.read().unwrap().is_ping());
        answering.0.flush().unwrap();
    }
    answering.say(json!({"ping": {}}));
    assert!(answering.next()["pong"].is_object());
    let mut unanswered = Vec::new();
    deaf.0.get_mut().read_to_end(&mut unanswered).unwrap();
    assert!(unanswered.starts_with(b"\x89\0\x89\0") && unanswered.ends_with(b"\x88\x02\x03\xf0"));
    assert!(String::from_utf8_lossy(&unanswered).contains("IDLE"));
}

fn bad_input_gets_its_status_or_its_close_code(io: &str) {
    let gateway = Gateway::new(io).set("limits.hello_timeout", "3s").started();
    let huge = format!("GET /ws HTTP/1.1\r\nCookie: {}", "x".repeat(20_000));
    let heads = [
        ("GET / HTTP/1.1\r\n\r\n", "404", "/ws"),
        ("GET /ws HTTP/1.1\r\nHost: gateway\r\n\r\n", "426", "a proxy in between"),
        ("PROXY UNKNOWN\r\n", "400", "proxy.trusted"),
        (&huge, "431", "16384 bytes"),
        ("GET /ws HTT", "408", "within 3s"),
    ];
    for (head, status, cause) in heads {
        let (mut stream, mut answer) = (gateway.connect().stream, String::new());
        stream.write_all(head.as_bytes()).and_then(|()| stream.read_to_string(&mut answer)).unwrap();
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(cause), "{answer}");
    }
    let frames = [
        (masked(Message::text(r#"{"send": {"cid": "x"}}"#)), "in send.cid", 1007),
        (masked(Message::binary(vec![0x12, 0])), "ringgate.v1.proto", 1003),
        (b"\x81\x02{}".to_vec(), "must be masked", 1002),
        (b"\x81\xff\0\0\0\0\0\x20\0\0mask".to_vec(), "TOO_LARGE", 1009),
    ];
    for (bytes, cause, code) in frames {
        let mut tab = Tab::log_in(gateway.connect().stream, "ana");
        tab.0.get_mut().write_all(&bytes).unwrap();
        let (goodbye, close_code) = tab.goodbye();
        assert!(goodbye.contains(cause) && close_code == code, "{goodbye} {close_code}");
    }
    let mut stranger = Tab::open(gateway.connect().stream);
    stranger.say(json!({"hello": {"token": "x"}}));
    assert_eq!(stranger.goodbye().1, 1008);
}

fn a_close_is_answered_after_what_was_sent_before_it(io: &str) {
    let mut gateway = Gateway::new(io).started();
    let frames = [
        json!({"hello": {"token": hello("ana", "").token}}),
        json!({"send": {"cid": 1, "to": "user:bob", "text": ""}}),
    ];
    let close = Message::Close(Some(CloseFrame { code: 4000.into(), reason: "done".into() }));
    let bytes: Vec<_> =
        frames.iter().map(|frame| Message::text(frame.to_string())).chain([close]).flat_map(masked).collect();
    let mut stream = gateway.connect().stream;
    stream.write_all(&[UPGRADE.as_bytes(), &bytes].concat()).unwrap();
    let mut tab = upgraded(stream);
    assert!(["welcome", "synced", "sent", "event"].iter().all(|kind| tab.next()[kind].is_object()));
    assert!(matches!(tab.0.read().unwrap(), Message::Close(Some(close)) if u16::from(close.code) == 4000));

    let mut staying = Tab::log_in(gateway.connect().stream, "bob");
    gateway.stop();
    assert_eq!(staying.goodbye().1, 1001);
}

#[test]
fn json_from_a_language_whose_numbers_are_all_floats_is_taken() {
    let gateway = Gateway::new("auto").started();
    let mut ana = Tab::log_in(gateway.connect().stream, "ana");
    ana.say(json!({"send": {"cid": 1.0, "to": "user:bob", "data": "aGVs\nbG8=\n"}}));
    assert_eq!(ana.next()["sent"]["cid"], "1");
    assert_eq!(ana.next()["event"]["message"]["data"], "aGVsbG8=");
    ana.say(json!({"ack": {"seq": 1.0}}));
    ana.say(json!({"ping": {}}));
    assert!(ana.next()["pong"].is_object());
    ana.say(json!({"ack": {"seq": 1.5}}));
    assert!(ana.goodbye().0.contains("bad JSON in ack.seq: expected a whole number"));
}
