//! How many messages a closed loop stores on MariaDB and Redis, with the database near and far, and what single requests
//! take when it is far.
//!
//! With `OLDER_RINGGATE` set to the path of an older binary, that one runs too, and the two take turns.

use std::thread::sleep;
use std::time::Duration;

use ringgate_test_support::*;

use crate::common::{await_phase, gateway, median_us};
use crate::size::assert_target;
use crate::stores::tuned_mysql;

const FAR: Duration = Duration::from_millis(5);
const ROUNDS: usize = 3;
const MEASURED: Duration = Duration::from_secs(10);

pub fn run() {
    let older = std::env::var("OLDER_RINGGATE").ok();
    let (mut gains, mut kept) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let older_rate = older.as_deref().map(|older| closed_loop("older", Some(older), None));
        let rate = closed_loop("near", None, None);
        gains.extend(older_rate.map(|older_rate| rate / older_rate));
        kept.push(closed_loop("far", None, Some(FAR)) / rate);
    }
    time_requests();
    let [gain, kept] = [gains, kept].map(|mut ratios| {
        ratios.sort_by(f64::total_cmp);
        ratios.get(ROUNDS / 2).copied()
    });
    if let Some(gain) = gain {
        println!("it stores {gain:.2}× what the older binary does");
    }
    println!("with the database {FAR:?} away, it keeps {:.2} of its rate", kept.unwrap());
    assert_target(kept >= Some(0.8), "0.8 of the rate is kept");
    assert_target(gain.is_none_or(|gain| gain >= 1.8), "1.8× the older binary's rate");
}

/// Returns the messages stored a second.
fn closed_loop(label: &str, program: Option<&str>, distance: Option<Duration>) -> f64 {
    let (mysql, redis) = (tuned_mysql(), Redis::new(""));
    let address = distance.map_or(mysql.process.address, |far| DistantLink::to(mysql.process.address, far).address);
    let mut gateway = gateway(2100).set("limits.rate", 0).set("store.redis", redis.url());
    if let Some(program) = program {
        gateway.launcher = vec![program.into()];
    }
    let gateway = gateway.set("store.mysql", url_at(address, &mysql.database())).started();
    let mut load = Load::start(&gateway, "chat --connections 2000 --in-flight 1 --duration 1h");
    await_phase(&load, "running");
    // By then each client has begun its ten conversations.
    sleep(Duration::from_secs(5));
    let read = || {
        let metrics = gateway.metrics();
        let [messages, batches, cpu_s] =
            ["ringgate_messages_stored_total", "ringgate_commit_seconds_count", "process_cpu_seconds_total"]
                .map(|name| metrics[name]);
        let load_s = load.cpu().unwrap().as_secs_f64();
        [messages, batches, mysql.process.cpu_seconds(), cpu_s, redis.process.cpu_seconds(), load_s]
    };
    let before = read();
    sleep(MEASURED);
    let after = read();
    load.interrupt();
    load.succeed();

    let [messages, batches, cpu_s @ ..] = std::array::from_fn::<_, 6, _>(|at| after[at] - before[at]);
    let (rate, [mysql, gateway, redis, load]) = (messages / MEASURED.as_secs_f64(), cpu_s.map(|s| s * 1e6 / messages));
    println!(
        "{label:>5}: {rate:.0}/s in batches of {:.0}; µs a message: MariaDB {mysql:.0}, gateway {gateway:.0}, Redis {redis:.0}, \
         load generator {load:.0}",
        messages / batches
    );
    rate
}

fn time_requests() {
    let (mysql, redis) = (tuned_mysql(), Redis::new(""));
    let url = url_at(DistantLink::to(mysql.process.address, FAR).address, &mysql.database());
    let gateway = gateway(100).set("limits.rate", 0).set("store.redis", redis.url()).set("store.mysql", url).started();
    let (mut ana, mut cids) = (gateway.log_in("ana", ""), 1..);
    let mut send_to =
        |to: &dyn Fn(u64) -> String| median_us(|| _ = cids.next().map(|cid| ana.send(cid, &to(cid), "hello").unwrap()));
    gateway.set_group("team", ["ana", "bob"].map(String::from));
    let mut bob = gateway.log_in("bob", "");
    let history = Up::History(wire::History { conversation: "user:ana".into(), ..Default::default() });
    let times_us = [
        ("a send", send_to(&|_| "user:bob".into())),
        ("a first send to somebody", send_to(&|cid| format!("user:new{cid}"))),
        ("a send to a group", send_to(&|_| "group:team".into())),
        ("a login", median_us(|| _ = gateway.log_in("cy", ""))),
        ("a history", median_us(|| _ = bob.ask(history.clone()).unwrap())),
        ("a list", median_us(|| _ = bob.ask(Up::ListConversations(Default::default())).unwrap())),
    ];
    for (request, time_us) in times_us {
        println!("with the database {FAR:?} away, {request} takes {:.1} ms", time_us / 1000.0);
    }
}
