//! Queues, their tasks, and delayed messages.

use std::collections::BTreeSet;

use ringgate_test_support::*;
use serde_json::{Value, json};

on_both_stores!(
    a_task_is_confirmed_and_called_back_when_due_also_after_a_kill,
    a_failing_task_is_tried_again_then_dead_and_can_be_revived,
    a_cancellation_either_stops_a_task_or_is_refused,
    a_destination_that_hangs_or_fails_holds_up_no_other,
    deleting_a_queue_cancels_its_tasks,
    delayed_messages_are_stored_once_through_kills,
    what_is_finished_expires_and_what_is_waiting_does_not,
    nothing_is_stranded_by_a_clock_that_was_ahead,
);

const HOUR_MS: u64 = 3_600_000;

fn a_task_is_confirmed_and_called_back_when_due_also_after_a_kill(store: &str) {
    let (mut gateway, backend) = (Gateway::new(store).started(), Receiver::new());
    let urls = json!({"message_callback_url": backend.url("/due"), "confirm_callback_url": backend.url("/confirm")});
    gateway.call("PUT /v1/queues/a%2Fb", urls);
    let far = gateway.add_task("a%2Fb", "far", HOUR_MS);
    let body = json!({"message": "\"é\u{0}", "delay_ms": "2000", "confirm_id": 9007199254740993_u64}).to_string();
    let post = |gateway: &Gateway| gateway.api("POST /v1/queues/a%2Fb/tasks", "Idempotency-Key: k\r\n", &body).1;
    let (before_ms, first) = (unix_us() / 1000, post(&gateway));
    assert!(digits(&first["due_ms"]) >= before_ms + 2000);
    let confirmed = json!({"queue": "a/b", "task": first["task"], "confirm_id": "9007199254740993"});
    assert!(backend.await_calls("/confirm", 2).iter().any(|call| call.json() == confirmed));

    gateway.crash_and_restart();
    let call = backend.await_calls("/due", 1).remove(0);
    let expected = json!({"queue": "a/b", "task": first["task"], "message": "\"é\u{0}", "confirm_id": "9007199254740993", "due_ms": first["due_ms"]});
    assert!(call.json() == expected && call.lateness_us() >= 0, "{call:?}");
    gateway.await_task(first["task"].as_str().unwrap(), "done");
    assert_eq!(post(&gateway), json!({"task": first["task"], "due_ms": first["due_ms"], "duplicate": true}));
    let counts = &gateway.fetch("/v1/queues")["queues"][0]["counts"];
    assert_eq!(*counts, json!({"waiting": 1, "dead": 0, "done": 1, "cancelled": 0}));
    assert_eq!(gateway.listed_tasks("state=waiting"), [far]);
}

fn a_failing_task_is_tried_again_then_dead_and_can_be_revived(store: &str) {
    let gateway = Gateway::new(store).set("callbacks.attempts", 3).set("callbacks.backoff", "50ms").started();
    let backend = Receiver::new();
    gateway.put_queue("q", backend.url("/307?secret"));
    gateway.put_queue("q", backend.url("/307"));
    let task = gateway.add_task("q", "hi", 0);
    let dead = gateway.await_task(&task, "dead");
    assert!(dead["attempts"] == 3 && dead["message"] == "hi" && dead["reason"].as_str().unwrap().contains("redirect"));
    let calls = backend.calls("/307");
    assert!(calls[1].unix_us - calls[0].unix_us >= 49_000 && calls[2].unix_us - calls[1].unix_us >= 99_000);
    assert_eq!(calls.iter().map(|call| &call.headers["webhook-id"]).collect::<BTreeSet<_>>().len(), 1);
    assert_eq!((gateway.listed_tasks("state=dead&queue=q"), backend.count("/moved")), (vec![task.clone()], 0));
    gateway.await_metric("ringgate_tasks_dead_total", 1);
    gateway.await_log(&task);
    assert!(!gateway.log().contains("/307"));

    gateway.put_queue("q", backend.url("/ok"));
    assert_eq!(gateway.call(&format!("POST /v1/tasks/{task}/retry"), Value::Null)["state"], "waiting");
    gateway.await_task(&task, "done");
    let statuses = [format!("POST /v1/tasks/{task}/retry"), format!("DELETE /v1/tasks/{task}")];
    assert_eq!((statuses.map(|line| gateway.api(&line, "", "").0), backend.count("/ok")), ([409; 2], 1));
}

