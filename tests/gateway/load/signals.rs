//! The load generator's signals.

use std::net::{TcpListener, TcpStream};

use ringgate_test_support::*;

use super::{forward, passes, pipe, refuses};

on_both!(signals_all_arrive_at_a_rate_and_in_a_closed_loop);

fn unlimited(io: &str) -> Gateway {
    Gateway::new(io).set("limits.rate", 0).started()
}

fn signals_all_arrive_at_a_rate_and_in_a_closed_loop(io: &str) {
    let gateway = unlimited(io);
    let paced = passes(&gateway, "signal --connections 101 --rate 2000 --burst 7 --duration 200ms --threads 2");
    assert!(paced["sent"] == 400 && paced["acked"] == 0 && paced["signals"] == true, "{paced}");
    let closed = passes(&gateway, "signal --connections 11 --in-flight 50 --duration 300ms --threads 2 --transport ws");
    gateway.await_metric("ringgate_signals_sent_total", 400 + closed["sent"].as_u64().unwrap());
    assert_eq!(gateway.metric("ringgate_messages_stored_total"), 0);
}

#[test]
fn a_channels_signals_reach_all_but_their_sender() {
    let gateway = unlimited("auto");
    let report =
        passes(&gateway, "broadcast --signals --connections 20 --burst 4 --in-flight 10 --duration 300ms --threads 2");
    let sent = report["sent"].as_u64().unwrap();
    assert!(sent.is_multiple_of(4) && report["missed"] == 0 && report["deliveries_per_s"].is_u64(), "{report}");
    gateway.await_metric("ringgate_signals_sent_total", sent * 19);
}

#[test]
fn a_closed_loop_goes_on_after_dropped_signals_and_counts_them_as_lost() {
    for (scenario, in_flight) in [("signal", 2), ("broadcast --signals", 1)] {
        // After its burst, a sender gets hardly any through.
        let gateway = Gateway::new("auto").set("limits.rate", 1).set("limits.burst", 4).started();
        let mut load = Load::start(&gateway, &format!("{scenario} --connections 2 --in-flight 1 --duration 1h"));
        eventually("it sends again", || gateway.metric("ringgate_signals_dropped_total") > in_flight);
        load.interrupt();
        let (code, report) = load.finish();
        let [sent, delivered, lost] = ["sent", "delivered", "lost"].map(|name| report[name].as_u64().unwrap());
        assert!(code == 1 && lost > 0 && lost == sent - delivered && report["errors"] == 0, "{report}");
        assert!(load.output().contains("limits.rate"), "{}", load.output());
    }
}

/// A publisher and a subscriber, through a proxy that lets `lie` change the 10 signals between them.
fn with_a_recipient_lied_to(lie: fn(&mut Vec<wire::Signal>)) -> [u64; 4] {
    let gateway = unlimited("auto");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let arguments = "broadcast --signals --connections 2 --rate 100 --duration 100ms --timeout 2s --threads 1";
    let mut load = Load::start(&gateway, &format!("{arguments} --target {}", listener.local_addr().unwrap()));
    let [(publisher, to_publisher), (mut client, mut server)]: [(TcpStream, Peer); 2] =
        [(); 2].map(|()| (listener.accept().unwrap().0, gateway.connect()));
    pipe(&publisher, &to_publisher.stream);
    pipe(&to_publisher.stream, &publisher);
    pipe(&client, &server.stream);
    let mut held = Vec::new();
    while held.len() < 10 {
        match server.next() {
            Down::Signal(signal) => held.push(signal),
            other => forward(&mut client, other),
        }
    }
    lie(&mut held);
    held.into_iter().for_each(|signal| forward(&mut client, Down::Signal(signal)));
    super::faults_of(&mut load)
}

#[test]
fn the_load_generator_catches_a_signal_that_comes_twice_or_late_or_changed() {
    assert_eq!(with_a_recipient_lied_to(|signals| signals.insert(5, signals[4].clone())), [0, 1, 0, 0]);
    assert_eq!(with_a_recipient_lied_to(|signals| signals.swap(4, 5)), [0, 0, 1, 0]);
    assert_eq!(with_a_recipient_lied_to(|signals| signals[4].body = None), [1, 0, 0, 1]);
}

#[test]
fn signals_that_could_not_arrive_are_refused() {
    refuses("signal --connections 1", "--connections must be 2 or more");
    refuses("signal --group-size 5", "leave out --group-size");
    refuses("chat --signals", "run the scenario signal");
}
