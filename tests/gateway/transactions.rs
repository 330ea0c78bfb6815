//! Transactional messages, and the example that uses them.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ringgate_test_support::*;
use serde_json::{Value, json};

on_both_stores!(
    a_half_message_is_seen_only_after_its_commit_and_the_verdict_stands,
    a_commit_that_races_a_check_back_gives_one_verdict,
    an_undecided_backend_is_asked_again_and_then_rolled_back_visibly,
    a_backend_that_is_away_rolls_nothing_back_and_a_series_shows_the_wait,
    the_example_gives_points_exactly_for_the_orders_that_exist,
);

fn half(check_url: String, text: &str) -> Value {
    json!({"check_url": check_url, "messages": [{"to": "user:bob", "text": text}]})
}

fn decide(gateway: &Gateway, id: &str, verdict: &str) -> u16 {
    gateway.api(&format!("POST /v1/transactions/{id}/{verdict}"), "", "").0
}

fn listed(gateway: &Gateway, state: &str) -> Vec<Value> {
    gateway.fetch(&format!("/v1/transactions?state={state}&limit=500"))["transactions"].as_array().unwrap().clone()
}

fn a_half_message_is_seen_only_after_its_commit_and_the_verdict_stands(store: &str) {
    let (mut gateway, backend) = (Gateway::new(store).set("transactions.first_check", "1h").started(), Receiver::new());
    gateway.put_queue("q", backend.url("/due"));
    let mut both = half(backend.url("/check"), "yes");
    both["tasks"] = json!([{"queue": "q", "message": "points", "delay_ms": 100}]);
    let prepared = json!({"transaction": "a", "state": "prepared", "checks": 0});
    assert_eq!([(); 2].map(|()| gateway.call("PUT /v1/transactions/a", both.clone())), [prepared.clone(), prepared]);
    assert_eq!(gateway.api("PUT /v1/transactions/a", "", half(backend.url("/check"), "no").to_string()).0, 409);
    gateway.call("PUT /v1/transactions/b", half(backend.url("/check"), "no"));
    gateway.crash_and_restart();
    assert!(gateway.events("bob").is_empty() && gateway.fetch("/v1/tasks")["tasks"] == json!([]));

    let (mut bob, before_ms) = (gateway.log_in("bob", ""), unix_us() / 1000);
    assert_eq!(["commit", "commit", "rollback"].map(|verdict| decide(&gateway, "a", verdict)), [200, 200, 409]);
    assert_eq!(["rollback", "rollback", "commit"].map(|verdict| decide(&gateway, "b", verdict)), [200, 200, 409]);
    assert_eq!((text_of(&bob.event(1)), gateway.events("bob").len()), ("yes", 1));
    assert!(digits(&backend.await_calls("/due", 1)[0].json()["due_ms"]) >= before_ms + 100);
    assert_eq!(gateway.call("PUT /v1/transactions/a", both)["state"], "committed");
    assert_eq!(gateway.api("PUT /v1/transactions/b", "", half(backend.url("/check"), "no").to_string()).0, 409);
    assert_eq!(
        ["committed", "rolled_back"].map(|state| pluck(&listed(&gateway, state), "/transaction")),
        [["a"], ["b"]]
    );
}

