//! The figures of `docs/performance.md`: `cargo bench --bench gateway -- NAME...`, with nothing else running.
//!
//! Each benchmark runs the release binaries on loopback, prints what it measured, and fails if it misses its target.
//! `cargo test` runs tiny forms of most, without the targets.

mod fleet;
mod growth;
mod later;
mod scale;
mod size;
mod soak;
mod stores;
mod transports;

use std::thread::sleep;
use std::time::{Duration, Instant};

use ringgate_test_support::*;
use size::{assert_target, sized};

/// Those that have a tiny form.
const CHECKED: [(&str, fn()); 15] = [
    ("chat", chat),
    ("crash", crash),
    ("idle", || idle_on("tcp")),
    ("storm", storm),
    ("backlog", backlog),
    ("idle-ws", transports::idle_ws),
    ("idle-tls", transports::idle_tls),
    ("broadcast", transports::broadcast),
    ("growth", growth::connections),
    ("fill", growth::fill),
    ("million", scale::million),
    ("reconnect", scale::reconnect),
    ("soak", soak::soak),
    ("tasks", later::tasks),
    ("ids", later::ids),
];

/// Each of these waits out the default timings, starts a database of its own, or has a small form among the tests.
const FULL_SIZE_ONLY: [(&str, fn()); 9] = [
    ("heartbeat", heartbeat),
    ("upgrade", scale::upgrade),
    ("mysql-rate", stores::mysql_rate),
    ("mysql-crowd", stores::mysql_crowd),
    ("mysql-expiry", stores::mysql_expiry),
    ("frozen-redis", stores::frozen_redis),
    ("fleet-balance", fleet::balance),
    ("fleet-cost", fleet::cost),
    ("long-history", stores::long_history),
];

/// Long enough for the allocator to give back what a burst took.
const SETTLE: Duration = Duration::from_secs(5);
/// A tenth or so of the time that the crowd needs, for which an unrationed shard would be away.
const STORM_P99_US: u64 = 200_000;
const QUICK_START: Duration = Duration::from_secs(5);
const MIB: u64 = 1 << 20;

fn main() {
    if !is_benchmarking() {
        let selection = Selection::from_arguments();
        return CHECKED.into_iter().for_each(|(name, run)| selection.run(&format!("bench::{name}"), run));
    }
    let benchmarks = [&CHECKED[..], &FULL_SIZE_ONLY].concat();
    let known: Vec<_> = benchmarks.iter().map(|(name, _)| *name).collect();
    let names: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    assert!(names.iter().all(|name| known.contains(&name.as_str())), "choose from {known:?}");
    for (name, run) in benchmarks {
        if names.is_empty() || names.iter().any(|asked| asked == name) {
            await_quiet_host();
            println!("== {name}");
            run();
        }
    }
}

/// The kernel closes an earlier run's sockets in the background, for seconds after its processes are gone.
fn await_quiet_host() {
    if !is_benchmarking() {
        return;
    }
    let sockets = || std::fs::read_to_string("/proc/net/sockstat").unwrap().lines().next().map(str::to_owned);
    eventually("no sockets come or go", || {
        let before = sockets();
        sleep(Duration::from_secs(3));
        sockets() == before
    });
}

/// A tiny form may share a slow disk with other work, and waits it out.
fn gateway(max_connections: u64) -> Gateway {
    let gateway = Gateway::new("auto").unset("workers").set("max_connections", max_connections);
    if is_benchmarking() { gateway.unset("store.timeout") } else { gateway }
}

/// With a twentieth to spare.
fn gateway_for(connections: u64) -> Gateway {
    gateway(connections + connections.div_ceil(20))
}

fn await_phase(load: &Load, phase: &str) {
    eventually(&format!("the load is {phase}"), || load.output().contains(&format!("s {phase}: ")));
}

fn print_table(load: &mut Load) -> serde_json::Value {
    load.finish();
    load.output().lines().skip_while(|line| !line.starts_with("connected")).for_each(|line| println!("{line}"));
    load.succeed()
}

fn chat() {
    let (connections, rate, duration, messages) = sized((200_000, 10_000, "60s", 600_000), (100, 500, "200ms", 100));
    let gateway = gateway_for(connections).started();
    let arguments = format!("chat --connections {connections} --rate {rate} --duration {duration}");
    let mut load = Load::start(&gateway, &arguments);
    await_phase(&load, "running");
    let cpu_s = || gateway.metrics()["process_cpu_seconds_total"];
    let (started, cpu_before_s, mut resident) = (Instant::now(), cpu_s(), 0);
    for _ in 0..11 {
        sleep(Duration::from_millis(sized(5000, 10)));
        assert_target(gateway.metric("ringgate_connections") == connections, "all are connected throughout");
        resident = resident.max(gateway.resident_bytes());
    }
    let cores = (cpu_s() - cpu_before_s) / started.elapsed().as_secs_f64();
    assert_eq!(print_table(&mut load)["reconnects"], 0);
    assert_eq!(gateway.metric("ringgate_messages_stored_total"), messages);
    let resident = resident / MIB;
    println!("gateway     ringgate_connections {connections} throughout; {cores:.2} cores; {resident} MiB at most");
}

