//! Redis is emptied, filled, stopped and failed over, and no client can tell.

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};

use crate::support::*;

const HITS: &str = "ringgate_cache_hits_total";
const MISSES: &str = "ringgate_cache_misses_total";

/// Ana writes numbers to bob.
struct Chat {
    gateway: Gateway,
    ana: Peer,
    sent: u64,
}

impl Chat {
    fn with(redis_url: String) -> Self {
        let gateway = Gateway::new("mysql").set("store.redis", redis_url).set("limits.rate", 0).started();
        Self { ana: gateway.log_in("ana", ""), gateway, sent: 0 }
    }

    fn send(&mut self, count: u64) {
        self.ana.send_many(self.sent + 1..=self.sent + count, "user:bob", number);
        self.sent += count;
    }

    /// Checks a replay from after `cursor`. True if all of it came from Redis.
    fn replay(&self, cursor: u64) -> bool {
        let misses = self.gateway.metric(MISSES);
        let mut bob = self.gateway.greet(wire::Hello { cursor: Some(cursor), ..hello("bob", "") });
        assert_eq!(bob.welcome().head, self.sent);
        (cursor + 1..=self.sent).for_each(|seq| assert_eq!(text_of(&bob.take_event(seq)), number(seq)));
        bob.assert_quiet();
        self.gateway.metric(MISSES) == misses
    }

    fn await_caching(&mut self) {
        eventually("new entries come from Redis", || {
            self.send(1);
            std::thread::sleep(std::time::Duration::from_millis(100));
            self.replay(self.sent - 1)
        });
    }
}

#[test]
fn replays_come_from_it_when_they_can() {
    let redis = Redis::new("");
    let mut chat = Chat::with(redis.url());
    chat.await_caching();
    chat.send(400);
    eventually("the newest are cached", || chat.replay(chat.sent - 128));
    assert!(chat.gateway.metric(HITS) > 2 && !chat.replay(0));
    let keys: Vec<String> = redis.command(&["KEYS", "*:1:bob"]);
    let epoch = chat.gateway.greet(hello("cy", "")).welcome().epoch;
    assert!(keys.len() == 1 && keys[0].starts_with(&format!("ringgate:{epoch}:")));
    assert!(redis.command::<u64>(&["ZCARD", &keys[0]]) <= 160 && redis.command::<i64>(&["TTL", &keys[0]]) > 0);

    // A hole, and then a stranger's value in its place.
    let seq = (chat.sent - 5).to_string();
    redis.command::<()>(&["ZREMRANGEBYSCORE", &keys[0], &seq, &seq]);
    assert!(!chat.replay(chat.sent - 10));
    redis.command::<()>(&["ZADD", &keys[0], &seq, "a stranger's value, of some length"]);
    assert!(!chat.replay(chat.sent - 10));
}

#[test]
fn emptied_full_frozen_or_dead_it_costs_no_message_and_no_send() {
    let mut redis = Redis::new("");
    let mut chat = Chat::with(redis.url());
    type Step = fn(&mut Redis);
    let faults: [(Step, Step); 4] = [
        (|redis| redis.command(&["FLUSHALL"]), |_| {}),
        (
            |redis| redis.command(&["CONFIG", "SET", "maxmemory", "1"]),
            |redis| redis.command(&["CONFIG", "SET", "maxmemory", "0"]),
        ),
        (|redis| redis.process.signal(SIGSTOP), |redis| redis.process.signal(SIGCONT)),
        (|redis| redis.process.kill(), Redis::start),
    ];
    for (index, (fault, heal)) in faults.into_iter().enumerate() {
        chat.await_caching();
        let before = chat.sent;
        fault(&mut redis);
        chat.send(20);
        assert!(!chat.replay(before - 1));
        chat.gateway.await_metric("ringgate_cache_up", (index == 0).into());
        assert_eq!(chat.gateway.get("/readyz").0, 200);
        heal(&mut redis);
        chat.await_caching();
        chat.replay(before - 1);
    }
    assert!(chat.gateway.metric("ringgate_store_failures_total") == 0 && !chat.gateway.log().contains("hunter2"));
}

/// A timeout for each command of this batch would come to half an hour.
#[test]
fn frozen_under_a_large_batch_it_is_given_up_at_the_first_timeout() {
    let redis = Redis::new("");
    let mut chat = Chat::with(redis.url());
    chat.await_caching();
    redis.process.signal(SIGSTOP);
    chat.gateway.set_group("all", (0..500).map(|number| format!("u{number}")));
    chat.gateway.await_metric("ringgate_cache_up", 0);
    redis.process.signal(SIGCONT);
    chat.await_caching();
}

#[test]
fn sentinel_promotes_a_replica_that_is_behind() {
    let mut redis = Replicated::new();
    let mut chat = Chat::with(redis.url());
    chat.await_caching();
    redis.stop_replicating();
    let shared = chat.sent;
    chat.send(10);
    eventually("only the master has these", || chat.replay(shared));
    redis.fail_over();
    chat.await_caching();
    assert!(!chat.replay(shared - 1));
}

#[test]
fn a_gateway_starts_without_it_and_trusts_only_the_right_password_and_authority() {
    let (ours, strangers) = (Certificates::new("IP:127.0.0.1"), Certificates::new("IP:127.0.0.1"));
    let (certificate, key) = (ours.path("server.pem"), ours.path("server.key"));
    let redis = Redis::new(&format!(
        "port 0\ntls-port $PORT\ntls-auth-clients no\ntls-cert-file {certificate}\ntls-key-file {key}"
    ));
    let proxy = Proxy::to(redis.process.address);
    let url = |password: &str, authority: &Certificates| {
        format!("rediss://:{password}@{}?ca={}", proxy.address, authority.path("ca.pem"))
    };
    Chat::with(url(PASSWORD, &ours)).await_caching();
    for (url, cause) in [(url("hunter2", &ours), "WRONGPASS"), (url(PASSWORD, &strangers), "certificate")] {
        let mut chat = Chat::with(url);
        chat.gateway.await_log(cause);
        chat.send(1);
        assert!(!chat.replay(0) && !chat.gateway.log().contains("hunter2"));
    }
}