fn a_commit_that_races_a_check_back_gives_one_verdict(store: &str) {
    let gateway = Gateway::new(store).set("transactions.first_check", "2ms").started();
    let backend = Receiver::answering(|_| Some((200, r#"{"state": "rollback"}"#.into())));
    let mut committed = Vec::new();
    for turn in 0..100 {
        let id = format!("{turn:03}");
        gateway.call(&format!("PUT /v1/transactions/{id}"), half(backend.url("/check"), &id));
        std::thread::sleep(std::time::Duration::from_micros(turn * 80));
        let status = decide(&gateway, &id, "commit");
        assert!([200, 409].contains(&status) && decide(&gateway, &id, "commit") == status);
        committed.extend((status == 200).then_some(id));
    }
    assert_eq!(pluck(&listed(&gateway, "committed"), "/transaction"), committed);
    assert_eq!((listed(&gateway, "rolled_back").len() + committed.len(), gateway.texts("bob")), (100, committed));
}

fn an_undecided_backend_is_asked_again_and_then_rolled_back_visibly(store: &str) {
    let gateway = Gateway::new(store).set("transactions.first_check", "50ms");
    let gateway = gateway.set("transactions.check_interval", "20ms").started();
    let backend = Receiver::answering(|call| match (&call.path[..], call.json()["check"].as_u64().unwrap()) {
        ("/late", 4) => Some((200, r#"{"state": "commit"}"#.into())),
        (_, 1) => Some((500, r#"{"state": "commit"}"#.into())),
        (_, 2) => Some((200, "commit".into())),
        _ => Some((200, r#"{"state": "unknown"}"#.into())),
    });
    for id in ["late", "never"] {
        gateway.call(&format!("PUT /v1/transactions/{id}"), half(backend.url(&format!("/{id}")), id));
    }
    gateway.await_metric("ringgate_transactions_abandoned_total", 1);
    eventually("both are decided, and the log says so", || {
        listed(&gateway, "prepared").is_empty() && gateway.log().contains("transaction=\"never\"")
    });
    // The first check was not answered with a 2xx, so it does not count.
    let checks: Vec<_> = backend.calls("/never").iter().map(Callback::json).collect();
    assert_eq!(checks, (1..=16).map(|check| json!({"transaction": "never", "check": check})).collect::<Vec<_>>());
    let abandoned =
        json!({"transaction": "never", "state": "rolled_back", "checks": 16, "reason": "it answered unknown"});
    assert_eq!((listed(&gateway, "rolled_back"), gateway.texts("bob")), (vec![abandoned], vec!["late".into()]));
    assert_eq!(gateway.fetch("/v1/transactions/late")["checks"], 4);
}

fn a_backend_that_is_away_rolls_nothing_back_and_a_series_shows_the_wait(store: &str) {
    let gateway = Gateway::new(store).set("transactions.first_check", "1ms").set("transactions.max_checks", 1);
    let mut gateway = gateway.set("callbacks.backoff", "10ms").with_faults().started();
    let is_back = Arc::new(AtomicBool::new(false));
    let knows = is_back.clone();
    let backend = Receiver::answering(move |_| {
        Some((if knows.load(SeqCst) { 200 } else { 502 }, r#"{"state": "commit"}"#.into()))
    });
    gateway.call("PUT /v1/transactions/away", half(backend.url("/check"), "away"));
    gateway.call("PUT /v1/transactions/gone", half(format!("http://{}/", free_address()), "gone"));
    eventually("both have been checked often", || {
        let prepared = listed(&gateway, "prepared");
        prepared.len() == 2 && prepared.iter().all(|one| one["checks"].as_u64() > Some(3))
    });
    gateway.await_log("a check_url fails");
    gateway.switches.set(Switch::ClockStepSeconds, 3600);
    gateway.crash_and_restart();
    let series = "ringgate_oldest_undecided_transaction_seconds";
    eventually("the series shows the wait", || (3600..4000).contains(&gateway.metric(series)));

    is_back.store(true, SeqCst);
    eventually("the message goes out", || gateway.texts("bob") == ["away"]);
    assert_eq!(decide(&gateway, "gone", "commit"), 200);
    gateway.await_metric(series, 0);
}

struct Service(Child);

impl Drop for Service {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

fn the_example_gives_points_exactly_for_the_orders_that_exist(store: &str) {
    let gateway = Gateway::new(store).set("transactions.first_check", "3s").set("transactions.check_interval", "1s");
    let gateway = gateway.set("transactions.max_checks", 1000).started();
    let example = |arguments: &str| {
        let mut command = gateway.beside("/usr/bin/python3");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/orders.py")).args(arguments.split(' '));
        command.env("ORDERS_LISTEN", format!("{}:18080", gateway.address.ip())).env("PYTHONPATH", python_packages());
        command.env("API_KEY", API_KEY).env("HOOKS_SECRET", gateway.hooks_secret());
        command
    };
    let log = std::fs::File::create(gateway.path("service.log")).unwrap();
    let mut service = Service(example("serve").stdout(Stdio::piped()).stderr(log).spawn().unwrap());
    let is_up = BufReader::new(service.0.stdout.as_mut().unwrap()).lines().next().is_some();
    assert!(is_up, "the example did not start:\n{}", std::fs::read_to_string(gateway.path("service.log")).unwrap());
    let orders = ["fine", "before --die before-commit", "after --die after-commit", "slow --pause-until-checked"];
    let codes = orders.map(|order| example(&format!("order {order}")).stderr(Stdio::null()).status().unwrap().code());
    assert_eq!(codes[1..3], [None, None]);
    eventually("all is settled", || {
        listed(&gateway, "prepared").is_empty() && gateway.fetch("/v1/queues/points")["counts"]["waiting"] == 0
    });

    let shown: Value = serde_json::from_slice(&succeed(&mut example("show"))).unwrap();
    // On a slow machine the check-back may overtake any of them, and the tombstone then fails the order.
    assert_eq!((&shown["points"], listed(&gateway, "").len()), (&shown["orders"], 4));
    let exists = ["fine", "before", "slow"].map(|order| shown["orders"].as_array().unwrap().contains(&json!(order)));
    assert_eq!(exists, [codes[0] == Some(0), false, codes[3] == Some(0)]);
    assert_eq!(json!(pluck(&listed(&gateway, "committed"), "/transaction")), shown["orders"]);
    assert!(shown["orders"] != json!([]) && backend_was_asked(&gateway, "slow"));
}

fn backend_was_asked(gateway: &Gateway, id: &str) -> bool {
    gateway.fetch(&format!("/v1/transactions/{id}"))["checks"].as_u64() > Some(0)
}
