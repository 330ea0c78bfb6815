//! A planned switchover from one MariaDB server to its replica, which closes no session.

use ringgate_test_support::*;
use serde_json::Value;

#[test]
fn every_connection_follows_to_the_new_primary() {
    let [old, new] =
        [["--server-id=1", "--log-bin=log"], ["--server-id=2", "--log-bin=log"]].map(|options| Mysql::new(&options));
    let (host, port) = (old.process.address.ip(), old.process.address.port());
    old.sql("GRANT REPLICATION SLAVE ON *.* TO app; RESET MASTER");
    new.sql(&format!(
        "CHANGE MASTER TO MASTER_HOST = '{host}', MASTER_PORT = {port}, MASTER_USER = 'app',
         MASTER_PASSWORD = '{PASSWORD}'; START SLAVE"
    ));
    let (database, proxy) = (old.database(), FaultyLink::to(old.process.address));
    let [sending, receiving] = [(); 2].map(|()| Gateway::sharing(url_at(proxy.address, &database)).started());
    let (mut ana, mut bob, revoked) = (sending.log_in("ana", ""), receiving.log_in("bob", ""), hello("eve", ""));
    // Each of the receiving gateway's readers then has a connection to the old server.
    drop(receiving.log_in_many("warm", 300));

    old.sql("SET GLOBAL read_only = 1");
    let position = old.sql("SELECT @@gtid_binlog_pos").remove(0);
    assert_eq!(new.sql(&format!("SELECT MASTER_GTID_WAIT('{position}', 120); STOP SLAVE")), ["0"]);
    proxy.point_at(new.process.address);

    // It is too large to travel in a notice, so the other gateway has to read it.
    let text = "x".repeat(20_000);
    eventually("the send is stored", || ana.send(1, "user:bob", &text).is_ok());
    sending.call("POST /v1/users/eve/revoke", Value::Null);
    let Down::Event(wire::Event { kind: Some(wire::event::Kind::Message(message)), .. }) = bob.next() else {
        panic!("the message was passed over")
    };
    assert_eq!(text_of(&message), text);
    for _ in 0..20 {
        eventually("the login is judged", || match receiving.greet(revoked.clone()).goodbye().code() {
            Code::Unavailable => false,
            code => {
                assert_eq!(code, Code::Revoked);
                true
            }
        });
    }

    // Without Redis, only the commits' rows tell of a message.
    let cut_off =
        Gateway::sharing(url_at(proxy.address, &database)).set("store.redis", format!("redis://{}/0", free_address()));
    cut_off.started().log_in("cy", "").send(1, "user:bob", "by MySQL alone").unwrap();
    assert_eq!(text_of(&bob.event(2)), "by MySQL alone");
}
