//! Banning a user, from everything or from sending.

use ringgate_test_support::*;
use serde_json::{Value, json};

on_both_stores!(
    a_ban_ends_connections_and_holds_against_new_tokens_through_a_crash,
    a_ban_from_sending_holds_through_an_upgrade_and_ends_by_itself,
    bans_are_listed_in_pages_without_those_that_were_lifted,
);

fn a_ban_ends_connections_and_holds_against_new_tokens_through_a_crash(store: &str) {
    let mut gateway = Gateway::new(store).started();
    let [mut phone, mut laptop] = ["phone", "laptop"].map(|device| gateway.log_in("eve", device));
    let mut ana = gateway.log_in("ana", "");
    let ban = gateway.call("PUT /v1/users/eve/ban", json!({"reason": "spam\n'); --"}));
    assert_eq!((&ban["until_ms"], &ban["only_sending"]), (&Value::Null, &json!(false)));
    for goodbye in [phone.goodbye(), laptop.goodbye()] {
        assert!(
            goodbye.code() == Code::Forbidden
                && goodbye.advice() == wire::Advice::Stop
                && !goodbye.reason.contains("spam")
        );
    }
    ana.assert_quiet();
    gateway.await_log(r#"method=PUT path="/v1/users/eve/ban""#);
    assert!(!gateway.log().contains("\n'); --"));

    gateway.crash_and_restart();
    assert_eq!(gateway.greet(hello("eve", "new")).goodbye().code(), Code::Forbidden);
    assert_eq!(gateway.fetch("/v1/users/eve/ban"), ban);
    for _ in 0..2 {
        gateway.call("DELETE /v1/users/eve/ban", Value::Null);
    }
    assert_eq!(gateway.api("GET /v1/users/eve/ban", "", "").0, 404);
    gateway.log_in("eve", "phone").send(1, "user:ana", "sorry").unwrap();
    gateway.await_log(r#"method=DELETE path="/v1/users/eve/ban""#);
}

fn a_ban_from_sending_holds_through_an_upgrade_and_ends_by_itself(store: &str) {
    let mut gateway = Gateway::new(store).with_faults().started();
    let [mut eve, mut ana] = ["eve", "ana"].map(|user| gateway.log_in(user, ""));
    eve.send(1, "user:bob", "before").unwrap();
    gateway.call("PUT /v1/users/eve/ban", json!({"only_sending": true, "until_ms": unix_us() / 1000 + 3_600_000}));
    gateway.upgrade();
    assert!(eve.send(1, "user:bob", "before").unwrap().duplicate);
    assert_eq!(eve.send(2, "user:bob", "during"), Err(Code::Forbidden));
    assert_eq!(eve.ask(signal("user:ana", "")), Err(Code::Forbidden));
    assert_eq!(gateway.log_in("eve", "other").send(1, "user:bob", ""), Err(Code::Forbidden));
    ana.send(1, "user:eve", "you can still read").unwrap();
    assert_eq!(eve.event(2).from, "ana");

    gateway.switches.set(Switch::ClockStepSeconds, 3601);
    eve.send(2, "user:bob", "after").unwrap();
    assert_eq!(gateway.fetch("/v1/bans")["bans"], json!([]));
}

#[test]
fn a_ban_whose_commit_was_in_doubt_takes_effect_unasked() {
    let gateway = Gateway::new("auto").with_faults().started();
    let mut eve = gateway.log_in("eve", "");
    gateway.switches.set(Switch::FailSyncs, 1);
    assert_eq!(gateway.api("PUT /v1/users/eve/ban", "", "").0, 503);
    gateway.switches.set(Switch::FailSyncs, 0);
    assert_eq!(eve.goodbye().code(), Code::Forbidden);
}

fn bans_are_listed_in_pages_without_those_that_were_lifted(store: &str) {
    let gateway = Gateway::new(store).started();
    for user in ["a", "B", "b", "b ", "c", "小明"] {
        gateway.call(&format!("PUT /v1/users/{}/ban", escaped(user)), Value::Null);
    }
    gateway.call("DELETE /v1/users/c/ban", Value::Null);
    let page = |after: &str| {
        let page = gateway.fetch(&format!("/v1/bans?limit=3&page={}", escaped(after)));
        (pluck(page["bans"].as_array().unwrap(), "/user").join("|"), page["next"].as_str().unwrap().to_owned())
    };
    assert_eq!([page(""), page("b")], [("B|a|b".into(), "b".into()), ("b |小明".into(), String::new())]);
}

#[test]
fn a_bad_ban_is_refused_with_the_name_of_its_field() {
    let gateway = Gateway::new("auto").started();
    for (body, field) in [
        (json!({"until_ms": 60_000}), "until_ms: it has passed"),
        (json!({"until_ms": unix_us() / 1_000_000 + 60}), "until_ms: this looks like seconds"),
        (json!({"until_ms": u64::MAX}), "until_ms: it is over ten years"),
        (json!({"reason": "x".repeat(1025)}), "reason: it has 1025 bytes"),
        (json!({"only_sending": "yes"}), "only_sending"),
        (json!({"until": 1}), "until"),
    ] {
        let (status, answer) = gateway.api("PUT /v1/users/eve/ban", "", body.to_string());
        assert!(status == 400 && answer["reason"].as_str().unwrap().starts_with(field), "{answer}");
    }
    gateway.log_in("eve", "");
}
