//! Bans, disconnects and the time to delivery, across gateways.

use ringgate_test_support::*;
use serde_json::{Value, json};

use super::pair_on;

#[test]
fn a_ban_reaches_the_other_gateway_with_redis_and_without_and_either_says_why_the_user_left() {
    let mut redis = Redis::new("");
    let [first, second] = pair_on(&redis.url());
    let [mut eve, mut mallory] = ["eve", "mallory"].map(|user| second.log_in(user, "phone"));
    first.call("PUT /v1/users/eve/ban", Value::Null);
    assert_eq!(eve.goodbye().code(), Code::Forbidden);
    let causes =
        |gateway: &Gateway| pluck(gateway.fetch("/v1/users/eve/presence")["disconnects"].as_array().unwrap(), "/cause");
    eventually("the other gateway knows why", || causes(&first) == ["FORBIDDEN"]);
    assert_eq!(causes(&second), ["FORBIDDEN"]);

    // The ban comes a second time through MySQL, after it has been lifted.
    first.call("DELETE /v1/users/eve/ban", Value::Null);
    let mut eve = second.log_in("eve", "phone");
    redis.process.kill();
    first.call("PUT /v1/users/mallory/ban", Value::Null);
    assert_eq!(mallory.goodbye().code(), Code::Forbidden);
    eve.send(1, "user:bob", "").unwrap();
    first.call("PUT /v1/users/eve/ban", json!({"only_sending": true}));
    let mut cids = 2..;
    eventually("she cannot send", || eve.send(cids.next().unwrap(), "user:bob", "") == Err(Code::Forbidden));
}

#[test]
fn a_delivery_on_another_gateway_is_timed_there_with_redis_and_without() {
    let mut redis = Redis::new("");
    let [first, second] = pair_on(&redis.url());
    let (mut ana, mut bob) = (first.log_in("ana", ""), second.log_in("bob", ""));
    for seq in [1, 2] {
        if seq == 2 {
            redis.process.kill();
        }
        ana.send(seq, "user:bob", "").unwrap();
        bob.event(seq);
        second.await_metric("ringgate_delivery_seconds_count", seq);
    }
    assert!((1e-5..600.0).contains(&second.metrics()["ringgate_delivery_seconds_sum"]));
}
