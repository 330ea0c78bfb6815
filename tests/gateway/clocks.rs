//! A wall clock that is wrong for a while.

use ringgate_test_support::*;
use serde_json::json;

on_both_stores!(a_wrong_clock_destroys_nothing_and_hides_nothing);

const DAY_S: i64 = 86_400;

fn a_wrong_clock_destroys_nothing_and_hides_nothing(store: &str) {
    let mut gateway = Gateway::new(store).with_faults().set("store.retention", "30d");
    // The store is made while the clock is behind. After that the clock steps, with and without a restart.
    let steps = [(-90, true), (0, false), (-90, false), (0, true), (400, false), (0, false), (400, true), (0, true)];
    let mut texts = Vec::new();
    for (days, restarts) in steps {
        gateway.switches.set(Switch::ClockStepSeconds, days * DAY_S);
        match restarts {
            true if texts.is_empty() => gateway.start(),
            true => gateway.crash_and_restart(),
            false => {}
        }
        texts.push(format!("{} at {days} days", texts.len()));
        gateway.call("POST /v1/messages", json!({"from": "ana", "to": "user:bob", "text": texts.last()}));
        assert_eq!(gateway.history("bob", "user:ana"), texts);
        assert_eq!(pluck(&gateway.events("bob"), "/message/text"), texts);
    }
    assert_eq!(gateway.fetch("/v1/users/bob/conversations")["conversations"][0]["unread"], "8");
}

/// Under a wall clock, these would stay for a year, or not be seen at all.
#[test]
fn what_was_sent_under_a_wrong_clock_expires_on_time() {
    let gateway = Gateway::new("auto").with_faults().set("store.retention", "2s").started();
    for days in [400, -90] {
        gateway.switches.set(Switch::ClockStepSeconds, days * DAY_S);
        gateway.call("POST /v1/messages", json!({"to": "user:bob", "text": ""}));
    }
    gateway.switches.set(Switch::ClockStepSeconds, 0);
    eventually("both have expired", || gateway.history("bob", "system").is_empty());
}
