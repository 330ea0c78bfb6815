//! The figures of `docs/performance.md`: `cargo bench --bench gateway -- NAME...`, with nothing else running.
//!
//! Each benchmark runs the release binaries on loopback, prints what it measured, and fails if it misses its target.

#[allow(dead_code, unused_imports)]
#[path = "../../tests/support/mod.rs"]
mod support;

mod stores;
mod transports;

use std::thread::sleep;
use std::time::{Duration, Instant};

use support::*;

const BENCHMARKS: [(&str, fn()); 14] = [
    ("chat", chat),
    ("crash", crash),
    ("idle", || idle_on("tcp")),
    ("storm", storm),
    ("backlog", backlog),
    ("heartbeat", heartbeat),
    ("idle-ws", transports::idle_ws),
    ("idle-tls", transports::idle_tls),
    ("broadcast", transports::broadcast),
    ("mysql-rate", stores::mysql_rate),
    ("mysql-crowd", stores::mysql_crowd),
    ("mysql-expiry", stores::mysql_expiry),
    ("frozen-redis", stores::frozen_redis),
    ("long-history", stores::long_history),
];

/// Long enough for the allocator to give back what a burst took.
const SETTLE: Duration = Duration::from_secs(5);
/// A tenth or so of the time that the crowd needs, for which an unrationed shard would be away.
const STORM_P99_US: u64 = 200_000;
const QUICK_START: Duration = Duration::from_secs(5);
const MIB: u64 = 1 << 20;

fn main() {
    let names: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for name in &names {
        assert!(
            BENCHMARKS.iter().any(|(known, _)| known == name),
            "choose from {:?}",
            BENCHMARKS.map(|(name, _)| name)
        );
    }
    for (name, run) in BENCHMARKS {
        if names.is_empty() || names.iter().any(|asked| asked == name) {
            await_quiet_host();
            println!("== {name}");
            run();
        }
    }
}

/// The kernel closes an earlier run's sockets in the background, for seconds after its processes are gone.
fn await_quiet_host() {
    let sockets = || std::fs::read_to_string("/proc/net/sockstat").unwrap().lines().next().map(str::to_owned);
    eventually("no sockets come or go", || {
        let before = sockets();
        sleep(Duration::from_secs(3));
        sockets() == before
    });
}

fn gateway(max_connections: usize) -> Gateway {
    Gateway::new("auto").unset("workers").unset("store.timeout").set("max_connections", max_connections)
}

fn await_phase(load: &Load, phase: &str) {
    eventually(&format!("the load is {phase}"), || load.output().contains(&format!("s {phase}: ")));
}

fn print_table(load: &mut Load) -> serde_json::Value {
    let report = load.succeed();
    load.output().lines().skip_while(|line| !line.starts_with("connected")).for_each(|line| println!("{line}"));
    report
}

fn chat() {
    let gateway = gateway(210_000).started();
    let mut load = Load::start(&gateway, "chat --connections 200000 --rate 10000 --duration 60s");
    await_phase(&load, "running");
    let cpu_s = || gateway.metrics()["process_cpu_seconds_total"];
    let (cpu_before_s, mut resident) = (cpu_s(), 0);
    for _ in 0..11 {
        sleep(Duration::from_secs(5));
        assert_eq!(gateway.metric("ringgate_connections"), 200_000);
        resident = resident.max(gateway.resident_bytes());
    }
    let cores = (cpu_s() - cpu_before_s) / 55.0;
    assert_eq!(print_table(&mut load)["reconnects"], 0);
    assert_eq!(gateway.metric("ringgate_messages_stored_total"), 600_000);
    println!("gateway     ringgate_connections 200000 throughout; {cores:.2} cores; {} MiB at most", resident / MIB);
}

fn crash() {
    let mut gateway = gateway(210_000).started();
    let mut load = Load::start(&gateway, "chat --connections 20000 --rate 10000 --duration 60s");
    await_phase(&load, "running");
    sleep(Duration::from_secs(30));
    let killed = Instant::now();
    gateway.crash_and_restart();
    let ready = killed.elapsed();
    gateway.await_metric("ringgate_connections", 20_000);
    println!("after kill -9: ready in {ready:.1?}, ringgate_connections back at 20000 in {:.1?}", killed.elapsed());
    print_table(&mut load);
}

/// Adds idle connections up to `total`. Returns them, and the gateway's resident bytes.
fn hold(gateway: &Gateway, transport: &str, connections: u64, total: u64) -> (Load, u64) {
    let load =
        Load::start(gateway, &format!("hold --transport {transport} --connections {connections} --duration 10m"));
    await_phase(&load, "running");
    sleep(SETTLE);
    assert_eq!(gateway.metric("ringgate_connections"), total);
    (load, gateway.resident_bytes())
}

fn idle_on(transport: &str) {
    let gateway = gateway(210_000).started();
    let (_first, few) = hold(&gateway, transport, 20_000, 20_000);
    let (_second, many) = hold(&gateway, transport, 180_000, 200_000);
    let each = (many - few) / 180_000;
    println!(
        "resident: {} MiB at 20000, {} MiB at 200000; {each} B for each further connection",
        few / MIB,
        many / MIB
    );
    assert!(each <= 512 && gateway.metric("ringgate_logins_total") == 200_000);
}

fn storm() {
    let gateway = gateway(25_000).started();
    for crowd in [false, true] {
        let mut chat = Load::start(&gateway, "chat --connections 1000 --rate 1000 --duration 3s");
        await_phase(&chat, "running");
        sleep(Duration::from_millis(500));
        let crowd = crowd.then(|| Load::start(&gateway, "hold --connections 20000 --connect-rate 20000 --duration 4s"));
        println!("-- 1000 chatting, {}", if crowd.is_some() { "while 20000 connect in a second" } else { "alone" });
        assert!(print_table(&mut chat)["latency_us"]["p99"].as_u64() < Some(STORM_P99_US));
        if let Some(mut crowd) = crowd {
            println!("-- the 20000");
            print_table(&mut crowd);
        }
    }
}

fn backlog() {
    let mut gateway = gateway(100).set("limits.rate", 0).set("delivery.resend_after", "1h").started();
    let mut ana = gateway.log_in("ana", "");
    let resident = [1, 250_001, 500_001, 750_001].map(|first| {
        ana.send_many(first..=first + 249_999, "user:bob", |cid| format!("{cid:0128}"));
        gateway.resident_bytes() / MIB
    });
    println!("resident after each quarter of a million messages for an offline user: {resident:?} MiB");
    let killed = Instant::now();
    gateway.crash_and_restart();
    let mut bob = gateway.greet(hello("bob", ""));
    assert_eq!((bob.welcome().head, bob.event(1).cid), (1_000_000, 1));
    println!("from kill -9 to the first event: {:.2?}, in {} MiB", killed.elapsed(), gateway.resident_bytes() / MIB);
    assert!(killed.elapsed() < QUICK_START);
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
