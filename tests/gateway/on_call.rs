//! What an operator asks of one gateway: who is heavy, who is connected, why a client left, and how late messages are.

use std::collections::BTreeSet;
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ringgate_test_support::*;
use serde_json::{Value, json};

use crate::many_sockets;

on_both!(a_users_last_disconnects_say_why_and_abnormal_ones_are_logged);

fn a_users_last_disconnects_say_why_and_abnormal_ones_are_logged(io: &str) {
    let gateway = Gateway::new(io).started();
    let disconnects = || gateway.fetch("/v1/users/ana/presence")["disconnects"].as_array().unwrap().clone();
    let await_newest = |device: &str| {
        eventually("it is on record", || disconnects().first().is_some_and(|one| one["device"] == device))
    };
    for device in ["forgotten", "broken"] {
        drop(gateway.log_in("ana", device));
        await_newest(device);
    }
    let mut closed = gateway.log_in("ana", "closed");
    closed.stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(closed.try_next(), None);
    let [_first, _second] = [(); 2].map(|()| gateway.log_in("ana", "twice"));
    gateway.call("POST /v1/users/ana/revoke", json!({"device": "twice"}));
    gateway.call("PUT /v1/users/ana/ban", Value::Null);
    gateway.greet(hello("ana", "twice")).goodbye();

    let all = disconnects();
    assert_eq!(pluck(&all, "/cause"), ["REVOKED", "REVOKED", "REPLACED", "CLOSED", "RESET"]);
    assert!(all.iter().all(|one| digits(&one["time_ms"]) > digits(&one["duration_ms"]) && one["address"].is_string()));
    gateway.await_log(r#"path="/v1/users/ana/ban""#);
    let log = gateway.log();
    assert!(log.contains(r#"user="ana" device="broken""#) && log.contains(r#"cause="REVOKED""#));
    assert!(log.contains(r#"detail="device twice""#) && !log.contains("CLOSED") && !log.contains("REPLACED"));
    assert_eq!(gateway.metric(r#"ringgate_client_disconnects_total{cause="RESET"}"#), 2);
    assert_eq!(gateway.metric(r#"ringgate_login_failures_total{code="REVOKED"}"#), 1);
}

#[test]
fn wrong_keys_and_tokens_are_logged_at_a_bounded_rate_and_never_quoted() {
    let mut gateway = Gateway::new("auto").started();
    let started = std::time::Instant::now();
    for _ in 0..300 {
        assert_eq!(gateway.http("GET /v1/bans?key=a-guess", "Authorization: Bearer a-guess\r\n", b"").0, 401);
        gateway.greet(wire::Hello { token: "a-guess".into(), ..Default::default() }).goodbye();
    }
    gateway.stop();
    let (log, allowed) = (gateway.log(), 20..=21 + started.elapsed().as_secs() as usize);
    assert!(["missing API key", "BAD_TOKEN"].iter().all(|text| allowed.contains(&log.matches(text).count())), "{log}");
    assert!(!log.contains("a-guess"));
}

#[test]
fn the_heaviest_users_are_ranked_by_each_measure_also_after_they_have_left() {
    let gateway = Gateway::new("auto").started();
    let [mut ana, mut bob, mut eve] = ["ana", "bob", "eve"].map(|user| gateway.log_in(user, ""));
    ana.send_many(1..=20, "user:cy", |_| "x".into());
    bob.send(1, "user:cy", &"x".repeat(5000)).unwrap();
    eve.say_all((0..30).map(|_| signal("nonsense", "")));
    eve.assert_quiet();
    drop(eve);
    let top = |query: &str| gateway.fetch(&format!("/v1/top-users?{query}"));
    let ranked = |users: &[(&str, u64)]| {
        Value::from_iter(users.iter().map(|(user, count)| json!({"user": user, "count": count})))
    };
    assert_eq!(top("")["users"], ranked(&[("eve", 30), ("ana", 20), ("bob", 1)]));
    assert_eq!(top("by=bytes&limit=1")["users"], ranked(&[("bob", 5000)]));
    assert_eq!(top("by=refusals")["users"], ranked(&[("eve", 30)]));
    assert_eq!(top("")["gateway"], gateway.address.to_string());
}

#[test]
fn connections_are_listed_once_in_pages_and_found_by_user_or_address() {
    let _turn = many_sockets();
    let gateway = Gateway::new("auto").set("workers", 2).started();
    let _peers = (gateway.log_in_many("u", 4500), gateway.log_in("u7", "laptop"));
    let listed = |query: &str| {
        let (mut all, mut next) = (Vec::new(), String::new());
        loop {
            let page = gateway.fetch(&format!("/v1/connections?{query}&page={next}"));
            all.extend(page["connections"].as_array().unwrap().clone());
            next = page["next"].as_str().unwrap().into();
            if next.is_empty() {
                return all;
            }
        }
    };
    let all = listed("limit=500");
    assert_eq!((all.len(), BTreeSet::from_iter(pluck(&all, "/user")).len()), (4501, 4500));
    assert_eq!(
        BTreeSet::from_iter(pluck(&listed("user=u7&limit=1"), "/device")),
        ["default".into(), "laptop".into()].into()
    );
    let own = format!("user=u8&address={}", all[0]["address"].as_str().unwrap());
    assert_eq!(
        [&own, "address=127.0.0.0/8&limit=500", "address=192.0.2.1"].map(|query| listed(query).len()),
        [1, 4501, 0]
    );
}

#[test]
fn bad_input_names_its_field() {
    let gateway = Gateway::new("auto").started();
    for (line, body, field) in [
        ("GET /v1/top-users?by=size", "", "by"),
        ("GET /v1/connections?address=10.0.0.1:443", "", "address"),
        ("GET /v1/connections?user=%01", "", "user"),
        ("GET /v1/connections?page=x", "", "page"),
        ("GET /v1/bans?page=%01", "", "page"),
        ("POST /v1/drain", "", "share"),
        ("POST /v1/drain", r#"{"share": 25}"#, "share"),
        ("POST /v1/drain", r#"{"share": 1, "over_ms": -1}"#, "over_ms"),
    ] {
        let (status, answer) = gateway.api(line, "", body);
        assert!(status == 400 && answer["reason"].as_str().unwrap().contains(field), "{line}: {answer}");
    }
}

#[test]
fn a_share_of_the_clients_is_sent_away_while_logins_go_on() {
    let gateway = Gateway::new("auto").started();
    let mut peers = gateway.log_in_many("u", 30);
    assert_eq!(gateway.call("POST /v1/drain", json!({"share": 0.1, "over_ms": 200}))["connections"], 3);
    gateway.await_metric("ringgate_connections", 27);
    peers
        .retain_mut(|peer| !matches!(peer.ask(ping()), Ok(Down::Goodbye(problem)) if problem.code() == Code::Draining));
    assert_eq!((peers.len(), gateway.get("/readyz").0), (27, 200));
    gateway.log_in("late", "").send(1, "user:bob", "").unwrap();
}

#[test]
fn a_lone_gateway_stops_without_waiting_for_its_drain() {
    let mut gateway = Gateway::new("auto").set("drain.duration", "1h").started();
    let mut peers = gateway.log_in_many("u", 200);
    gateway.stop();
    peers.iter_mut().for_each(|peer| assert_eq!(peer.goodbye().code(), Code::Draining));
}

#[test]
fn acks_and_live_events_are_timed_and_counters_outlast_an_upgrade() {
    let mut gateway = Gateway::new("auto").started();
    let [mut ana, mut bob] = ["ana", "bob"].map(|user| gateway.log_in(user, ""));
    ana.send(1, "user:bob", "").unwrap();
    assert_eq!((bob.event(1).position, gateway.inbox("bob").len()), (1, 1));
    gateway.await_metric("ringgate_events_sent_total", 3);
    gateway.await_metric("ringgate_delivery_seconds_count", 2);
    gateway.await_metric("ringgate_connections", 2);
    let before = gateway.metrics();
    assert!(before["ringgate_ack_seconds_count"] == 1.0 && before["ringgate_delivery_seconds_sum"] > 0.0);

    gateway.upgrade();
    let after = gateway.metrics();
    let counted = before.iter().filter(|(name, _)| name.starts_with("ringgate_"));
    for (name, value) in
        counted.filter(|(name, _)| ["_total", "_count", "_sum", "_bucket"].iter().any(|end| name.contains(end)))
    {
        assert!(
            if name.contains("loop_lag") || name.contains("commit_") {
                after[name] >= *value
            } else {
                after[name] == *value
            },
            "{name}"
        );
    }
}

#[test]
fn the_age_of_the_oldest_waiting_event_is_shown_until_it_is_taken() {
    let is_up = Arc::new(AtomicBool::new(false));
    let seen = is_up.clone();
    let backend = Receiver::answering(move |_| Some((if seen.load(SeqCst) { 200 } else { 500 }, String::new())));
    let gateway =
        Gateway::new("auto").set("hooks.events", backend.url("/events")).set("callbacks.backoff", "10ms").started();
    let _ana = gateway.log_in("ana", "");
    eventually("it has aged", || gateway.metric("ringgate_oldest_waiting_event_seconds") > 0);
    is_up.store(true, SeqCst);
    gateway.await_metric("ringgate_oldest_waiting_event_seconds", 0);
}
