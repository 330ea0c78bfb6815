//! The backend's large batches on MySQL, which a second writer commits.

use mysql::prelude::Queryable;
use ringgate_test_support::*;
use serde_json::json;

/// Posts a notice to each of 100 users, of whom `user` is one. Returns the status.
fn announce(gateway: &Gateway, user: &str, text: &str) -> u16 {
    let users = (1..100).map(|number| format!("user:reader-{number}")).chain([format!("user:{user}")]);
    let messages = Vec::from_iter(users.map(|to| json!({"to": to, "text": text})));
    gateway.api("POST /v1/messages/batch", "", json!({"messages": messages}).to_string()).0
}

fn on_new_database() -> (String, Gateway) {
    let database = Mysql::shared().database();
    let gateway = Gateway::on(Mysql::shared().url(&database)).started();
    (database, gateway)
}

#[test]
fn a_chat_goes_on_while_an_announcement_waits_and_both_share_an_inbox() {
    let (database, mut gateway) = on_new_database();
    let [mut ana, mut bob] = ["ana", "bob"].map(|user| gateway.log_in(user, ""));
    assert_eq!(announce(&gateway, "bob", "first"), 200);
    assert_eq!(text_of(&bob.event(1)), "first");

    let mut other = Mysql::shared().root();
    let lock =
        format!("BEGIN; SELECT * FROM {database}.im_conversation WHERE conversation = 'system:reader-1' FOR UPDATE");
    other.query_drop(lock).unwrap();
    std::thread::scope(|scope| {
        let announcing = scope.spawn(|| announce(&gateway, "bob", "second"));
        gateway.await_metric("ringgate_commit_queue_depth", 1);
        ana.send(1, "user:bob", "meanwhile").unwrap();
        assert!(!announcing.is_finished());
        drop(other);
        assert_eq!(announcing.join().unwrap(), 200);
    });
    assert_eq!([2, 3].map(|seq| text_of(&bob.event(seq)).to_owned()), ["meanwhile", "second"]);

    // The second writer's lease keeps neither an upgrade nor a restart waiting, and ends when it has no work.
    gateway.upgrade();
    assert_eq!((announce(&gateway, "bob", "third"), text_of(&bob.event(4))), (200, "third"));
    gateway.crash_and_restart();
    gateway.crash_and_restart();
    assert_eq!(announce(&gateway, "bob", "fourth"), 200);
    let live = format!("SELECT worker FROM {database}.im_committer WHERE lease_until > UTC_TIMESTAMP(3)");
    eventually("one lease is left", || Mysql::shared().sql(&live) == ["0"]);
    assert!(Mysql::shared().count(&format!("{database}.im_committer")) == 2 && !gateway.log().contains("Waiting"));
}

#[test]
fn an_announcement_whose_reply_is_cut_is_delivered() {
    let (server, proxy) = (Mysql::shared(), Proxy::to(Mysql::shared().process.address));
    let database = server.database();
    let gateway = Gateway::on(url_at(proxy.address, &database)).started();
    let mut bob = gateway.log_in("bob", "");
    proxy.lose(Lose::Reply, "INSERT INTO im_message_send");
    std::thread::scope(|scope| {
        let announcing = scope.spawn(|| announce(&gateway, "bob", "in doubt"));
        eventually("it is committed", || server.count(&format!("{database}.im_message_send")) == 100);
        proxy.cut();
        assert_eq!(announcing.join().unwrap(), 503);
    });
    // The backend goes on posting all the while.
    std::thread::scope(|scope| {
        let receiving = scope.spawn(|| assert_eq!(text_of(&bob.event(1)), "in doubt"));
        while !receiving.is_finished() {
            announce(&gateway, "cy", "to others");
        }
    });
    gateway.await_ready(true);
    assert_eq!((announce(&gateway, "bob", "next"), text_of(&bob.event(2))), (200, "next"));
}

/// Another gateway's commits can make up the total of batches, so the second writer's own count must show the loss.
#[test]
fn a_restore_that_has_lost_only_an_announcement_is_noticed() {
    let (database, mut gateway) = on_new_database();
    assert_eq!(announce(&gateway, "bob", "lost"), 200);
    gateway.kill();
    let table = format!("{database}.im_committer");
    Mysql::shared().sql(&format!("UPDATE {table} SET batch = IF(worker = 1, 0, batch + 5)"));
    assert!(!gateway.try_start() && gateway.log().contains("batch 0 of worker 1"), "{}", gateway.log());
}

#[test]
fn without_a_second_writer_the_committer_takes_an_announcement() {
    let (database, gateway) = on_new_database();
    let taken = "SELECT seq, 7, 0, 0, UTC_TIMESTAMP(3) + INTERVAL 50 SECOND, 0";
    let numbers = Vec::from_iter((1..1024).map(|number| format!("SELECT {number} AS seq"))).join(" UNION ALL ");
    Mysql::shared().sql(&format!("INSERT INTO {database}.im_committer {taken} FROM ({numbers}) numbers"));
    assert_eq!((announce(&gateway, "bob", "hello"), gateway.texts("bob")), (200, vec!["hello".into()]));
}

#[test]
fn a_peers_second_writer_is_no_further_gateway_and_its_messages_cross_over() {
    let [one, other] = Gateway::fleet().1.map(Gateway::started);
    let mut bob = other.log_in("bob", "");
    other.await_metric("ringgate_peers{server=\"mysql\"}", 1);
    // This lasts for more than two rounds of counting the peers.
    for seq in 1..=25 {
        assert_eq!((announce(&one, "bob", "news"), text_of(&bob.event(seq))), (200, "news"));
        assert_eq!(other.metric("ringgate_peers{server=\"mysql\"}"), 1);
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}
