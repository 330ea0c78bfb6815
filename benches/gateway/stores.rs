//! On MariaDB and Redis, and what both stores must do alike.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use ringgate_test_support::*;

use crate::common::{MIB, SETTLE, await_phase, begin_conversations, gateway, median_us, print_table};
use crate::size::assert_target;

const FIRST_RATE: u32 = 10_000;
const LEAST_BATCH: f64 = 500.0;
/// A rate is reached if this share of it is delivered.
const REACHED: f64 = 0.95;
/// Two times count as the same within this factor. It is well beyond the noise between two runs, and far below what a
/// scan or a wait would cost.
const SAME_WITHIN: f64 = 3.0;

struct Servers {
    gateway: Gateway,
    mysql: Mysql,
    redis: Redis,
}

struct Watched {
    is_limited_by_mysql: bool,
    /// The database's CPU time for a message.
    mysql_us: f64,
}

impl Servers {
    fn start(gateway: Gateway) -> Self {
        let (mysql, redis) = (tuned_mysql(), Redis::new(""));
        let gateway =
            gateway.set("store.mysql", mysql.url(&mysql.database())).set("store.redis", redis.url()).started();
        Self { gateway, mysql, redis }
    }

    /// Watches a running load for `seconds`.
    fn watch(&self, seconds: u64) -> Watched {
        let read = || {
            let metrics = self.gateway.metrics();
            let [messages, batches, cpu_s] =
                ["ringgate_messages_stored_total", "ringgate_commit_seconds_count", "process_cpu_seconds_total"]
                    .map(|name| metrics[name]);
            [messages, batches, cpu_s, self.mysql.process.cpu_seconds(), self.redis.process.cpu_seconds()]
        };
        let before = read();
        sleep(Duration::from_secs(seconds));
        let after = read();
        let [messages, batches, gateway, mysql, redis] =
            std::array::from_fn(|at| (after[at] - before[at]) / seconds as f64);
        println!(
            "stored {messages:.0}/s in batches of {:.0}; cores: gateway {gateway:.2}, MariaDB {mysql:.2}, Redis {redis:.2}; gateway {} MiB",
            messages / batches,
            self.gateway.resident_bytes() / MIB
        );
        Watched {
            is_limited_by_mysql: messages / batches >= LEAST_BATCH && gateway < mysql,
            mysql_us: mysql * 1e6 / messages,
        }
    }
}

pub fn tuned_mysql() -> Mysql {
    Mysql::new(&["--innodb-buffer-pool-size=4G", "--innodb-log-file-size=1G"])
}

pub fn mysql_rate() {
    for rate in (FIRST_RATE..).step_by(2000) {
        println!("-- {rate} a second");
        let servers = Servers::start(gateway(11_000));
        let mut load = Load::start(
            &servers.gateway,
            &format!("chat --connections 10000 --rate {rate} --duration 40s --timeout 2m"),
        );
        await_phase(&load, "running");
        sleep(Duration::from_secs(5));
        let Watched { is_limited_by_mysql, .. } = servers.watch(30);
        if print_table(&mut load)["delivered_per_s"].as_f64() < Some(f64::from(rate) * REACHED) {
            println!("{rate} a second is the first rate that is not reached");
            assert_target(rate > FIRST_RATE, "the first rate is reached");
            // Judged only here: while there is room, nothing limits it and the batches are small.
            return assert_target(is_limited_by_mysql, "the database is the limit");
        }
    }
}

pub fn mysql_crowd() {
    let servers = Servers::start(gateway(210_000));
    let mut load = Load::start(&servers.gateway, "chat --connections 200000 --rate 5000 --duration 60s");
    await_phase(&load, "running");
    servers.watch(55);
    assert_eq!(servers.gateway.metric("ringgate_connections"), 200_000);
    assert_eq!(print_table(&mut load)["reconnects"], 0);
}

/// Runs the same load without a retention and with one. In the second, as many messages expire as are stored.
pub fn mysql_expiry() {
    let [storing_us, both_us] = [("forever", 5), ("20s", 30)].map(|(retention, settle_s)| {
        let servers = Servers::start(gateway(11_000).set("store.retention", retention));
        let mut load = Load::start(&servers.gateway, "chat --connections 10000 --rate 5000 --duration 1h");
        await_phase(&load, "running");
        sleep(Duration::from_secs(settle_s));
        let watched = servers.watch(30);
        assert_eq!(servers.gateway.metric("ringgate_expiry_lag_seconds"), 0);
        load.interrupt();
        load.succeed();
        watched.mysql_us
    });
    let share = both_us / storing_us - 1.0;
    println!("storing takes MariaDB {storing_us:.0} µs, and expiry {:.0} µs more: {share:.2}×", both_us - storing_us);
    assert_target(share <= 0.25, "expiry costs at most a quarter of storing");
}

pub fn frozen_redis() {
    let servers = Servers::start(gateway(2000));
    let [healthy_us, frozen_us] = [SIGCONT, SIGSTOP].map(|signal| {
        let mut load = Load::start(&servers.gateway, "chat --connections 1000 --rate 2000 --duration 10s");
        await_phase(&load, "running");
        servers.redis.process.signal(signal);
        load.succeed()["ack_latency_us"]["p99"].as_f64().unwrap()
    });
    println!("Sent takes {healthy_us} µs at p99 with Redis healthy, and {frozen_us} µs with it frozen");
    assert!(frozen_us < healthy_us * SAME_WITHIN);
}

pub fn long_history() {
    let unlimited = || gateway(100).set("limits.rate", 0).set("delivery.resend_after", "1h");
    time_requests("embedded", &unlimited().started());
    time_requests("MariaDB", &Servers::start(unlimited()).gateway);
}

pub fn long_list() {
    let unlimited = || gateway(100).set("limits.rate", 0);
    time_lists("embedded", &unlimited().started());
    time_lists("MariaDB", &Servers::start(unlimited()).gateway);
}

fn time_lists(store: &str, gateway: &Gateway) {
    let counts = [1000, 150_000];
    counts.iter().for_each(|&count| begin_conversations(gateway, &format!("a{count}"), count));
    sleep(SETTLE);
    let first_page = Up::ListConversations(wire::ListConversations { limit: 20, ..Default::default() });
    let [few, many] = counts.map(|count| median_answer_us(&mut gateway.log_in(&format!("a{count}"), ""), &first_page));
    println!("{store}: the first 20 take {few} µs of 1,000 conversations, and {many} µs of 150,000");
    assert!(many < few * SAME_WITHIN);
}

fn median_answer_us(peer: &mut Peer, request: &Up) -> f64 {
    median_us(|| _ = peer.ask(request.clone()).unwrap())
}

fn time_requests(store: &str, gateway: &Gateway) {
    let lengths = [1000, 500_000];
    lengths.iter().for_each(|length| {
        gateway
            .log_in(&format!("a{length}"), "")
            .send_many(1..=*length, &format!("user:b{length}"), |cid| format!("{cid:0128}"))
    });
    sleep(SETTLE);
    let [short, long] = lengths.map(|length| {
        let history = |before| {
            Up::History(wire::History { conversation: format!("user:a{length}"), before, ..Default::default() })
        };
        let mut reader = gateway.log_in(&format!("b{length}"), "");
        [history(0), history(length / 2), Up::ListConversations(Default::default())]
            .map(|request| median_answer_us(&mut reader, &request))
    });
    println!(
        "{store}: the newest page, a middle page and the list take {short:?} µs at 1,000 messages, {long:?} µs at 500,000"
    );
    assert!(short.iter().zip(long).all(|(short, long)| long < short * SAME_WITHIN));
}