fn a_cancellation_either_stops_a_task_or_is_refused(store: &str) {
    let (gateway, backend) = (Gateway::new(store).started(), Receiver::new());
    gateway.put_queue("q", backend.url("/due"));
    let cancel = |task: &String| gateway.api(&format!("DELETE /v1/tasks/{task}"), "", "").0;
    let mut too_late = BTreeSet::new();
    for delay_ms in (0..100).map(|turn| turn % 10).chain([2500, HOUR_MS]) {
        let task = gateway.add_task("q", "", delay_ms);
        match cancel(&task) {
            200 => assert_eq!(cancel(&task), 200),
            409 if delay_ms < HOUR_MS => _ = too_late.insert(task),
            status => panic!("{status}"),
        }
    }
    too_late.insert(gateway.add_task("q", "last", 2600));
    eventually("none waits", || gateway.fetch("/v1/queues/q")["counts"]["waiting"] == 0);
    let called: Vec<_> = backend.calls("/due").iter().map(Callback::json).collect();
    assert_eq!(BTreeSet::from_iter(pluck(&called, "/task")), too_late);
}

fn a_destination_that_hangs_or_fails_holds_up_no_other(store: &str) {
    let (gateway, backend) = (Gateway::new(store).set("callbacks.timeout", "1h").started(), Receiver::new());
    for queue in ["hang", "500"] {
        gateway.put_queue(queue, backend.url(&format!("/{queue}")));
        gateway.add_tasks(queue, [0; 1000]);
        backend.await_calls(&format!("/{queue}"), 10);
    }
    gateway.put_queue("ok", backend.url("/ok"));
    gateway.add_tasks("ok", 0..200);
    backend.await_calls("/ok", 200);
    gateway.log_in("ana", "").send(1, "user:bob", "hi").unwrap();
    assert!(backend.count("/hang") <= 64);
}

fn deleting_a_queue_cancels_its_tasks(store: &str) {
    let (gateway, backend) = (Gateway::new(store).started(), Receiver::new());
    ["q", "other"].into_iter().for_each(|queue| gateway.put_queue(queue, backend.url("/due")));
    gateway.add_tasks("q", [HOUR_MS; 700]);
    let kept = gateway.add_task("other", "", HOUR_MS);
    assert_eq!(gateway.call("DELETE /v1/queues/q", Value::Null)["counts"]["cancelled"], 700);
    assert_eq!((gateway.listed_tasks("state=cancelled&queue=q").len(), gateway.listed_tasks("").len()), (700, 701));
    assert_eq!((gateway.listed_tasks("state=waiting"), gateway.api("GET /v1/queues/q", "", "").0), (vec![kept], 404));
    gateway.put_queue("q", backend.url("/due"));
    gateway.add_task("q", "anew", 0);
    assert_eq!(backend.await_calls("/due", 1)[0].json()["message"], "anew");
}

fn delayed_messages_are_stored_once_through_kills(store: &str) {
    let mut gateway = Gateway::new(store).started();
    gateway.set_group("g", ["bob"]);
    let orphan = gateway.call("POST /v1/messages", json!({"to": "group:g", "text": "", "delay_ms": HOUR_MS}));
    let start_ms = unix_us() / 1000 + 300;
    let messages = (0..500)
        .map(|n| json!({"to": "user:bob", "from": "ana", "text": number(n), "deliver_at_ms": start_ms + n * 4}));
    let batch = gateway.call("POST /v1/messages/batch", json!({"messages": messages.collect::<Vec<_>>()}));
    for count in [50, 200] {
        eventually("some are stored", || gateway.events("bob").len() > count);
        gateway.crash_and_restart();
    }
    let last = gateway.await_task(batch["results"][499]["task"].as_str().unwrap(), "done");
    let stored: Vec<_> = gateway.events("bob").into_iter().skip(1).map(|event| event["message"].clone()).collect();
    assert_eq!((pluck(&stored, "/text"), &last["id"]), ((0..500).map(number).collect(), &stored[499]["id"]));
    assert!((0..).zip(&stored).all(|(n, message)| digits(&message["time_ms"]) >= start_ms + n * 4));
    assert_eq!(
        gateway.call(&format!("DELETE /v1/tasks/{}", digits(&orphan["task"])), Value::Null)["state"],
        "cancelled"
    );
}

fn what_is_finished_expires_and_what_is_waiting_does_not(store: &str) {
    let (gateway, backend) = (Gateway::new(store).set("store.retention", "1s").started(), Receiver::new());
    gateway.put_queue("q", backend.url("/due"));
    let (waiting, done) = (gateway.add_task("q", "", HOUR_MS), gateway.add_task("q", "", 0));
    eventually("it has expired", || gateway.api(&format!("GET /v1/tasks/{done}"), "", "").0 == 404);
    assert_eq!((gateway.listed_tasks("queue=q"), backend.count("/due")), (vec![waiting], 1));
}