fn crash() {
    let (connections, rate) = sized((20_000, 10_000), (20, 200));
    let mut gateway = gateway(sized(210_000, 100)).started();
    // The tiny form is ended from here, since a restart has no bound in time.
    let arguments = format!("chat --connections {connections} --rate {rate} --duration {}", sized("60s", "10m"));
    let mut load = Load::start(&gateway, &arguments);
    await_phase(&load, "running");
    sleep(Duration::from_millis(sized(30_000, 100)));
    let killed = Instant::now();
    gateway.crash_and_restart();
    let ready = killed.elapsed();
    gateway.await_metric("ringgate_connections", connections);
    let back = killed.elapsed();
    println!("after kill -9: ready in {ready:.1?}, ringgate_connections back at {connections} in {back:.1?}");
    if !is_benchmarking() {
        load.interrupt();
    }
    print_table(&mut load);
}

/// Adds idle connections up to `total`. Returns them, and the gateway's resident bytes.
fn hold(gateway: &Gateway, transport: &str, connections: u64, total: u64) -> (Load, u64) {
    let load =
        Load::start(gateway, &format!("hold --transport {transport} --connections {connections} --duration 10m"));
    await_phase(&load, "running");
    sleep(sized(SETTLE, Duration::ZERO));
    gateway.await_metric("ringgate_connections", total);
    (load, gateway.resident_bytes())
}

fn idle_on(transport: &str) {
    let (first, all) = sized((20_000, 200_000), (10, 100));
    let gateway = gateway_for(all).started();
    let (_first, few) = hold(&gateway, transport, first, first);
    let (_second, many) = hold(&gateway, transport, all - first, all);
    let each = print_growth((first, few), (all, many));
    assert_eq!(gateway.metric("ringgate_logins_total"), all);
    assert_target(each <= 512, "at most 512 B for a connection");
}

/// Each pair is connections and resident bytes. Returns the bytes for each further connection.
fn print_growth((first, few): (u64, u64), (all, many): (u64, u64)) -> u64 {
    let each = many.saturating_sub(few) / (all - first);
    let (few, many) = (few / MIB, many / MIB);
    println!("resident: {few} MiB at {first}, {many} MiB at {all}; {each} B for each further connection");
    each
}

fn storm() {
    let (chatting, chat_ms, crowd, crowd_ms) = sized((1000, 3000, 20_000, 4000), (10, 200, 100, 50));
    let gateway = gateway(sized(25_000, 200)).started();
    let chat = format!("chat --connections {chatting} --rate 1000 --duration {chat_ms}ms");
    let arrival = format!("hold --connections {crowd} --connect-rate 20000 --duration {crowd_ms}ms");
    for has_crowd in [false, true] {
        let mut chat = Load::start(&gateway, &chat);
        await_phase(&chat, "running");
        sleep(Duration::from_millis(chat_ms / 6));
        let arrival = has_crowd.then(|| Load::start(&gateway, &arrival));
        let company = if has_crowd { format!("while {crowd} connect at 20000 a second") } else { "alone".into() };
        println!("-- {chatting} chatting, {company}");
        let p99_us = print_table(&mut chat)["latency_us"]["p99"].as_u64().unwrap();
        assert_target(p99_us < STORM_P99_US, "the chat's p99 under 200 ms");
        if let Some(mut arrival) = arrival {
            println!("-- the {crowd}");
            print_table(&mut arrival);
        }
    }
}

fn backlog() {
    let (quarter, all) = sized((250_000, 1_000_000), (100, 400));
    let mut gateway = gateway(100).set("limits.rate", 0).set("delivery.resend_after", "1h").started();
    let mut ana = gateway.log_in("ana", "");
    let resident = [0, 1, 2, 3].map(|done| {
        ana.send_many(done * quarter + 1..=(done + 1) * quarter, "user:bob", |cid| format!("{cid:0128}"));
        gateway.resident_bytes() / MIB
    });
    println!("resident after each quarter of {all} messages for an offline user: {resident:?} MiB");
    let killed = Instant::now();
    gateway.crash_and_restart();
    let mut bob = gateway.greet(hello("bob", ""));
    assert_eq!((bob.welcome().head, bob.event(1).cid), (all, 1));
    println!("from kill -9 to the first event: {:.2?}, in {} MiB", killed.elapsed(), gateway.resident_bytes() / MIB);
    assert_target(killed.elapsed() < QUICK_START, "the first event within 5 s");
}

fn heartbeat() {
    let gateway = gateway(100).started();
    let [mut silent, mut pinging] = ["silent", "pinging"].map(|user| gateway.log_in(user, ""));
    let started = Instant::now();
    silent.stream.set_read_timeout(Some(Duration::from_secs(400))).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (goodbye, after) = (silent.goodbye(), started.elapsed());
            println!("the silent connection was ended after {after:.3?} with {goodbye}");
            assert!(goodbye.code() == Code::Idle && after.as_secs() == 300);
        });
        for _ in 0..2 {
            sleep(Duration::from_mins(3));
            pinging.assert_quiet();
            println!("the pinging connection got its pong at {:.0?}", started.elapsed());
        }
    });
}
