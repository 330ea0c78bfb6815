//! Read positions and unread counts.

use ringgate_test_support::*;
use serde_json::{Value, json};

on_both_stores!(only_a_read_passes_other_peoples_messages);

fn only_a_read_passes_other_peoples_messages(store: &str) {
    let gateway = Gateway::new(store).started();
    let listed = |user: &str, field: &str| {
        gateway.fetch(&format!("/v1/users/{user}/conversations"))["conversations"][0][field].take()
    };
    gateway.log_in("buyer", "").send_many(1..=3, "user:seller", number);
    gateway.log_in("seller", "").send(1, "user:buyer", "queued while offline").unwrap();
    gateway.call("POST /v1/messages", json!({"from": "seller", "to": "user:buyer", "text": "from the backend"}));
    gateway
        .call("POST /v1/messages", json!({"from": "seller", "to": "user:buyer", "text": "scheduled", "delay_ms": 1}));
    eventually("the scheduled one is stored", || listed("buyer", "unread") == "3");
    assert_eq!([listed("seller", "unread"), listed("buyer", "peer_read")], ["3", "0"]);

    for (position, unread, read) in [(json!(1), "2", "1"), (json!("4"), "0", "4"), (Value::Null, "0", "6")] {
        gateway.call("POST /v1/users/seller/read", json!({"conversation": "user:buyer", "position": position}));
        assert_eq!([listed("seller", "unread"), listed("buyer", "peer_read")], [unread, read]);
    }
    assert_eq!(pluck(&gateway.events("buyer"), "/receipt/position"), ["1", "4", "6"]);
    for (body, status) in
        [(r#"{"conversation": "channel:c"}"#, 400), (r#"{"conversation": "group:g"}"#, 403), ("{}", 400)]
    {
        assert_eq!(gateway.api("POST /v1/users/seller/read", "", body).0, status, "{body}");
    }
}
