//! Revoking one device, and revoking under a wrong clock.

use std::time::Duration;

use ringgate_test_support::*;
use serde_json::{Value, json};

on_both_stores!(
    a_revoked_device_stays_out_under_any_name,
    a_revocation_dated_tomorrow_is_put_right_by_repeating_it,
    a_revocation_under_a_clock_that_is_behind_undoes_no_other,
);

/// With a token made now, which is refused until the second of a revocation has passed.
fn await_login(gateway: &Gateway, device: &str) {
    eventually("a new token logs in", || matches!(gateway.greet(hello("ana", device)).next(), Down::Welcome(_)));
}

fn a_revoked_device_stays_out_under_any_name(store: &str) {
    let mut gateway = Gateway::new(store).started();
    let old = token("ana", Duration::from_hours(1));
    let with_old = |device: &str| wire::Hello { token: old.clone(), ..live("ana", device) };
    let [mut phone, mut laptop] = ["phone", "laptop"].map(|device| gateway.greet(with_old(device)).synced());
    gateway.call("POST /v1/users/ana/revoke", json!({"device": "phone"}));
    assert_eq!(phone.goodbye().code(), Code::Revoked);
    laptop.assert_quiet();

    gateway.crash_and_restart();
    assert_eq!(gateway.greet(with_old("phone")).goodbye().code(), Code::Revoked);
    assert_eq!(gateway.greet(with_old("laptop")).goodbye().advice(), wire::Advice::NewToken);
    await_login(&gateway, "laptop");
}

fn a_revocation_dated_tomorrow_is_put_right_by_repeating_it(store: &str) {
    let gateway = Gateway::new(store).with_faults().started();
    let old = hello("ana", "phone");
    gateway.switches.set(Switch::ClockStepSeconds, 86_400);
    gateway.call("POST /v1/users/ana/revoke", Value::Null);
    gateway.switches.set(Switch::ClockStepSeconds, 0);
    gateway.call("POST /v1/users/ana/revoke", Value::Null);
    await_login(&gateway, "phone");
    assert_eq!(gateway.greet(old).goodbye().code(), Code::Revoked);
}

fn a_revocation_under_a_clock_that_is_behind_undoes_no_other(store: &str) {
    let gateway = Gateway::new(store).with_faults().started();
    let old = hello("ana", "another");
    gateway.call("POST /v1/users/ana/revoke", json!({"device": "phone"}));
    gateway.switches.set(Switch::ClockStepSeconds, -86_400);
    gateway.call("POST /v1/users/ana/revoke", json!({"device": "tablet"}));
    gateway.switches.set(Switch::ClockStepSeconds, 0);
    assert_eq!(gateway.greet(old).goodbye().advice(), wire::Advice::NewToken);
}
