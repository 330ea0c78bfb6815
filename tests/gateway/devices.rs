//! A device's login on one gateway: replacing an older one, tokens that expire, heartbeats and limits.

use std::net::Shutdown;
use std::time::Duration;

use nix::sys::signal::Signal;
use ringgate_test_support::*;

on_both!(
    a_late_clean_up_of_the_old_link_leaves_the_new_one,
    attempts_given_up_during_a_stall_replace_nobody,
    no_token_and_no_secret_is_logged,
    a_token_expires_unless_it_is_refreshed,
    silence_ends_a_connection_and_pings_keep_one,
    the_limits_on_devices_and_connections_say_full,
);

on_mysql!(a_late_clean_up_of_the_old_link_leaves_the_new_one, no_token_and_no_secret_is_logged,);

fn a_late_clean_up_of_the_old_link_leaves_the_new_one(io: &str) {
    let gateway = Gateway::new(io).started();
    let [mut old, mut new] = [(); 2].map(|()| gateway.log_in("bob", "phone"));
    // The old link never closes, so the gateway does it, seconds later.
    gateway.await_metric("ringgate_pending_connections", 0);
    assert_eq!(old.goodbye().code(), Code::Replaced);
    drop(old);

    let mut ana = gateway.log_in("ana", "");
    ana.send(1, "user:bob", "hi").unwrap();
    new.event(1);
    ana.say(signal("user:bob", "still online"));
    assert!(matches!(new.next(), Down::Signal(_)));
    assert_eq!(gateway.metric("ringgate_connections"), 2);
}

fn attempts_given_up_during_a_stall_replace_nobody(io: &str) {
    let gateway = Gateway::new(io).started();
    let hello = |number| hello(&format!("u{number}"), "");
    let mut live = gateway.log_in_many("u", 50);
    gateway.signal(Signal::SIGSTOP);
    eventually("it has stopped", || gateway.is_stopped());
    let abandoned = (0..50).map(|number| gateway.greet(hello(number)));
    let mut abandoned: Vec<_> = abandoned.inspect(|peer| peer.stream.shutdown(Shutdown::Write).unwrap()).collect();
    gateway.signal(Signal::SIGCONT);
    abandoned.iter_mut().for_each(|peer| assert_eq!(peer.goodbye().code(), Code::Replaced));
    live.iter_mut().for_each(Peer::assert_quiet);
}

fn no_token_and_no_secret_is_logged(io: &str) {
    let mut gateway = Gateway::new(io).set("log.level", "debug").set("log.format", "json").started();
    let good = hello("ana", "").token;
    let (signed, _) = good.rsplit_once('.').unwrap();
    // The last has the header {"alg":"MARKER"}.
    let bad = [
        "MARKER".into(),
        format!("{signed}.MARKERxx"),
        format!("{good}MARKER"),
        "eyJhbGciOiJNQVJLRVIifQ.e30.AA".into(),
    ];
    let mut ana = gateway.greet(wire::Hello { token: good.clone(), ..Default::default() }).synced();
    for token in bad {
        let goodbye = gateway.greet(wire::Hello { token: token.clone(), ..Default::default() }).goodbye();
        assert!(goodbye.code() == Code::BadToken && !goodbye.reason.contains("MARKER"));
        ana.say(Up::Refresh(wire::Refresh { token }));
        assert!(matches!(ana.next(), Down::Failed(problem) if problem.code() == Code::BadToken));
    }
    gateway.stop();

    let log = gateway.log();
    assert_eq!(log.matches("BAD_TOKEN").count(), 4);
    assert!(log.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
    assert!(
        ["MARKER", "eyJ", SECRET, API_KEY, "hunter2"]
            .iter()
            .all(|marker| !(log.clone() + &gateway.banner()).contains(marker))
    );
}

fn a_token_expires_unless_it_is_refreshed(io: &str) {
    let gateway = Gateway::new(io).started();
    let brief = |user| gateway.greet(wire::Hello { token: token(user, Duration::from_secs(4)), ..Default::default() });
    let mut bob = brief("bob");
    bob.say(Up::Refresh(wire::Refresh { token: hello("bob", "").token }));
    let (mut bob, mut ana) = (bob.synced(), brief("ana").synced());
    assert_eq!(bob.next(), Down::Done(wire::Done {}));
    // This device is on the same shard, and its token outlasts bob's first. So by its goodbye, that one has expired too.
    let later =
        wire::Hello { token: token("bob", Duration::from_secs(5)), device: "later".into(), ..Default::default() };
    let mut later = gateway.greet(later).synced();
    let goodbye = ana.goodbye();
    assert_eq!((goodbye.code(), goodbye.advice()), (Code::TokenExpired, wire::Advice::NewToken));
    assert_eq!(later.goodbye().code(), Code::TokenExpired);
    bob.assert_quiet();
}

fn silence_ends_a_connection_and_pings_keep_one(io: &str) {
    let gateway = Gateway::new(io).set("heartbeat.timeout", "3s").set("limits.hello_timeout", "3s").started();
    let (mut pinging, mut silent, mut stranger) = (gateway.log_in("a", ""), gateway.log_in("b", ""), gateway.connect());
    eventually("both are ended", || {
        pinging.assert_quiet();
        gateway.metric("ringgate_goodbyes_total{code=\"IDLE\"}") == 2
    });
    assert_eq!(
        [silent.goodbye().reason, stranger.goodbye().reason],
        ["no frame came within 3s", "no Hello came within 3s"]
    );
    pinging.assert_quiet();
}

fn the_limits_on_devices_and_connections_say_full(io: &str) {
    let gateway = Gateway::new(io).set("max_connections", 20).set("limits.devices", 2).started();
    let _devices = ["1", "2"].map(|device| gateway.log_in("ana", device));
    assert!(gateway.greet(hello("ana", "3")).goodbye().to_string().starts_with("FULL: this user has 2 devices"));
    let mut others = gateway.log_in_many("u", 18);
    assert_eq!(gateway.greet(hello("bob", "")).goodbye().code(), Code::Full);
    others.pop();
    gateway.await_metric("ringgate_connections", 19);
    gateway.log_in("bob", "");
}
