//! The admin port and its metrics.

use std::io::{Read, Write};
use std::net::TcpStream;

use ringgate_test_support::*;

use crate::MIB;
use crate::many_sockets;

on_both!(churn_adds_no_series_and_no_memory);

fn churn_adds_no_series_and_no_memory(io: &str) {
    let _turn = many_sockets();
    let gateway = Gateway::new(io).set("max_connections", 10_000).started();
    let series = || gateway.metrics().into_keys().collect::<Vec<_>>();
    let (first, mut warm_bytes) = (series(), 0);
    for round in 0..100 {
        let mut peers = gateway.log_in_many(&format!("u{round}-"), 1000);
        assert_eq!(peers[0].send(0, "user:bob", ""), Err(Code::Invalid));
        // By then the memory of disconnects is full.
        if round == 19 {
            warm_bytes = gateway.resident_bytes();
        }
    }
    gateway.await_metric("ringgate_connections", 0);
    assert_eq!((series(), gateway.metric("ringgate_logins_total")), (first, 100_000));
    eventually("memory is where it was", || gateway.resident_bytes() < warm_bytes + 8 * MIB);
}

#[test]
fn the_series_count_what_happened_and_are_all_in_the_manual() {
    let gateway = Gateway::new("auto").started();
    let [mut ana, mut bob] = ["ana", "bob"].map(|user| gateway.log_in(user, ""));
    [1, 1, 2].into_iter().for_each(|cid| _ = ana.send(cid, "user:bob", "hi").unwrap());
    ana.say_all([signal("user:nobody", ""), signal("nonsense", ""), ping()]);
    (1..=2).for_each(|seq| _ = bob.event(seq));
    bob.say(Up::Hello(hello("bob", "")));
    let expected = [
        ("connections", 1),
        ("messages_stored_total", 2),
        ("commit_seconds_count", 2),
        ("commit_seconds_bucket{le=\"+Inf\"}", 2),
        ("signals_offline_total", 1),
        ("signals_dropped_total", 1),
        ("refusals_total{code=\"INVALID\"}", 1),
        ("goodbyes_total{code=\"BAD_FRAME\"}", 1),
        ("events_sent_total", 4),
        ("commit_queue_depth", 0),
        ("read_queue_depth", 0),
        ("shard_queue_depth", 0),
    ];
    expected.into_iter().for_each(|(series, value)| gateway.await_metric(&format!("ringgate_{series}"), value));

    let (text, manual) = (gateway.get("/metrics").1, include_str!("../../docs/operations.md"));
    let names: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert!(names.len() > 20);
    names.into_iter().for_each(|name| assert!(manual.contains(&format!("`{name}")), "{name} is not in the manual"));
}

#[test]
fn the_admin_port_outlasts_clients_that_never_finish_asking() {
    let gateway = Gateway::new("auto").under(&["prlimit", "--nofile=16384"]).started();
    let mut idlers: Vec<_> = (0..400).map(|_| TcpStream::connect(gateway.admin).unwrap()).collect();
    idlers.iter_mut().for_each(|idler| idler.write_all(b"GET /met").unwrap());
    assert_eq!((gateway.get("/healthz"), gateway.get("/nothing").0), ((200, "ok\n".into()), 404));
}

#[test]
fn a_pool_that_fills_the_admin_port_is_told_to_let_go() {
    let gateway = Gateway::new("auto").under(&["prlimit", "--nofile=1024"]).started();
    let ask = |_| {
        let (mut stream, mut answer) = (TcpStream::connect(gateway.admin).unwrap(), [0; 1000]);
        stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: gateway\r\n\r\n").unwrap();
        let length = stream.read(&mut answer).unwrap();
        (stream, String::from_utf8_lossy(&answer[..length]).contains("connection: close"))
    };
    let pool: Vec<_> = (0..40).map(ask).collect();
    assert!(!pool[0].1 && pool.iter().any(|(_, is_closed)| *is_closed));
}
