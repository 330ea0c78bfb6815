//! The load generator's `broadcast` scenario.

use std::net::{TcpListener, TcpStream};

use ringgate_test_support::*;

use super::{faults_of, forward, pipe};

on_both!(a_broadcast_misses_nothing_through_a_kill_and_a_restart);

fn a_broadcast_misses_nothing_through_a_kill_and_a_restart(io: &str) {
    let mut gateway = Gateway::new(io).started();
    let mut load =
        Load::start(&gateway, "broadcast --transport ws --connections 200 --rate 20 --duration 3s --threads 2");
    eventually("posts flow", || gateway.metric("ringgate_posts_sent_total") > 1000);
    assert_eq!(gateway.metric("ringgate_subscriptions"), 200);
    gateway.crash_and_restart();
    let report = load.succeed();
    assert!(report["sent"] == 60 && report["missed"] == 0 && report["reconnects"].as_u64() >= Some(200), "{report}");
    let [last, single] = ["latency_us", "single_latency_us"].map(|name| &report[name]);
    assert!(last["max"] == single["max"] && last["p50"].as_u64() >= single["p50"].as_u64(), "{report}");
}

#[test]
fn a_broadcast_has_a_post_a_second_and_no_groups() {
    let gateway = Gateway::new("auto").started();
    assert_eq!(Load::start(&gateway, "broadcast --connections 3 --duration 2s").succeed()["sent"], 2);
    let mut load = Load::start(&gateway, "broadcast --group-size 2");
    assert!(load.finish().0 == 2 && load.output().contains("leave out --group-size"), "{}", load.output());
}

/// Three subscribers and 20 posts, through a proxy that leaves it to the caller what one of them is told.
fn with_a_subscriber_in_hand(gateway: &Gateway) -> (Load, TcpStream, Peer) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let target = listener.local_addr().unwrap();
    let arguments = format!("broadcast --connections 3 --rate 40 --duration 500ms --timeout 3s --target {target}");
    let load = Load::start(gateway, &arguments);
    let [first, second, (client, server)] = [(); 3].map(|()| (listener.accept().unwrap().0, gateway.connect()));
    for (client, server) in [first, second] {
        pipe(&client, &server.stream);
        pipe(&server.stream, &client);
    }
    pipe(&client, &server.stream);
    (load, client, server)
}

/// The posts that subscribers missed, and the other faults.
fn with_a_subscriber_lied_to(lie: fn(&mut Vec<wire::Message>)) -> (u64, [u64; 4]) {
    let gateway = Gateway::new("auto").started();
    let (mut load, mut client, mut server) = with_a_subscriber_in_hand(&gateway);
    let mut held = Vec::new();
    while held.len() < 20 {
        match server.next() {
            Down::Post(post) => held.push(post),
            other => forward(&mut client, other),
        }
    }
    lie(&mut held);
    held.into_iter().for_each(|post| forward(&mut client, Down::Post(post)));
    pipe(&server.stream, &client);
    (load.finish().1["missed"].as_u64().unwrap(), faults_of(&mut load))
}

#[test]
fn the_load_generator_catches_a_post_that_one_subscriber_misses_or_gets_twice_or_late() {
    assert_eq!(with_a_subscriber_lied_to(|posts| _ = posts.remove(10)), (1, [1, 0, 0, 0]));
    assert_eq!(with_a_subscriber_lied_to(|posts| posts.insert(10, posts[9].clone())), (0, [0, 1, 0, 0]));
    assert_eq!(with_a_subscriber_lied_to(|posts| posts.swap(9, 10)), (0, [0, 0, 1, 0]));
    assert_eq!(with_a_subscriber_lied_to(|posts| posts[19].position += 1), (0, [0, 0, 0, 1]));
}

#[test]
fn a_subscription_that_is_put_off_is_asked_for_again_before_any_post() {
    let gateway = Gateway::new("auto").started();
    let (mut load, mut client, mut server) = with_a_subscriber_in_hand(&gateway);
    for answer in [Some(Down::Failed(wire::Problem::new(Code::Unavailable, "later"))), None] {
        let subscribed = loop {
            match server.next() {
                subscribed @ Down::Subscribed(_) => break subscribed,
                other => forward(&mut client, other),
            }
        };
        assert_eq!(gateway.metric("ringgate_messages_stored_total"), 0);
        forward(&mut client, answer.unwrap_or(subscribed));
    }
    pipe(&server.stream, &client);
    assert_eq!(load.succeed()["notes"]["subscribed again after UNAVAILABLE: later"], 1);
}
