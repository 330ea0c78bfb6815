//! Delayed tasks and the id service.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use ringgate_test_support::*;

use crate::common::{MIB, gateway};
use crate::size::{assert_target, sized};

const P99_US: i64 = 20_000;
const HOUR_MS: u64 = 3_600_000;
const SNOWFLAKES_PER_MS: f64 = 4096.0;

/// A million wait, and more fall due at a steady rate: in one stretch that is timed, and in one with a kill.
pub fn tasks() {
    let (far, rate, timed_s, killed_s) = sized((1_000_000, 2000, 240, 20), (200, 100, 1, 1));
    let (mut gateway, backend) = (gateway(100).started(), Receiver::new());
    gateway.put_queue("q", backend.url("/due"));
    let started = Instant::now();
    gateway.add_tasks("q", (0..far).map(|_| fastrand::u64(HOUR_MS..24 * HOUR_MS)));
    let loading = started.elapsed();
    println!("{far} tasks stored in {loading:.1?}; {} MiB resident", gateway.resident_bytes() / MIB);

    // Each stretch is stored before it begins.
    let add_stretch = |gateway: &Gateway, seconds: u64| {
        let start_us = unix_us() + 2 * loading.as_micros() as u64 * rate * seconds / far + sized(2_000_000, 0);
        let delays_ms = (0..rate * seconds).map(|n| (start_us + n * 1_000_000 / rate).saturating_sub(unix_us()) / 1000);
        gateway.add_tasks("q", delays_ms);
        sleep(Duration::from_micros(start_us.saturating_sub(unix_us())));
    };
    add_stretch(&gateway, timed_s);
    let looks = [(); 12].map(|()| {
        sleep(Duration::from_secs(timed_s) / 12);
        (gateway.resident_bytes() / MIB, gateway.metric("ringgate_jobs_held"))
    });
    let calls = backend.await_calls("/due", (rate * timed_s) as usize);
    let mut late_us: Vec<_> = calls.iter().map(Callback::lateness_us).collect();
    late_us.sort_unstable();
    let [least, p50, p99, most] = [0, 50, 99, 100].map(|percent| late_us[(late_us.len() - 1) * percent / 100]);
    println!("{} at {rate} a second, late by µs: least {least}, p50 {p50}, p99 {p99}, most {most}", calls.len());
    println!("MiB resident and jobs in memory, meanwhile: {looks:?}");

    add_stretch(&gateway, killed_s);
    sleep(Duration::from_secs(killed_s) / 2);
    gateway.crash_and_restart();
    eventually("only the far ones wait", || gateway.fetch("/v1/queues/q")["counts"]["waiting"] == far);
    let calls = backend.calls("/due");
    let tasks: BTreeSet<_> = calls.iter().map(|call| &call.headers["webhook-id"]).collect();
    let (all, latest_ms) = (rate * (timed_s + killed_s), calls.iter().map(Callback::lateness_us).max().unwrap() / 1000);
    println!(
        "with kill -9: {} of {all} called, {} twice, the latest by {latest_ms} ms",
        tasks.len(),
        calls.len() - tasks.len()
    );
    assert!(tasks.len() as u64 == all && least >= 0);
    assert_target(p99 < P99_US, "a p99 lateness under 20 ms");
}

pub fn ids() {
    let (gateway, lap) = (gateway(100).started(), Duration::from_millis(sized(200, 20)));
    let kinds = ["snowflake", "segment/orders", "sequence/ana", "conversation?conversation=group:g"];
    let lines: Vec<_> =
        ["GET /healthz".into()].into_iter().chain(kinds.map(|kind| format!("POST /v1/ids/{kind}"))).collect();
    // The routes take turns in short laps, and each is compared within its own round, since the host's speed drifts.
    let round = |_| lines.iter().map(|line| requests_a_second(&gateway, line, 16, lap)).collect::<Vec<_>>();
    let rounds: Vec<_> = (0..sized(51, 1)).map(round).collect();
    let median = |of: &dyn Fn(&[f64]) -> f64| {
        let mut values: Vec<_> = rounds.iter().map(|rates| of(rates)).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    let ratios: Vec<_> = (0..lines.len()).map(|index| median(&|rates| rates[index] / rates[0])).collect();
    for (index, line) in lines.iter().enumerate() {
        println!("{line}: {:.0} a second, {:.2}× /healthz", median(&|rates| rates[index]), ratios[index]);
    }
    let per_ms = 100.0 * requests_a_second(&gateway, "POST /v1/ids/snowflake?count=100000", 2, lap * sized(50, 1));
    println!("Snowflakes, 100,000 a call: {per_ms:.0} a millisecond, {:.2}× the limit", per_ms / SNOWFLAKES_PER_MS);
    assert_target(per_ms >= 0.9 * SNOWFLAKES_PER_MS, "90% of 4,096 Snowflakes a millisecond");
    assert_target(ratios.iter().all(|ratio| *ratio >= 0.8), "80% of the rate of /healthz");
}

/// Each connection is kept alive, and has one request in flight.
fn requests_a_second(gateway: &Gateway, line: &str, connections: usize, lap: Duration) -> f64 {
    let request = format!("{line} HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer {API_KEY}\r\n\r\n");
    let started = Instant::now();
    let ask = || {
        let (mut stream, mut count) = (BufReader::new(TcpStream::connect(gateway.admin).unwrap()), 0);
        while count == 0 || started.elapsed() < lap {
            stream.get_mut().write_all(request.as_bytes()).unwrap();
            let head: Vec<_> =
                stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            assert!(head[0].contains(" 200 "), "{line}: {head:?}");
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap();
            stream.read_exact(&mut vec![0; length]).unwrap();
            count += 1;
        }
        count
    };
    let count: u32 = scope(|scope| {
        let threads: Vec<_> = (0..connections).map(|_| scope.spawn(ask)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    f64::from(count) / started.elapsed().as_secs_f64()
}
