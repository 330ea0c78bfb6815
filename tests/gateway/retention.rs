//! The expiry of messages and inbox entries, and how the retention is set and changed.

use std::fs;
use std::path::Path;

use ringgate_test_support::*;

use crate::MIB;

on_both_stores!(
    a_client_is_told_of_what_has_expired_and_numbers_go_on,
    messages_are_kept_after_their_inbox_entries_have_expired,
    a_gateway_follows_the_stores_retention_and_only_a_command_shortens_it,
);

const DAY_S: i64 = 86_400;

fn messages_are_kept_after_their_inbox_entries_have_expired(store: &str) {
    assert!(Gateway::new(store).started().banner().contains("retention messages forever, inboxes 30d"));
    let gateway = Gateway::new(store).set("store.inbox_retention", "1s").started();
    gateway.log_in("ana", "").send_many(1..=5, "user:bob", number);
    eventually("the entries have expired", || gateway.events("bob").is_empty());
    assert_eq!(gateway.history("bob", "user:ana").len(), 5);
    assert_eq!(gateway.fetch("/v1/users/bob/conversations")["conversations"][0]["unread"], "5");
}

fn a_gateway_follows_the_stores_retention_and_only_a_command_shortens_it(store: &str) {
    let mut gateway = Gateway::new(store).with_faults().set("store.retention", "10y");
    gateway.switches.set(Switch::ClockStepSeconds, -60 * DAY_S);
    gateway.start();
    gateway.log_in("ana", "").send_many(1..=50, "user:bob", number);
    gateway.stop();
    gateway.switches.set(Switch::ClockStepSeconds, 0);

    let mut gateway = gateway.unset("store.retention").started();
    assert!(gateway.banner().contains("retention messages 10years, inboxes 30d"));
    gateway.log_in("ana", "").send(51, "user:bob", "recent").unwrap();
    gateway.stop();
    let mut gateway = gateway.set("store.retention", "30d");
    assert!(!gateway.try_start() && gateway.log().contains("run `ringgate store set-retention`"));
    let (code, _, said) = gateway.run(&["store", "set-retention"]);
    assert!(code == 1 && said.contains("50 messages and 100 inbox entries will go"), "{said}");
    let mut gateway = gateway.unset("store.retention").started();
    assert_eq!(gateway.history("bob", "user:ana").len(), 51);
    gateway.stop();

    assert_eq!(gateway.run(&["store", "set-retention", "30d", "--yes"]).0, 0);
    let mut gateway = gateway.set("store.retention", "30d").started();
    assert_eq!(gateway.history("bob", "user:ana"), ["recent"]);
    gateway.stop();
    let gateway = gateway.set("store.retention", "forever").started();
    assert!(gateway.banner().contains("retention messages forever"));
    assert_eq!(gateway.history("bob", "user:ana"), ["recent"]);
}

#[test]
fn a_fleet_has_one_retention() {
    let [first, second] = Gateway::fleet().1;
    let first = first.set("store.retention", "30d").started();
    first.log_in("ana", "").send(1, "user:bob", "kept").unwrap();
    let mut second = second.set("store.retention", "30m");
    assert!(
        !second.try_start()
            && second.log().contains("store.retention is 30m, which is shorter than the store's own 30d")
    );
    assert_eq!(second.run(&["store", "set-retention", "1s", "--yes"]).0, 0);
    eventually("the running gateway follows", || first.history("bob", "user:ana").is_empty());
}

fn a_client_is_told_of_what_has_expired_and_numbers_go_on(store: &str) {
    let mut gateway = Gateway::new(store).set("store.retention", "1s").started();
    gateway.log_in("ana", "").send_many(1..=5, "user:bob", number);
    eventually("they have expired", || gateway.events("bob").is_empty());
    gateway.crash_and_restart();
    let mut bob = gateway.greet(wire::Hello { cursor: Some(2), ..hello("bob", "") });
    assert_eq!((bob.welcome().head, bob.next()), (5, Down::Synced(wire::Synced { seq: 5, prev_seq: 2 })));
    let listed = &gateway.fetch("/v1/users/bob/conversations")["conversations"][0];
    assert!(listed["unread"] == "0" && listed["last"].is_null());

    let mut ana = gateway.log_in("ana", "");
    ana.say(send(6, Some(5), "user:bob", "6"));
    assert_eq!(bob.event(6).position, 6);
}

