//! One gateway on the embedded store: steady chat, a crash, a storm of logins, a long backlog and the heartbeat.

use std::thread::sleep;
use std::time::{Duration, Instant};

use ringgate_test_support::*;

use crate::common::{MIB, await_phase, gateway, gateway_for, print_table};
use crate::size::{assert_target, sized};

/// This is about a tenth of the time that the crowd needs to log in. A shard that did not ration logins would stall the
/// chat for all of that time.
const STORM_P99_US: u64 = 200_000;
const QUICK_START: Duration = Duration::from_secs(5);

pub fn chat() {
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

pub fn crash() {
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

pub fn storm() {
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

pub fn backlog() {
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

pub fn heartbeat() {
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
