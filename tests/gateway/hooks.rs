//! `hooks.before_send`, `hooks.events`, and the signature on every callback.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ringgate_test_support::*;
use serde_json::{Value, json};

on_both_stores!(
    the_hook_refuses_what_it_likes_and_keeps_the_order,
    a_backend_that_is_away_misses_no_event_even_through_a_kill,
    undelivered_names_the_recipients_who_did_not_ack,
);

/// Refuses `spam`, and takes longer the lower the cid is.
fn moderator() -> Receiver {
    Receiver::answering(|call| {
        let (body, cid) = (call.json(), digits(&call.json()["cid"]));
        std::thread::sleep(Duration::from_millis(40_u64.saturating_sub(cid * 4)));
        Some((200, json!({"allow": body["text"] != "spam", "reason": "no spam"}).to_string()))
    })
}

fn events(backend: &Receiver, kind: &str) -> Vec<Value> {
    let all = backend.calls("/events").into_iter().flat_map(|call| call.json()["events"].as_array().unwrap().clone());
    let mut seen = BTreeSet::new();
    all.filter(|event| event["type"].as_str().unwrap().starts_with(kind) && seen.insert(event["id"].to_string()))
        .collect()
}

fn the_hook_refuses_what_it_likes_and_keeps_the_order(store: &str) {
    let backend = moderator();
    let gateway =
        Gateway::new(store).set("hooks.before_send", backend.url("/ask")).set("hooks.timeout", "1m").started();
    let mut ana = gateway.log_in("ana", "phone");
    ana.send_many(1..=20, "user:bob", number);
    assert_eq!(ana.send(21, "user:bob", "spam"), Err(Code::Forbidden));
    assert!(ana.send(20, "user:bob", "20").unwrap().duplicate && ana.send(21, "user:bob", "21").is_ok());
    gateway.call("POST /v1/messages", json!({"to": "user:cy", "text": "spam"}));
    assert_eq!((gateway.texts("bob"), backend.count("/ask")), ((1..=21).map(number).collect(), 22));
    let asked = json!({"from": "ana", "device": "phone", "to": "user:bob", "cid": "21", "text": "21"});
    assert_eq!(backend.calls("/ask")[21].json(), asked);
}

#[test]
fn a_hook_that_fails_refuses_or_allows_as_it_is_set_and_blocks_no_shard() {
    let backend = Receiver::new();
    for (path, on_failure, expected) in [
        ("/hang", "refuse", Err(Code::Unavailable)),
        ("/hang", "allow", Ok(1)),
        ("/500", "allow", Ok(1)),
        ("/200", "refuse", Err(Code::Unavailable)),
    ] {
        let gateway = Gateway::new("auto").set("hooks.before_send", backend.url(path)).set("hooks.timeout", "200ms");
        let gateway = gateway.set("hooks.on_failure", on_failure).started();
        assert_eq!(gateway.log_in("ana", "").send(1, "user:bob", "hi").map(|sent| sent.position), expected, "{path}");
        gateway.await_log("hooks.before_send fails");
    }
    let gateway = Gateway::new("auto").set("hooks.before_send", backend.url("/hang")).set("hooks.timeout", "1h");
    let gateway = gateway.set("workers", 1).started();
    let mut ana = gateway.log_in("ana", "");
    ana.say(send(1, None, "user:bob", "hi"));
    ana.assert_quiet();
}

