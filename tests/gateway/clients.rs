//! The scenarios that every client library passes, and then what only the Rust one has.

use std::net::TcpListener;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ringgate_client::{Cause, Error, Event, Events, Options};
use ringgate_test_support::*;
use serde_json::{Value, json};

/// Makes each function a test of each client.
macro_rules! on_each_client {
    ($($test:ident),* $(,)?) => {
        mod rust { $(#[test] fn $test() { super::$test(super::Language::Rust) })* }
        mod javascript { $(#[test] fn $test() { super::$test(super::Language::JavaScript) })* }
    };
}

on_each_client!(
    messages_arrive_once_and_in_order_through_a_small_window,
    connections_cut_inside_frames_lose_and_repeat_nothing,
    a_killed_gateway_loses_and_repeats_nothing,
    a_rate_limit_delays_sends_and_requests_and_fails_none,
    a_final_refusal_fails_only_its_own_send,
    a_bad_token_is_replaced_and_a_short_one_is_renewed_on_the_same_connection,
    a_restarted_app_stores_its_unsent_messages_once,
    a_restarted_app_gets_again_what_it_had_not_finished_with,
    a_subscription_outlasts_cuts_and_a_restart,
    a_token_whose_secret_is_dropped_is_replaced_on_the_same_connection,
    a_subscription_ends_when_the_token_no_longer_allows_it,
    a_reset_is_told_and_the_new_history_follows,
    requests_and_signals_are_carried,
    a_replaced_device_stops,
    a_silent_connection_is_given_up,
    a_send_a_request_and_connect_each_find_a_dead_link_long_before_the_heartbeat,
    a_send_that_is_retried_is_reported_listed_and_can_be_cancelled,
);

const HOUR: Duration = Duration::from_hours(1);

/// Reads a whole number, which a client may report as a string of digits.
fn whole(number: &Value) -> u64 {
    number.as_u64().or_else(|| number.as_str()?.parse().ok()).unwrap()
}

fn texts(numbers: RangeInclusive<u64>) -> Vec<String> {
    numbers.map(number).collect()
}

fn stored(gateway: &Gateway, user: &str) -> Vec<String> {
    pluck(&gateway.events(user), "/message/text")
}

fn begin_sends(puppet: &mut Puppet, to: &str, numbers: RangeInclusive<u64>) -> Vec<(u64, u64)> {
    numbers.map(|position| (puppet.begin_send(to, &number(position)), position)).collect()
}

#[track_caller]
fn expect_sent(puppet: &mut Puppet, sends: Vec<(u64, u64)>) {
    for (id, position) in sends {
        assert_eq!(whole(&puppet.answer(id).unwrap()["position"]), position);
    }
}

#[track_caller]
fn send_all(puppet: &mut Puppet, to: &str, numbers: RangeInclusive<u64>) {
    let sends = begin_sends(puppet, to, numbers);
    expect_sent(puppet, sends);
}

/// Every message that is expected here has its position as its text.
#[track_caller]
fn expect(puppet: &mut Puppet, kind: &str, positions: RangeInclusive<u64>) {
    for position in positions {
        let report = puppet.next(kind);
        assert!(whole(&report["position"]) == position && report["text"] == number(position), "{position}: {report}");
    }
}

fn post(gateway: &Gateway, channel: &str, numbers: RangeInclusive<u64>) {
    let messages = Vec::from_iter(numbers.map(|position| json!({"to": channel, "text": number(position)})));
    messages.chunks(500).for_each(|some| _ = gateway.call("POST /v1/messages/batch", json!({"messages": some})));
}

fn subscribe(puppet: &mut Puppet, channel: &str, after: u64) -> Result<Value, String> {
    puppet.call(json!({"do": "subscribe", "conversation": channel, "after": after}))
}

fn messages_arrive_once_and_in_order_through_a_small_window(language: Language) {
    let gateway = Gateway::new("auto").set("delivery.window", 16).started();
    let [mut ana, mut bob] = ["ana", "bob"].map(|user| Puppet::start(language, gateway.address, user));
    send_all(&mut ana, "user:bob", 1..=300);
    expect(&mut bob, "message", 1..=300);
    expect(&mut ana, "message", 1..=300);
}

fn connections_cut_inside_frames_lose_and_repeat_nothing(language: Language) {
    let gateway = Gateway::new("auto").set("delivery.window", 32).started();
    let [sending, receiving] = [(); 2].map(|()| FaultyLink::to(gateway.address));
    sending.cut_after([(Lose::Request, 1001), (Lose::Reply, 1502), (Lose::Request, 2003), (Lose::Reply, 1004)]);
    receiving.cut_after([(Lose::Reply, 3), (Lose::Reply, 2001), (Lose::Reply, 3002)]);
    let mut ana = Puppet::start(language, sending.address, "ana");
    let mut bob = Puppet::start(language, receiving.address, "bob");
    send_all(&mut ana, "user:bob", 1..=400);
    expect(&mut bob, "message", 1..=400);
    expect(&mut ana, "message", 1..=400);
    assert!(sending.has_cut_all() && receiving.has_cut_all());
    assert_eq!(stored(&gateway, "bob"), texts(1..=400));
}

fn a_killed_gateway_loses_and_repeats_nothing(language: Language) {
    let mut gateway = Gateway::new("auto").set("delivery.window", 16).started();
    let [mut ana, mut bob] = ["ana", "bob"].map(|user| Puppet::start(language, gateway.address, user));
    let mut sends = begin_sends(&mut ana, "user:bob", 1..=300);
    expect(&mut bob, "message", 1..=20);
    gateway.kill();
    sends.extend(begin_sends(&mut ana, "user:bob", 301..=320));
    let history = ana.begin(json!({"do": "history", "conversation": "user:bob", "before": 3, "limit": 5}));
    gateway.start();
    expect_sent(&mut ana, sends);
    assert_eq!(ana.answer(history).unwrap()["texts"], json!(["1", "2"]));
    expect(&mut bob, "message", 21..=320);
    assert_eq!(stored(&gateway, "bob"), texts(1..=320));
}

fn a_rate_limit_delays_sends_and_requests_and_fails_none(language: Language) {
    let gateway = Gateway::new("auto").set("limits.rate", 20).set("limits.burst", 5).started();
    let mut ana = Puppet::start(language, gateway.address, "ana");
    send_all(&mut ana, "user:bob", 1..=15);
    assert!(gateway.metric("ringgate_refusals_total{code=\"RATE_LIMITED\"}") > 0);
    for id in [(); 10].map(|()| ana.begin(json!({"do": "conversations"}))) {
        assert_eq!(ana.answer(id).unwrap()["conversations"][0]["address"], "user:bob");
    }
    assert_eq!(stored(&gateway, "bob"), texts(1..=15));
}

fn a_final_refusal_fails_only_its_own_send(language: Language) {
    let gateway = Gateway::new("auto").set("limits.body", "1KiB").started();
    let mut ana = Puppet::start(language, gateway.address, "ana");
    let mut sends = begin_sends(&mut ana, "user:bob", 1..=2);
    let refused = [("group:closed", "x"), ("user:bob", &"x".repeat(2000)), ("bob", "x")];
    let refused = refused.map(|(to, text)| ana.begin_send(to, text));
    sends.extend(begin_sends(&mut ana, "user:bob", 3..=5));
    assert_eq!(refused.map(|id| ana.answer(id).unwrap_err()), ["FORBIDDEN", "TOO_LARGE", "INVALID"]);
    expect_sent(&mut ana, sends);
    assert_eq!(stored(&gateway, "bob"), texts(1..=5));
}

fn a_bad_token_is_replaced_and_a_short_one_is_renewed_on_the_same_connection(language: Language) {
    let gateway = Gateway::new("auto").started();
    let short = Duration::from_secs(6);
    let (asked, askings) = mpsc::channel();
    let mut kinds = [None, Some(Duration::ZERO), Some(short)].into_iter();
    let mut ana = Puppet::with(language, gateway.address, json!({}), move || {
        _ = asked.send(());
        kinds.next().unwrap_or(Some(HOUR)).map_or("nonsense".into(), |ttl| token("ana", ttl))
    });
    send_all(&mut ana, "user:bob", 1..=1);
    ana.next("online");
    // A token that is no older shows when the short one would have ended the connection.
    let mut witness = gateway.greet(wire::Hello { token: token("cy", short), ..Default::default() }).synced();
    assert_eq!(witness.goodbye().code(), Code::TokenExpired);
    send_all(&mut ana, "user:bob", 2..=2);
    expect(&mut ana, "message", 1..=2);
    assert!(!ana.has_reported("online"));
    assert_eq!(askings.try_iter().count(), 4);
}

fn a_restarted_app_stores_its_unsent_messages_once(language: Language) {
    let gateway = Gateway::new("auto").set("delivery.window", 8).started();
    let options = json!({"user": "ana", "state_file": gateway.path("state")});
    let start = |address| Puppet::with(language, address, options.clone(), || token("ana", HOUR));
    let cutter = FaultyLink::to(gateway.address);
    let mut ana = start(cutter.address);
    send_all(&mut ana, "user:bob", 1..=2);
    cutter.lose_replies();
    begin_sends(&mut ana, "user:bob", 3..=5);
    eventually("they are stored", || stored(&gateway, "bob").len() == 5);
    drop(ana);

    // This run never hears a `Welcome`, so its messages have no cids.
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut ana = start(mute.local_addr().unwrap());
    begin_sends(&mut ana, "user:bob", 6..=20);
    ana.call(json!({"do": "close"})).unwrap();
    drop(ana);

    send_all(&mut start(gateway.address), "user:bob", 21..=21);
    assert_eq!(stored(&gateway, "bob"), texts(1..=21));
}

fn a_restarted_app_gets_again_what_it_had_not_finished_with(language: Language) {
    let gateway = Gateway::new("auto").started();
    gateway.log_in("ana", "").send_many(1..=9, "user:bob", number);
    let start = |options| Puppet::with(language, gateway.address, options, || token("bob", HOUR));
    let mut bob = start(json!({"user": "bob", "state_file": gateway.path("state"), "stall_on": "4"}));
    expect(&mut bob, "message", 1..=4);
    bob.call(json!({"do": "close"})).unwrap();
    drop(bob);

    let acked = || gateway.greet(hello("bob", "phone")).welcome().cursor;
    eventually("the finished ones are acked", || acked() >= 3);
    assert_eq!(acked(), 3);
    expect(&mut start(json!({})), "message", 4..=9);

    // The gateway's cursor moves on, so that only the saved one can bring the rest again.
    let mut other = gateway.greet(wire::Hello { cursor: Some(8), ..hello("bob", "phone") });
    other.welcome();
    other.event(9);
    other.say(ack(9));
    other.assert_quiet();
    expect(&mut start(json!({"user": "bob", "state_file": gateway.path("state")})), "message", 4..=9);
}

fn a_subscription_outlasts_cuts_and_a_restart(language: Language) {
    let mut gateway = Gateway::new("auto").started();
    post(&gateway, "channel:news", 1..=200);
    let cutter = FaultyLink::to(gateway.address);
    cutter.cut_after([(Lose::Reply, 2001), (Lose::Reply, 2002)]);
    let mut ana = Puppet::start(language, cutter.address, "ana");
    subscribe(&mut ana, "channel:news", 5).unwrap();
    assert_eq!(subscribe(&mut ana, "channel:closed", 0).unwrap_err(), "FORBIDDEN");
    expect(&mut ana, "post", 6..=200);
    assert!(cutter.has_cut_all());

    gateway.crash_and_restart();
    post(&gateway, "channel:news", 201..=210);
    send_all(&mut ana, "channel:news", 211..=212);
    expect(&mut ana, "post", 201..=212);
    ana.call(json!({"do": "unsubscribe", "conversation": "channel:news"})).unwrap();
    gateway.await_metric("ringgate_subscriptions", 0);
}

fn a_token_whose_secret_is_dropped_is_replaced_on_the_same_connection(language: Language) {
    const NEW_SECRET: &str = "another-secret-of-thirty-two-bytes-or-more";
    let mut secrets = MountedSecrets::new(&[("main", SECRET)]);
    let gateway = Gateway::new("auto").unset("auth.secret").set("auth.secret_file", secrets.path("main")).started();
    let ana = Puppet::with(language, gateway.address, json!({}), || token("ana", HOUR));
    gateway.await_metric("ringgate_logins_total", 1);
    ana.set_tokens(|| token_by(NEW_SECRET, "ana", HOUR));
    secrets.change(&[("main", NEW_SECRET)]);
    gateway.await_metric(r#"ringgate_logins_by_key_total{key="main"}"#, 2);
    assert_eq!(gateway.metric("ringgate_logins_total"), 1);
}

fn a_subscription_ends_when_the_token_no_longer_allows_it(language: Language) {
    let gateway = Gateway::new("auto").started();
    let mut ana =
        Puppet::with(language, gateway.address, json!({}), || Puppet::token("ana", Duration::from_secs(4), "n*"));
    subscribe(&mut ana, "channel:news", 0).unwrap();
    subscribe(&mut ana, "channel:notes", 0).unwrap();
    ana.set_tokens(|| Puppet::token("ana", HOUR, "notes"));
    let ended = ana.next("unsubscribed");
    assert!(ended["conversation"] == "channel:news" && ended["code"] == "FORBIDDEN", "{ended}");
    post(&gateway, "channel:notes", 1..=1);
    expect(&mut ana, "post", 1..=1);
}

fn a_reset_is_told_and_the_new_history_follows(language: Language) {
    let mut gateway = Gateway::new("auto").started();
    let mut ana = Puppet::start(language, gateway.address, "ana");
    subscribe(&mut ana, "channel:news", 0).unwrap();
    send_all(&mut ana, "user:bob", 1..=2);
    gateway.kill();
    gateway.copy("ringgate-data", "backup");
    gateway.start();
    send_all(&mut ana, "user:bob", 3..=5);
    post(&gateway, "channel:news", 1..=5);
    expect(&mut ana, "message", 1..=5);
    expect(&mut ana, "post", 1..=5);

    gateway.kill();
    gateway.copy("backup", "ringgate-data");
    assert_eq!(gateway.run(&["store", "new-epoch"]).0, 0);
    gateway.start();
    post(&gateway, "channel:news", 1..=6);
    ana.next("reset");
    assert!(!ana.has_reported("message"));
    send_all(&mut ana, "user:bob", 3..=3);
    expect(&mut ana, "message", 1..=3);
    assert_eq!(ana.next("posts_reset")["after"], 0);
    expect(&mut ana, "post", 1..=6);
}

fn requests_and_signals_are_carried(language: Language) {
    let gateway = Gateway::new("auto").started();
    let [mut ana, mut bob] = ["ana", "bob"].map(|user| Puppet::start(language, gateway.address, user));
    send_all(&mut ana, "user:bob", 1..=5);
    let mut history = |conversation, before| {
        bob.call(json!({"do": "history", "conversation": conversation, "before": before, "limit": 3}))
    };
    assert_eq!(history("user:ana", 0), Ok(json!({"texts": ["3", "4", "5"], "more": true})));
    assert_eq!(history("user:ana", 3), Ok(json!({"texts": ["1", "2"], "more": false})));
    assert_eq!(history("group:closed", 0).unwrap_err(), "FORBIDDEN");

    let read = bob.begin(json!({"do": "read", "conversation": "user:ana", "position": 3}));
    let list = bob.call(json!({"do": "conversations"})).unwrap()["conversations"].take();
    assert!(list[0]["address"] == "user:ana" && whole(&list[0]["unread"]) == 2 && bob.answer(read).is_ok(), "{list}");
    let receipt = ana.next("receipt");
    assert!(receipt["user"] == "bob" && whole(&receipt["position"]) == 3, "{receipt}");

    bob.call(json!({"do": "signal", "to": "user:ana", "text": "typing"})).unwrap();
    let signal = ana.next("signal");
    assert!(signal["from"] == "bob" && signal["text"] == "typing", "{signal}");
}

fn a_replaced_device_stops(language: Language) {
    let gateway = Gateway::new("auto").started();
    let mut ana = Puppet::start(language, gateway.address, "ana");
    ana.next("synced");
    let mut successor = gateway.log_in("ana", "phone");
    assert_eq!(ana.next("stopped")["code"], "REPLACED");
    assert_eq!(ana.call(json!({"do": "send", "to": "user:bob", "text": "late"})).unwrap_err(), "REPLACED");
    successor.assert_quiet();
}

fn a_silent_connection_is_given_up(language: Language) {
    let gateway = Gateway::new("auto").set("heartbeat.interval", "200ms").set("heartbeat.retry_interval", "200ms");
    let gateway = gateway.set("heartbeat.retries", 2).started();
    let cutter = FaultyLink::to(gateway.address);
    let mut ana = Puppet::start(language, cutter.address, "ana");
    ana.next("synced");
    cutter.lose_replies();
    send_all(&mut ana, "user:bob", 1..=1);
    assert_eq!(stored(&gateway, "bob"), ["1"]);
}

/// The heartbeat would take five minutes, which is past the tests' patience. The clients' own tests have the figures.
fn a_send_a_request_and_connect_each_find_a_dead_link_long_before_the_heartbeat(language: Language) {
    let gateway = Gateway::new("auto").started();
    let cutter = FaultyLink::to(gateway.address);
    let mut puppets = ["ana", "bob", "cy"].map(|user| Puppet::start(language, cutter.address, user));
    puppets.iter_mut().for_each(|puppet| _ = (puppet.next("online"), puppet.next("synced")));
    cutter.go_silent();
    cutter.mend();
    let [ana, bob, cy] = &mut puppets;
    let sends = begin_sends(ana, "user:dee", 1..=1);
    let request = bob.begin(json!({"do": "conversations"}));
    cy.call(json!({"do": "connect"})).unwrap();
    expect_sent(ana, sends);
    bob.answer(request).unwrap();
    cy.next("online");
    assert_eq!(stored(&gateway, "dee"), ["1"]);
}

fn a_send_that_is_retried_is_reported_listed_and_can_be_cancelled(language: Language) {
    let is_up = Arc::new(AtomicBool::new(false));
    let hook = Receiver::answering({
        let is_up = is_up.clone();
        move |call| {
            let allows = is_up.load(SeqCst) && call.json()["text"] != "stuck";
            Some(if allows { (200, r#"{"allow": true}"#.into()) } else { (503, String::new()) })
        }
    });
    let gateway = Gateway::new("auto").set("hooks.before_send", hook.url("/ask")).started();
    let mut ana = Puppet::start(language, gateway.address, "ana");
    let stuck = ana.begin_send("user:bob", "stuck");
    let sends = begin_sends(&mut ana, "user:bob", 1..=1);
    assert_eq!(ana.next("retrying")["code"], "UNAVAILABLE");
    let pending = json!([{"text": "stuck", "code": "UNAVAILABLE"}, {"text": "1", "code": null}]);
    assert_eq!(ana.call(json!({"do": "pending"})).unwrap()["pending"], pending);

    assert_eq!(ana.call(json!({"do": "cancel", "text": "stuck"})).unwrap()["was_pending"], true);
    assert_eq!(ana.answer(stuck).unwrap_err(), "CANCELLED");
    is_up.store(true, SeqCst);
    expect_sent(&mut ana, sends);
    assert_eq!(ana.call(json!({"do": "pending"})).unwrap()["pending"], json!([]));
    assert_eq!(stored(&gateway, "bob"), ["1"]);
}

fn options(url: &str, user: &'static str) -> Options {
    Options::new(url, "phone", move || async move { Ok::<_, String>(Puppet::token(user, HOUR, "n*")) })
}

async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap()
}

async fn next(events: &mut Events) -> Event {
    in_time(events.next()).await.unwrap()
}

#[tokio::test]
async fn the_rust_client_trusts_the_authorities_that_it_is_given_and_by_default_no_private_one() {
    let gateway = Gateway::new("auto");
    let certificates = Certificates::new(&format!("IP:{}", gateway.address.ip()));
    let gateway = gateway.with_certificate(&certificates).set("tls.required", true).started();
    let url = format!("tls://{}", gateway.address);
    let (client, _events) =
        options(&url, "ana").tls(certificates.trusted_over(&rustls::version::TLS13)).start().unwrap();
    for sent in [(); 40].map(|()| client.send("user:bob", vec![7; 60_000])) {
        in_time(sent).await.unwrap();
    }
    in_time(client.close()).await.unwrap();
    assert!(matches!(client.send("user:bob", "late").await, Err(Error::Closed)));

    let event = next(&mut options(&url, "bob").start().unwrap().1).await;
    assert!(
        matches!(event, Event::Offline(Cause::Connection { kind: std::io::ErrorKind::InvalidData, .. })),
        "{event:?}"
    );
}

#[tokio::test]
async fn a_channel_that_outruns_a_rust_app_holds_up_no_send_and_loses_no_post() {
    let gateway = Gateway::new("auto").started();
    post(&gateway, "channel:news", 1..=3000);
    let (client, mut events) = options(&format!("tcp://{}", gateway.address), "ana").start().unwrap();
    in_time(client.subscribe("channel:news", Some(0))).await.unwrap();
    let crowd_out = async {
        while gateway.metric("ringgate_subscriptions") > 0 {
            client.send("user:bob", "still heard").await.unwrap();
        }
    };
    in_time(crowd_out).await;
    let mut position = 0;
    while position < 3000 {
        if let Event::Post(post) = next(&mut events).await {
            position += 1;
            assert_eq!(post.position, position);
        }
    }
}

#[tokio::test]
async fn a_rust_client_sends_what_version_0_1_0_left_in_its_state() {
    let gateway = Gateway::new("auto").started();
    // The user, the device, the cursor 0, a send with the cid 7, and one that never went out.
    let state =
        b"\x0a\x03ana\x12\x05phone\x20\x00\x2a\x0e\x08\x07\x1a\x07user:cy\x22\x011\x2a\x0c\x1a\x07user:cy\x22\x012";
    std::fs::write(gateway.path("state"), state).unwrap();
    let options = options(&format!("tcp://{}", gateway.address), "ana");
    let (ana, _events) = options.storage("ana", gateway.path("state")).start().unwrap();
    assert_eq!(ana.pending().len(), 2);
    let cancelled = ana.send("user:cy", "never");
    assert!(ana.cancel(cancelled.id().unwrap()));
    assert!(matches!(in_time(cancelled).await, Err(Error::Cancelled { may_be_stored: false })));
    in_time(ana.send("user:cy", "3")).await.unwrap();
    assert_eq!(stored(&gateway, "cy"), texts(1..=3));
}

#[test]
fn the_chat_command_shows_its_recent_messages_though_they_take_two_pages() {
    let gateway = Gateway::new("auto").started();
    gateway.log_in("ana", "").send_many(1..=21, "user:bob", |position| format!("{position} {}", "x".repeat(60_000)));
    let (code, output, error) = gateway.run(&["chat", "bob", "user:ana"]);
    let positions = Vec::from_iter(output.lines().map(|line| line.split(' ').nth(2).unwrap()));
    assert!(code == 0 && positions == texts(2..=21), "{positions:?} {error}");
    assert_eq!(pluck(&gateway.events("ana"), "/receipt/position"), ["21"]);
}

#[tokio::test]
async fn a_rust_client_does_not_run_on_a_state_that_is_damaged_anothers_or_cannot_be_saved() {
    let gateway = Gateway::new("auto").started();
    let url = format!("tcp://{}", gateway.address);
    let start = |user, name| options(&url, user).storage(user, gateway.path(name)).start();
    let (ana, _) = start("ana", "state").unwrap();
    in_time(ana.send("user:cy", "1")).await.unwrap();
    in_time(ana.close()).await.unwrap();

    let outcome = async |user, name| in_time(start(user, name)?.0.send("user:cy", "astray")).await;
    assert!(matches!(outcome("bob", "state").await, Err(Error::Storage(_))));
    let (misnamed, _) = options(&url, "bob").storage("ana", gateway.path("other")).start().unwrap();
    assert!(matches!(in_time(misnamed.send("user:cy", "astray")).await, Err(Error::Stopped(_))));
    assert!(matches!(outcome("ana", "missing/state").await, Err(Error::Storage(_))));
    std::fs::write(gateway.path("state"), "damaged").unwrap();
    assert!(matches!(outcome("ana", "state").await, Err(Error::Storage(_))));
    assert_eq!(stored(&gateway, "cy"), ["1"]);
}
