use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};

use crate::support::*;

on_both!(chat_loses_nothing_through_a_kill_and_a_restart, a_pause_of_the_gateway_shows_in_the_p99);

fn await_traffic(gateway: &Gateway) {
    eventually("messages flow", || gateway.metric("ringgate_messages_stored_total") > 200);
}

fn chat_loses_nothing_through_a_kill_and_a_restart(io: &str) {
    let mut gateway = Gateway::new(io).started();
    let mut load = Load::start(&gateway, "chat --connections 1000 --rate 1000 --duration 6s --threads 2");
    await_traffic(&gateway);
    assert_eq!(gateway.metric("ringgate_connections"), 1000);
    gateway.crash_and_restart();
    let report = load.succeed();
    assert!(report["sent"] == 6000 && report["reconnects"].as_u64() >= Some(1000));
}

fn a_pause_of_the_gateway_shows_in_the_p99(io: &str) {
    let gateway = Gateway::new(io).started();
    let mut load = Load::start(&gateway, "chat --connections 100 --rate 500 --duration 8s");
    await_traffic(&gateway);
    gateway.signal(SIGSTOP);
    std::thread::sleep(Duration::from_secs(2));
    gateway.signal(SIGCONT);
    // A quarter of the messages were due in the pause. A closed loop would have sent a hundred of them.
    let report = load.succeed();
    assert!(report["sent"] == 4000 && report["latency_us"]["p99"].as_u64() > Some(1_500_000), "{report}");
}

#[test]
fn hold_finds_the_gateways_own_secret_and_reports_when_interrupted() {
    let gateway = Gateway::new("auto").unset("auth.secret").started();
    let mut load = Load::start(&gateway, "hold --connections 300 --duration 1h --source 127.0.0.2,127.0.0.3");
    eventually("it is running", || load.output().contains("running: 300 online"));
    load.interrupt();
    assert_eq!(load.succeed()["sent"], 0);
}

#[test]
fn a_connection_not_made_is_a_failure_with_its_cause() {
    let mut gateway = Gateway::new("auto").set("max_connections", 10).started();
    let fails = |gateway: &Gateway, arguments: &str, cause: &str| {
        let mut load = Load::start(gateway, &format!("hold {arguments}"));
        let (code, report) = load.finish();
        assert!(code == 1 && load.output().contains(cause), "{}", load.output());
        report
    };
    assert_eq!(fails(&gateway, "--connections 12 --timeout 3s", "goodbye FULL")["connected"], 10);
    fails(&gateway, &format!("--secret {}", "x".repeat(32)), "goodbye BAD_TOKEN");
    fails(&gateway, "--connections 100000000", "of memory");
    fails(&gateway, "--connections 70000 --source 127.0.0.2", "source addresses");
    gateway.kill();
    fails(&gateway, "--connections 5", "Connection refused");
    fails(&gateway.under(&["prlimit", "--nofile=256"]), "--connections 1000 --io epoll", "open-file limit");
}

/// Runs one client that writes to itself, through a proxy that sends these seqs with those messages.
fn through_a_lying_proxy(events: impl Iterator<Item = (u64, usize)>) -> [u64; 4] {
    let gateway = Gateway::new("auto").started();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let target = listener.local_addr().unwrap();
    let mut load =
        Load::start(&gateway, &format!("chat --connections 1 --rate 40 --duration 1s --timeout 3s --target {target}"));
    let (mut client, mut server) = (listener.accept().unwrap().0, gateway.connect());
    let mut upstream: (TcpStream, TcpStream) = (client.try_clone().unwrap(), server.stream.try_clone().unwrap());
    std::thread::spawn(move || std::io::copy(&mut upstream.0, &mut upstream.1));

    let mut forward = |kind| {
        let mut bytes = Vec::new();
        ringgate_protocol::framing::encode(&wire::ServerFrame::from(kind), &mut bytes);
        client.write_all(&bytes).unwrap();
    };
    let mut held = Vec::new();
    while held.len() < 40 {
        match server.next() {
            Down::Event(event) => held.push(event.kind),
            other => forward(other),
        }
    }
    for (seq, source) in events {
        forward(Down::Event(wire::Event { seq, prev_seq: seq - 1, kind: held[source - 1].clone() }));
    }
    let (code, report) = load.finish();
    assert_eq!(code, 1);
    ["lost", "duplicated", "reordered", "errors"].map(|name| report[name].as_u64().unwrap())
}

#[test]
fn the_load_generator_catches_a_loss_a_duplicate_a_reordering_and_a_hole() {
    let [lost, duplicated, ..] = through_a_lying_proxy((1..).zip((1..=19).chain([19]).chain(21..=40)));
    assert!(lost == 1 && duplicated > 0);
    let [lost, duplicated, reordered, _] = through_a_lying_proxy((1..).zip((1..=19).chain([21, 20]).chain(22..=40)));
    assert!(lost == 0 && duplicated == 0 && reordered > 0);
    assert_eq!(through_a_lying_proxy([(2, 2)].into_iter().chain((1..).zip(1..=40))), [0, 0, 0, 1]);
}
