//! The gateway's sockets under pressure: few buffers, small queues and scarce descriptors.

use std::io::Read;
use std::net::TcpStream;
use std::time::Duration;

use ringgate_test_support::*;
use socket2::{Domain, Socket, Type};

use crate::many_sockets;

/// A shard at rest turns once a second, and one that cannot accept ten times.
const RESTFUL_TURNS: u64 = 200;

on_both!(
    a_thousand_senders_share_eight_buffers_and_a_tiny_queue,
    a_small_send_buffer_and_an_irregular_reader_get_the_exact_stream,
    connections_that_time_out_leave_nothing_for_those_that_arrive,
    accepting_resumes_when_descriptors_are_freed,
);

fn a_thousand_senders_share_eight_buffers_and_a_tiny_queue(io: &str) {
    let _turn = many_sockets();
    let gateway = Gateway::new(io).set("workers", 1).set("ring.buffers", 8).set("ring.entries", 2);
    let gateway = gateway.started();
    let mut peers = gateway.log_in_many("u", 1000);
    let text = |sender: usize, cid: u64| {
        format!("{sender:04}{cid:04}").repeat(if sender.is_multiple_of(10) { 4000 } else { 20 })
    };
    for (sender, peer) in peers.iter_mut().enumerate() {
        peer.say_all((1..=5).map(|cid| send(cid, Some(cid - 1), "user:sink", &text(sender, cid))));
    }
    for (sender, peer) in peers.iter_mut().enumerate() {
        let frames = std::iter::repeat_with(|| peer.next());
        let stored = frames.filter_map(|frame| if let Down::Event(event) = frame { event.kind } else { None }).take(5);
        for (cid, kind) in (1..).zip(stored) {
            assert!(matches!(kind, wire::event::Kind::Message(message) if text_of(&message) == text(sender, cid)));
        }
    }
    assert!(gateway.turns_a_second() < RESTFUL_TURNS);
}

fn a_small_send_buffer_and_an_irregular_reader_get_the_exact_stream(io: &str) {
    let gateway = Gateway::new(io).with_faults().variable("FAULT_SEND_BUFFER", 4096);
    let gateway = gateway.set("limits.rate", 0).set("delivery.resend_after", "1h").started();
    let text = |cid: u64| {
        let mut rng = fastrand::Rng::with_seed(cid);
        let most = 1 << rng.u32(0..=16);
        (0..rng.usize(0..=most)).map(|_| rng.alphanumeric()).collect::<String>()
    };
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(8192).unwrap();
    socket.connect(&gateway.address.into()).unwrap();
    let mut bob = Peer::on(TcpStream::from(socket));
    bob.say(Up::Hello(hello("bob", "")));
    let mut bob = bob.synced();
    gateway.log_in("ana", "").send_many(1..=250, "user:bob", text);

    let mut auditor = gateway.greet(wire::Hello { cursor: Some(0), ..hello("bob", "auditor") });
    let mut expected = Vec::new();
    for seq in 1..=auditor.welcome().head {
        let Down::Event(event) = auditor.next() else { panic!("event {seq} is missing") };
        assert!(matches!(&event.kind, Some(wire::event::Kind::Message(message)) if text_of(message) == text(seq)));
        assert_eq!((event.seq, event.prev_seq), (seq, seq - 1));
        ringgate_protocol::framing::encode(&wire::ServerFrame::from(Down::Event(event)), &mut expected);
    }
    let (mut received, mut rng) = (Vec::new(), fastrand::Rng::with_seed(0));
    while received.len() < expected.len() {
        let mut piece = vec![0; (1 << rng.u32(0..15)).min(expected.len() - received.len())];
        bob.stream.read_exact(&mut piece).unwrap();
        received.extend(piece);
        std::thread::sleep(Duration::from_millis(if rng.u8(0..20) == 0 { 5 } else { 0 }));
    }
    assert!(received == expected);
    bob.assert_quiet();
}

fn connections_that_time_out_leave_nothing_for_those_that_arrive(io: &str) {
    let _turn = many_sockets();
    let gateway = Gateway::new(io).set("heartbeat.timeout", "4s").started();
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", gateway.pid())).unwrap().count();
    let before = descriptors();
    let mut silent = gateway.log_in_many("old", 10_000);

    // Each newcomer takes a slot and a descriptor that may just have been freed, and must hear only of itself.
    let mut arrivals = 0;
    eventually("all the old ones are closed", || {
        for _ in 0..20 {
            arrivals += 1;
            let mut peer = gateway.greet(hello(&format!("new{arrivals}"), ""));
            assert_eq!(peer.welcome().user, format!("new{arrivals}"));
            peer.assert_quiet();
        }
        gateway.metric("ringgate_goodbyes_total{code=\"IDLE\"}") >= 10_000 && descriptors() < before + 100
    });
    silent.iter_mut().for_each(|peer| assert_eq!(peer.goodbye().code(), Code::Idle));
    eventually("descriptors are back where they were", || descriptors() == before);
}

fn accepting_resumes_when_descriptors_are_freed(io: &str) {
    // The hoard is descriptors that the gateway's own budget knows nothing of.
    let gateway = Gateway::new(io).with_faults().variable("FAULT_HOARD", 200).set("limits.hello_timeout", "1h");
    let gateway = gateway.under(&["prlimit", "--nofile=512"]).started();
    let turns = gateway.metric("ringgate_loop_lag_seconds_count");
    let held = gateway.log_in_many("held", 250);
    let waiting: Vec<_> = (0..100).map(|number| gateway.greet(hello(&format!("waiting{number}"), ""))).collect();
    gateway.await_log("Too many open files");
    // The admin port has no descriptor either, so the turns are counted afterwards.
    std::thread::sleep(Duration::from_secs(3));

    drop(held);
    waiting.into_iter().map(Peer::synced).collect::<Vec<_>>()[99].send(1, "user:bob", "hi").unwrap();
    assert!(gateway.metric("ringgate_loop_lag_seconds_count") - turns < 20_000, "the shards were spinning");
    assert!(gateway.metric("ringgate_accept_failures_total") > 0 && gateway.turns_a_second() < RESTFUL_TURNS);
}

#[test]
fn file_tables_hold_more_connections_than_the_open_file_limit() {
    let gateway = Gateway::new("uring").unset("workers").set("max_connections", 5000);
    let mut gateway = gateway.under(&["prlimit", "--nofile=1024"]).started();
    // The second run finds the tables' slots free again.
    for _ in 0..2 {
        let report = Load::start(&gateway, "chat --connections 5000 --rate 1000 --duration 1s").succeed();
        assert_eq!(report["sent"], 1000);
        gateway.await_metric("ringgate_connections", 0);
    }
    let mut ana = gateway.log_in("ana", "");
    gateway.stop();
    assert_eq!(ana.goodbye().code(), Code::Draining);
    assert!(gateway.banner().contains("5000 connections") && !gateway.log().contains("WARN"));
}
