//! Messages, posts and signals between gateways: through Redis alone, and through MySQL alone.

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use serde_json::json;

use super::*;

const SENT: &str = "ringgate_notices_sent_total";

#[test]
fn redis_carries_everything_to_the_gateways_that_need_it_and_to_no_other() {
    let (database, gateways) = Gateway::fleet();
    let [one, other, bystander] = started(gateways);
    // The trigger empties the notices in MySQL, so that only Redis can carry them.
    Mysql::shared().sql(&format!(
        "CREATE TRIGGER {database}.mute BEFORE INSERT ON {database}.im_commit FOR EACH ROW SET NEW.notices = ''"
    ));
    one.set_group("g", ["ana", "bob", "小明"]);
    let (mut ana, mut cy) = (subscriber(&one, "ana"), bystander.log_in("cy", ""));
    let [mut bob, mut ming] = ["bob", "小明"].map(|user| subscriber(&other, user));
    let (mut tablet, sent) = (other.log_in("bob", "tablet"), one.metric(SENT));

    let large = "x".repeat(60_000);
    ana.send(1, "user:bob", "small").unwrap();
    ana.send(2, "user:bob", &large).unwrap();
    ana.send(3, "group:g", "all").unwrap();
    for bob in [&mut bob, &mut tablet] {
        assert_eq!([2, 3, 4].map(|seq| text_of(&bob.event(seq)).to_owned()), ["small", &large, "all"]);
    }
    assert_eq!(ming.event(2).cid, 3);
    eventually("each was sent once", || one.metric(SENT) >= sent + 4);
    bob.ask(Up::Read(wire::Read { conversation: "user:ana".into(), position: 2 })).unwrap();
    while !matches!(ana.next(), Down::Event(wire::Event { kind: Some(wire::event::Kind::Receipt(_)), .. })) {}
    tablet.note(5);

    ana.send(4, "channel:news", "post").unwrap();
    expect_post(&mut ming, 1);
    for to in ["user:小明", "group:g", "channel:news"] {
        ana.say(signal(to, "typing"));
        expect_signal(&mut ming, "ana", to);
        bystander.call("POST /v1/signals", json!({"to": to, "text": "from the backend"}));
        expect_signal(&mut ming, "", to);
    }
    ming.assert_quiet();
    cy.assert_quiet();
    // Three more signals and the post, for one gateway each. The memberships may have been counted late.
    eventually("all are counted", || one.metric(SENT) >= sent + 8);
    assert!(one.metric(SENT) <= 8 + 2, "{}", one.metric(SENT));
}

#[test]
fn a_last_message_whose_notice_is_dropped_arrives_with_no_more_traffic() {
    let redis = Redis::new("");
    let [one, other] = pair_on(&redis.url());
    let (mut ana, mut bob) = (one.log_in("ana", ""), subscriber(&other, "bob"));
    for place in ["*:user:bob", "*:channel:news"] {
        let [key]: [String; 1] = redis.command::<Vec<_>>(&["KEYS", place]).try_into().unwrap();
        redis.command::<()>(&["DEL", &key]);
    }
    ana.send(1, "user:bob", "last").unwrap();
    assert_eq!(text_of(&bob.event(1)), "last");
    one.call("POST /v1/messages", json!({"to": "channel:news", "text": ""}));
    expect_post(&mut bob, 1);
    one.call("POST /v1/users/bob/revoke", json!({}));
    assert_eq!((bob.goodbye().code(), one.metric(SENT)), (Code::Revoked, 0));
}

#[test]
fn what_a_gateway_stored_before_it_died_arrives_while_redis_hangs() {
    let redis = Redis::new("");
    let [mut one, other] = pair_on(&redis.url());
    let members: Vec<_> = (0..1999).map(|number| format!("{number:0128}")).chain(["zed".into()]).collect();
    ["g", "h"]
        .into_iter()
        .for_each(|group| one.set_group(group, members.iter().map(|user| user.replacen('0', group, 1))));
    let mut zed = other.log_in("zed", "");
    redis.process.signal(SIGSTOP);
    let mut bob = other.log_in("bob", "");
    // More inboxes than one row holds.
    let messages = ["group:g", "group:h", "user:bob"].map(|to| json!({"to": to, "text": "last words"}));
    one.call("POST /v1/messages/batch", json!({"messages": messages}));
    one.kill();
    assert_eq!(
        [bob.event(1), zed.event(3), zed.event(4)].map(|message| message.to),
        ["user:bob", "group:g", "group:h"]
    );
    other.await_metric(ROUTES_UP, 0);
    assert_eq!(other.get("/readyz").0, 200);
    redis.process.signal(SIGCONT);
    other.await_metric(ROUTES_UP, 1);
}