#[test]
fn a_flood_is_no_way_past_a_hook_that_works() {
    let backend = Receiver::answering(|_| {
        std::thread::sleep(Duration::from_millis(200));
        Some((200, r#"{"allow": false}"#.into()))
    });
    let gateway = Gateway::new("auto").set("hooks.before_send", backend.url("/ask")).set("hooks.timeout", "5s");
    let gateway = gateway.set("hooks.on_failure", "allow").started();
    let mut ana = gateway.log_in("ana", "");
    ana.say_all((1..=256).map(|cid| send(cid, None, "user:bob", "spam")));
    let answers: BTreeSet<_> = (0..256).map(|_| ana.answer().unwrap_err()).collect();
    assert_eq!(answers, [Code::Forbidden, Code::Unavailable].into());
}

#[test]
fn a_status_that_objects_to_the_content_refuses_that_message_for_good() {
    let backend = Receiver::answering(|call| {
        Some((call.json()["text"].as_str().unwrap().parse().unwrap(), r#"{"allow": true}"#.into()))
    });
    for (on_failure, after_failure) in [("refuse", Err(Code::Unavailable)), ("allow", Ok(()))] {
        let gateway = Gateway::new("auto").set("hooks.before_send", backend.url("/ask")).set("hooks.timeout", "1m");
        let gateway = gateway.set("hooks.on_failure", on_failure).started();
        let mut ana = gateway.log_in("ana", "");
        let mut send = |status: u64| ana.send(status, "user:bob", &status.to_string()).map(drop);
        let (forbidden, too_large) = (Err(Code::Forbidden), Err(Code::TooLarge));
        assert_eq!([400, 413, 415, 422, 200].map(&mut send), [forbidden, too_large, forbidden, forbidden, Ok(())]);
        assert_eq!([401, 404, 429, 500, 503].map(&mut send), [after_failure; 5]);
    }
}

#[test]
fn a_message_that_the_hook_alone_fails_on_is_refused_but_none_in_an_outage() {
    let is_down = Arc::new(AtomicBool::new(true));
    let knows = is_down.clone();
    let backend = Receiver::answering(move |call| {
        let fails = knows.load(SeqCst) || call.json()["text"] == "odd";
        Some((if fails { 500 } else { 200 }, r#"{"allow": true}"#.into()))
    });
    let gateway = Gateway::new("auto").set("hooks.before_send", backend.url("/ask")).set("hooks.timeout", "200ms");
    let gateway = gateway.started();
    let [mut ana, mut bob] = ["ana", "bob"].map(|user| gateway.log_in(user, ""));
    // The outage lasts beyond the ten timeouts after which a message can be refused.
    let (started, mut cid) = (std::time::Instant::now(), 0);
    eventually("the outage has lasted", || {
        cid += 1;
        let answers = [ana.send(1, "user:cy", "odd"), bob.send(cid, "user:cy", "fine")];
        assert_eq!(answers.map(Result::unwrap_err), [Code::Unavailable; 2]);
        cid > 10 && started.elapsed() > Duration::from_millis(2500)
    });
    is_down.store(false, SeqCst);
    eventually("it is refused", || {
        cid += 1;
        assert_ne!(bob.send(cid, "user:cy", "fine"), Err(Code::Forbidden));
        ana.send(1, "user:cy", "odd") == Err(Code::Forbidden)
    });
    eventually("her next message is stored", || ana.send(2, "user:cy", "fine").is_ok());
    gateway.await_log("keeps failing on one message");
}

#[test]
fn a_client_is_told_the_retry_after_of_the_hook() {
    let backend = Receiver::writing(|_| Some(http_answer(503, "Retry-After: 7\r\n", "")));
    let gateway = Gateway::new("auto").set("hooks.before_send", backend.url("/ask")).set("hooks.timeout", "1m");
    let gateway = gateway.started();
    let mut ana = gateway.log_in("ana", "");
    ana.say(send(1, None, "user:bob", "hi"));
    let Down::Refused(wire::Refused { problem: Some(problem), .. }) = ana.next() else { panic!() };
    assert_eq!((problem.code(), problem.retry_after_ms), (Code::Unavailable, 7000));
}

#[test]
fn events_wait_for_a_backend_that_is_away_and_only_a_rejected_batch_is_dead() {
    let is_back = Arc::new(AtomicBool::new(false));
    let (knows, taken) = (is_back.clone(), Arc::new(std::sync::Mutex::new(Vec::new())));
    let keeps = taken.clone();
    let backend = Receiver::answering(move |call| {
        let texts = pluck(call.json()["events"].as_array().unwrap(), "/message/text");
        let status = match knows.load(SeqCst) {
            false => 503,
            true if texts.contains(&number(3)) => 422,
            true => 200,
        };
        keeps.lock().unwrap().extend(texts.into_iter().filter(|_| status == 200));
        Some((status, String::new()))
    });
    let gateway = Gateway::new("auto").set("hooks.events", backend.url("/events")).set("callbacks.attempts", 2);
    let gateway = gateway.set("callbacks.backoff", "10ms").set("hooks.event_types", "message.stored").started();
    let mut ana = gateway.log_in("ana", "");
    (1..=5).for_each(|cid| _ = ana.send(cid, "user:bob", &number(cid)).unwrap());
    backend.await_calls("/events", 5);
    eventually("the series shows it", || gateway.metric("ringgate_events_stalled_seconds") > 0);
    is_back.store(true, SeqCst);
    gateway.await_metric("ringgate_tasks_dead_total", 1);
    eventually("the last has come", || taken.lock().unwrap().contains(&number(5)));
    assert_eq!(*taken.lock().unwrap(), [1, 2, 4, 5].map(number));
    assert_eq!(pluck(gateway.fetch("/v1/tasks?state=dead")["tasks"].as_array().unwrap(), "/kind"), ["events"]);
    gateway.await_metric("ringgate_events_stalled_seconds", 0);
    gateway.await_log("hooks.events fails");
}

#[test]
fn signals_go_through_the_hook_unless_that_is_turned_off() {
    let backend = moderator();
    for (screens, first) in [(true, "fine"), (false, "spam")] {
        let gateway = Gateway::new("auto").set("hooks.before_send", backend.url("/ask")).set("hooks.timeout", "1m");
        let gateway = if screens { gateway } else { gateway.set("hooks.signals", false) }.started();
        let [mut ana, mut bob] = ["ana", "bob"].map(|user| gateway.log_in(user, ""));
        ana.say_all([signal("user:bob", "spam"), signal("user:bob", "fine")]);
        assert!(
            matches!(bob.next(), Down::Signal(signal) if signal.body == Some(wire::signal::Body::Text(first.into())))
        );
        assert!(!screens || ana.ask(signal("user:bob", "spam")) == Err(Code::Forbidden));
        assert_eq!(backend.count("/ask"), 3);
    }
}

fn a_backend_that_is_away_misses_no_event_even_through_a_kill(store: &str) {
    let is_back = Arc::new(AtomicBool::new(false));
    let (knows, taken) = (is_back.clone(), Arc::new(std::sync::Mutex::new(Vec::new())));
    let keeps = taken.clone();
    let backend = Receiver::answering(move |call| {
        let is_back = knows.load(SeqCst);
        keeps.lock().unwrap().extend(call.json()["events"].as_array().unwrap().iter().filter(|_| is_back).cloned());
        Some((if is_back { 204 } else { 503 }, String::new()))
    });
    let gateway = Gateway::new(store).set("hooks.events", backend.url("/events")).set("callbacks.backoff", "20ms");
    let mut gateway = gateway.set("hooks.event_types", "message.stored").started();
    gateway.log_in("ana", "").send_many(1..=500, "user:bob", number);
    let tries = backend.await_calls("/events", 2);
    assert_eq!((&tries[0].headers["webhook-id"], &tries[0].text), (&tries[1].headers["webhook-id"], &tries[1].text));
    gateway.kill();
    is_back.store(true, SeqCst);
    gateway.start();
    eventually("all have come", || pluck(&*taken.lock().unwrap(), "/message/text").contains(&number(500)));
    assert_eq!(pluck(&events(&backend, ""), "/message/text"), (1..=500).map(number).collect::<Vec<_>>());
    assert_eq!(BTreeSet::from_iter(pluck(&*taken.lock().unwrap(), "/id")).len(), 500);
}

fn undelivered_names_the_recipients_who_did_not_ack(store: &str) {
    let backend = Receiver::new();
    let gateway = Gateway::new(store).set("hooks.events", backend.url("/events")).set("hooks.undelivered_after", "1h");
    let mut gateway = gateway.with_faults().started();
    gateway.set_group("g", ["ana", "bob", "cy", "dee"]);
    let [mut ana, mut bob, cy] = ["ana", "bob", "cy"].map(|user| gateway.log_in(user, "phone"));
    let id = ana.send(1, "group:g", "hi").unwrap().id;
    bob.event(2);
    bob.say(ack(2));
    bob.assert_quiet();
    drop((ana, bob, cy));
    // A restart shows that the ack is on disk, and that nothing in memory is needed.
    gateway.stop();
    gateway.switches.set(Switch::ClockStepSeconds, 3700);
    gateway.start();
    eventually("they are reported", || !events(&backend, "message.undelivered").is_empty());
    let undelivered = events(&backend, "message.undelivered");
    assert_eq!(pluck(&undelivered, "/user"), ["cy", "dee"]);
    assert!(undelivered.iter().all(|event| event["seq"] == "2" && digits(&event["message"]["id"]) == id));
}

#[test]
fn a_user_is_online_from_their_first_device_to_their_last() {
    let backend = Receiver::new();
    let gateway = Gateway::new("auto").set("hooks.events", backend.url("/events")).started();
    let [mut replaced, phone] = ["phone"; 2].map(|device| gateway.log_in("ana", device));
    assert_eq!(replaced.goodbye().code(), Code::Replaced);
    let laptop = gateway.log_in("ana", "laptop");
    drop((phone, laptop));
    eventually("she has left", || events(&backend, "user").len() >= 2);
    let seen = events(&backend, "user");
    assert!(pluck(&seen, "/type") == ["user.online", "user.offline"] && pluck(&seen, "/user") == ["ana"; 2]);
}

#[test]
fn the_standardwebhooks_library_verifies_every_kind_of_callback() {
    let backend = Receiver::answering(|_| Some((200, r#"{"allow": true, "state": "commit"}"#.into())));
    let gateway = Gateway::new("auto").set("hooks.before_send", backend.url("/ask")).set("hooks.timeout", "1m");
    let gateway = gateway.set("hooks.events", backend.url("/events")).set("transactions.first_check", "1ms").started();
    let urls = json!({"message_callback_url": backend.url("/due"), "confirm_callback_url": backend.url("/confirm")});
    gateway.call("PUT /v1/queues/q", urls);
    let half = json!({"check_url": backend.url("/check"), "tasks": [{"queue": "q", "message": "小明"}]});
    gateway.call(&format!("PUT /v1/transactions/{}", escaped("小 .明")), half);
    gateway.log_in("ana", "").send(1, "user:bob", "é").unwrap();
    let calls = ["/ask", "/events", "/check", "/confirm", "/due"].map(|path| backend.await_calls(path, 1).remove(0));
    assert!(Callback::all_verify(&calls, &gateway.hooks_secret()) && !Callback::all_verify(&calls, "whsec_AAAA"));
    assert!(!(gateway.log() + &gateway.banner() + &gateway.run(&["config"]).1).contains(&gateway.hooks_secret()));
}