fn nothing_is_stranded_by_a_clock_that_was_ahead(store: &str) {
    let backend = Receiver::answering(|_| Some((200, r#"{"state": "commit"}"#.into())));
    let mut gateway = Gateway::new(store).set("transactions.first_check", "2s").with_faults().started();
    gateway.put_queue("q", backend.url("/due"));
    gateway.switches.set(Switch::ClockStepSeconds, 90 * 86_400);
    let (soon, late) = (gateway.add_task("q", "", 2000), gateway.add_task("q", "", HOUR_MS));
    gateway.call("POST /v1/messages", json!({"to": "user:bob", "text": "delayed", "delay_ms": 2000}));
    let half = json!({"check_url": backend.url("/check"), "messages": [{"to": "user:cy", "text": "checked"}]});
    gateway.call("PUT /v1/transactions/t", half);
    gateway.kill();
    gateway.switches.set(Switch::ClockStepSeconds, 0);
    gateway.start();
    gateway.await_task(&soon, "done");
    eventually("both are stored", || gateway.texts("bob") == ["delayed"] && gateway.texts("cy") == ["checked"]);
    assert_eq!(gateway.listed_tasks("state=waiting"), [&late[..]]);
    gateway.switches.set(Switch::ClockStepSeconds, 3610);
    gateway.await_task(&late, "done");
}

#[test]
fn a_backend_that_refuses_the_timestamps_of_a_wrong_clock_kills_no_task() {
    let backend = Receiver::writing(|call| {
        let is_timely = call.headers["webhook-timestamp"].parse::<u64>().unwrap().abs_diff(unix_us() / 1_000_000) < 300;
        let date = format!("Date: {}\r\n", httpdate::fmt_http_date(std::time::SystemTime::now()));
        Some(http_answer(if is_timely { 200 } else { 400 }, &date, ""))
    });
    let gateway = Gateway::new("auto").set("callbacks.attempts", 2).set("callbacks.backoff", "10ms");
    let gateway = gateway.with_faults().started();
    gateway.put_queue("q", backend.url("/due"));
    for step_s in [-86_400, 86_400] {
        gateway.switches.set(Switch::ClockStepSeconds, step_s);
        let task = gateway.add_task("q", "", 0);
        backend.await_calls("/due", backend.count("/due") + 4);
        gateway.switches.set(Switch::ClockStepSeconds, 0);
        gateway.await_task(&task, "done");
    }
    gateway.await_log("one of the two clocks is wrong");
}

#[test]
fn a_2xx_is_a_success_however_its_body_ends() {
    let heads = ["200 OK", "202 Accepted\r\nContent-Length: 9", "200 OK\r\nTransfer-Encoding: chunked"];
    let gateway = Gateway::new("auto").set("callbacks.timeout", "1h").started();
    for head in heads {
        let backend = Receiver::writing(move |_| Some(format!("HTTP/1.1 {head}\r\n\r\n")));
        gateway.put_queue("q", backend.url("/due"));
        let done = gateway.await_task(&gateway.add_task("q", "", 0), "done");
        assert_eq!((&done["attempts"], backend.count("/due")), (&json!(1), 1), "{head}");
    }
}

#[test]
fn a_retry_waits_for_retry_after() {
    let gateway = Gateway::new("auto").set("callbacks.backoff", "1ms").started();
    let backend = Receiver::writing(|_| Some(http_answer(429, "Retry-After: 1\r\n", "")));
    gateway.put_queue("q", backend.url("/due"));
    gateway.add_task("q", "", 0);
    let calls = backend.await_calls("/due", 2);
    assert!(calls[1].unix_us - calls[0].unix_us >= 999_000);
}

#[test]
fn a_step_of_the_wall_clock_brings_a_task_and_a_lost_group_makes_it_dead() {
    let gateway = Gateway::new("auto").with_faults().started();
    gateway.set_group("g", ["bob"]);
    let answer = gateway.call("POST /v1/messages", json!({"to": "group:g", "text": "hi", "delay_ms": HOUR_MS}));
    gateway.call("DELETE /v1/groups/g", Value::Null);
    gateway.switches.set(Switch::ClockStepSeconds, 3600);
    let task = answer["task"].as_str().unwrap();
    assert!(gateway.await_task(task, "dead")["reason"].as_str().unwrap().contains("no group"));
    gateway.set_group("g", ["cy"]);
    gateway.call(&format!("POST /v1/tasks/{task}/retry"), Value::Null);
    assert_eq!(gateway.await_task(task, "done")["position"], "1");
}

#[test]
fn two_gateways_on_one_database_run_each_task_once_and_take_over_from_each_other() {
    let (url, backend) = (Mysql::shared().url(&Mysql::shared().database()), Receiver::new());
    let [mut one, other] = [(); 2].map(|()| Gateway::sharing(url.clone()).started());
    one.put_queue("q", backend.url("/due"));
    for delay_ms in 0..100 {
        [&one, &other].into_iter().for_each(|gateway| _ = gateway.add_task("q", "", delay_ms * 3));
    }
    eventually("all are done", || other.fetch("/v1/queues/q")["counts"]["done"] == 200);
    assert_eq!(backend.count("/due"), 200);
    let task = one.add_task("q", "", 1000);
    one.kill();
    other.await_task(&task, "done");
}

#[test]
fn bad_input_names_its_field_and_stores_nothing() {
    let gateway = Gateway::new("auto").set("limits.body", 100).started();
    gateway.put_queue("q", "http://127.0.0.1:1/");
    let (tasks, half) = ("POST /v1/queues/q/tasks", "PUT /v1/transactions/t");
    let delayed = |delay: Value| json!({"message": "", "delay_ms": delay});
    let check_url = "http://127.0.0.1:1/";
    let cases = [
        (tasks, delayed(json!(-1)), 400, "delay_ms"),
        (tasks, delayed(json!(i64::MAX)), 400, "delay_ms"),
        (tasks, delayed(json!(1e30)), 400, "delay_ms"),
        (tasks, delayed(json!(0.5)), 400, "delay_ms"),
        (tasks, delayed(json!("soon")), 400, "delay_ms"),
        (tasks, json!({"message": ""}), 400, "delay_ms"),
        (tasks, json!({"message": {}, "delay_ms": 0}), 400, "message"),
        (tasks, json!({"message": "x".repeat(101), "delay_ms": 0}), 413, "message"),
        ("POST /v1/queues/none/tasks", delayed(json!(0)), 404, "queue"),
        ("PUT /v1/queues/r", json!({"message_callback_url": "ftp://example.com"}), 400, "message_callback_url"),
        ("PUT /v1/queues/r", json!({"message_callback_url": check_url, "confirm_callback_url": "x"}), 400, "confirm_"),
        ("POST /v1/messages", json!({"to": "user:a", "text": "", "deliver_at_ms": i64::MAX}), 400, "deliver_at_ms"),
        ("POST /v1/messages", json!({"to": "user:a", "text": "", "deliver_at_ms": 1, "delay_ms": 1}), 400, "not both"),
        ("POST /v1/messages", json!({"to": "group:g", "text": "", "delay_ms": 1}), 404, "group"),
        ("POST /v1/messages", json!({"to": "user:a", "text": "", "deliver_at_ms": 1_800_000_000}), 400, "seconds"),
        ("POST /v1/signals", json!({"to": "user:a", "text": "", "delay_ms": 1}), 400, "delay_ms"),
        (half, json!({"check_url": "", "messages": [{"to": "user:a", "text": ""}]}), 400, "check_url"),
        (half, json!({"check_url": check_url, "messages": null}), 400, "messages, tasks or both"),
        (half, json!({"check_url": check_url, "messages": [{"to": "group:g", "text": ""}]}), 404, "group"),
        (
            half,
            json!({"check_url": check_url, "messages": [{"to": "user:a", "text": "x".repeat(101)}]}),
            413,
            "messages[0]: text",
        ),
        (half, json!({"check_url": check_url, "tasks": [{"queue": "none", "message": ""}]}), 404, "tasks[0]"),
        ("POST /v1/transactions/t/commit", json!({}), 404, "transaction"),
        ("GET /v1/tasks?state=late", json!({}), 400, "state"),
        ("GET /v1/tasks/x", json!({}), 400, "task"),
        ("DELETE /v1/tasks/7", json!({}), 404, "task 7"),
        ("POST /v1/ids/snowflake?count=100001", json!({}), 400, "count"),
        ("POST /v1/ids/segment/a?count=0", json!({}), 400, "count"),
        ("POST /v1/ids/conversation?conversation=bob", json!({}), 400, "conversation"),
    ];
    for (line, body, status, cause) in cases {
        let (got, failure) = gateway.api(line, "", body.to_string());
        assert!(got == status && failure["reason"].as_str().unwrap().contains(cause), "{line} {body}: {got} {failure}");
    }
    assert!(gateway.listed_tasks("").is_empty() && gateway.fetch("/v1/transactions")["transactions"] == json!([]));
    for delay_ms in [(1 << 32) - 1, 1 << 32, 400 * 24 * HOUR_MS] {
        let (before_ms, answer) = (unix_us() / 1000, gateway.call(tasks, delayed(json!(delay_ms))));
        assert!((before_ms..=unix_us() / 1000).contains(&(digits(&answer["due_ms"]) - delay_ms)));
    }
}