#[test]
fn posts_through_every_gateway_at_once_reach_every_subscriber_in_order() {
    let gateways: [_; 3] = started(Gateway::fleet().1);
    let mut readers: Vec<_> = (0..9).map(|number| subscriber(&gateways[number % 3], &format!("u{number}"))).collect();
    std::thread::scope(|scope| {
        for gateway in &gateways {
            let post = || gateway.call("POST /v1/messages", json!({"to": "channel:news", "text": ""}));
            scope.spawn(move || (0..50).for_each(|_| _ = post()));
        }
    });
    for reader in &mut readers {
        (1..=150).for_each(|position| expect_post(reader, position));
        reader.assert_quiet();
    }
}

#[test]
fn a_gateway_that_has_missed_commits_makes_its_clients_log_in_again() {
    let (database, gateways) = Gateway::fleet();
    let [one, other] = started(gateways);
    let mut bob = other.log_in("bob", "");
    other.signal(SIGSTOP);
    eventually("it is stopped", || other.is_stopped());
    one.log_in("ana", "").send(1, "user:cy", "").unwrap();
    Mysql::shared().sql(&format!("DELETE FROM {database}.im_commit"));
    other.signal(SIGCONT);
    assert_eq!(bob.goodbye().code(), Code::Unavailable);
    other.await_log("too long past");
}

#[test]
fn a_new_epoch_reaches_the_whole_fleet_which_then_goes_on() {
    let [one, other] = started(Gateway::fleet().1);
    let peers = [one.log_in("ana", ""), other.log_in("bob", "")];
    assert_eq!(one.run(&["store", "new-epoch"]).0, 0);
    assert_eq!(peers.map(|mut peer| peer.goodbye().code()), [Code::Unavailable; 2]);
    let (mut ana, mut bob) = (one.log_in("ana", ""), other.log_in("bob", ""));
    ana.send(1, "user:bob", "").unwrap();
    bob.event(1);
    [&one, &other].into_iter().for_each(|gateway| eventually("it has a new term", || gateway.metric(RESETS) > 1));
    await_devices(&one, "bob", &["default"]);
}

#[test]
fn a_restore_that_lacks_only_the_batches_of_a_dead_gateway_is_noticed() {
    let (database, gateways) = Gateway::fleet();
    let [mut one, mut other] = started(gateways);
    let sql = |statements: &str| Mysql::shared().sql(&format!("USE {database}; {statements}"));
    sql("CREATE TABLE old AS SELECT * FROM im_committer");
    one.log_in("ana", "").send(1, "user:bob", "lost").unwrap();
    one.kill();
    assert_eq!(other.events("bob").len(), 1);
    // Its witness is written with each renewal.
    let renewals = || sql("SELECT MAX(lease_until) FROM im_committer");
    for _ in 0..2 {
        let before = renewals();
        eventually("it has renewed its lease", || renewals() != before);
    }
    other.kill();
    sql("REPLACE INTO im_committer SELECT * FROM old");
    assert!(!other.try_start() && other.log().contains("gone back in time"));
}

#[test]
fn a_gateway_drops_its_cached_members_when_another_changes_the_group() {
    let [one, other] = started(Gateway::fleet().1);
    one.set_group("g", ["ana", "bob"]);
    let mut ana = other.log_in("ana", "");
    ana.say(signal("group:g", "typing"));
    ana.ask(Up::ListConversations(Default::default())).unwrap();
    one.set_group("g", ["bob"]);
    // The membership event follows the notice, so by then the cache has been dropped.
    while !matches!(ana.next(), Down::Event(event) if event.seq == 2) {}
    assert_eq!(ana.ask(signal("group:g", "typing")), Err(Code::Forbidden));
}