/// Stores 100 MiB that do not compress.
fn flood(gateway: &Gateway) {
    let text: String = std::iter::repeat_with(fastrand::alphanumeric).take(64 << 10).collect();
    gateway.log_in("ana", "").send_many(1..=1600, "user:bob", |_| text.clone());
}

fn bytes_in(path: &Path) -> u64 {
    let inside = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| bytes_in(&entry.path()));
    inside.sum::<u64>() + fs::metadata(path).map_or(0, |found| std::os::unix::fs::MetadataExt::blocks(&found) * 512)
}

#[test]
fn the_embedded_store_gives_the_disk_back_beside_live_traffic() {
    let mut gateway = Gateway::new("auto").set("limits.rate", 0).started();
    flood(&gateway);
    gateway.stop();
    let tables = gateway.path("ringgate-data/store/tables");
    assert!(bytes_in(&tables) > 60 * MIB);

    assert_eq!(gateway.run(&["store", "set-retention", "2s", "--yes"]).0, 0);
    gateway.start();
    let (mut cy, mut cid) = (gateway.log_in("cy", ""), 0);
    eventually("the space is free", || {
        cid += 1;
        assert_eq!(cy.send(cid, "user:dee", "").unwrap().position, cid);
        bytes_in(&tables) < MIB && bytes_in(&gateway.path("ringgate-data")) < 2 * MIB
    });
}

#[test]
fn mysql_loses_the_rows_beside_live_traffic() {
    let (server, database) = (Mysql::shared(), Mysql::shared().database());
    let gateway = Gateway::on(server.url(&database)).set("store.retention", "2s").set("limits.rate", 0).started();
    gateway.api("POST /v1/messages", "Idempotency-Key: k\r\n", r#"{"to": "user:bob", "text": ""}"#);
    gateway.log_in("ana", "").send_many(1..=3000, "user:bob", number);
    let (mut cy, mut cid) = (gateway.log_in("cy", ""), 0);
    let left =
        ["im_message_send WHERE msg_from <> 'cy'", "im_message_receive WHERE msg_from <> 'cy'", "im_idempotency"];
    eventually("the rows are gone", || {
        cid += 1;
        assert_eq!(cy.send(cid, "user:dee", "").unwrap().position, cid);
        left.iter().all(|rows| server.count(&format!("{database}.{rows}")) == 0)
    });
    assert_eq!(gateway.fetch("/v1/users/bob/inbox")["head"], "3001");
}

#[test]
fn a_pass_on_mysql_goes_on_where_it_stood_and_deletes_only_what_has_expired() {
    let (server, database) = (Mysql::shared(), Mysql::shared().database());
    let mut gateway =
        Gateway::sharing(server.url(&database)).set("store.retention", "30d").set("limits.rate", 0).started();
    gateway.log_in("ana", "").send_many(1..=3000, "user:bob", number);
    gateway.stop();
    let count = |rows: &str| server.count(&format!("{database}.{rows}"));
    server.sql(&format!(
        "USE {database}; UPDATE im_message_receive SET store_time = 1 WHERE seq <= 2500; UPDATE im_login SET login = 1;
         DELETE FROM im_sweep; INSERT INTO im_sweep VALUES ('im_message_receive', 1, 9e12, 'ana\\n999')"
    ));
    gateway.start();
    eventually("the passes have ended", || count("im_login") == 0 && count("im_sweep WHERE last_key IS NOT NULL") == 0);
    let left = ["msg_to = 'ana' AND seq <= 999", "seq > 2500", "TRUE"];
    assert_eq!(left.map(|rows| count(&format!("im_message_receive WHERE {rows}"))), [999, 1000, 1999]);

    assert_eq!(gateway.run(&["store", "set-retention", "30d", "--yes"]).0, 0);
    gateway.crash_and_restart();
    eventually("the next pass has begun at once", || count("im_message_receive") == 1000);
    assert_eq!(count("im_message_send"), 3000);
}

#[test]
fn a_welcome_says_for_how_long_repeats_are_recognised() {
    let gateway = Gateway::new("auto").set("store.inbox_retention", "7d").started();
    assert_eq!(gateway.greet(hello("ana", "")).welcome().repeat_window_ms, 7 * 86_400_000);
}
