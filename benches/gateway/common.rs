//! Steps that several benchmarks share: starting a gateway, following a load, and printing what was measured.

use std::thread::sleep;
use std::time::{Duration, Instant};

use ringgate_test_support::*;

use crate::size::{assert_target, sized};

pub const MIB: u64 = 1 << 20;
/// This pause lets the allocator give back what a burst took.
pub const SETTLE: Duration = Duration::from_secs(5);

/// Waits until the host's count of sockets is steady. The kernel closes an earlier run's sockets in the background, for
/// seconds after its processes are gone.
pub fn await_quiet_host() {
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

/// Makes a gateway with the default workers. A tiny form keeps the long store timeout, since it may share a slow disk
/// with other work.
pub fn gateway(max_connections: u64) -> Gateway {
    let gateway = Gateway::new("auto").unset("workers").set("max_connections", max_connections);
    if is_benchmarking() { gateway.unset("store.timeout") } else { gateway }
}

/// Makes a gateway that has room for `connections`, and a twentieth more.
pub fn gateway_for(connections: u64) -> Gateway {
    gateway(connections + connections.div_ceil(20))
}

/// Gives the gateway a certificate with a key of this kind. It is copied into the gateway's own folder.
pub fn with_tls(gateway: Gateway, key: &'static str) -> Gateway {
    let certificates = Certificates::with_key("DNS:localhost", key);
    [("tls.cert", "server.pem"), ("tls.key", "server.key")].into_iter().fold(gateway, |gateway, (setting, name)| {
        let path = gateway.path(name);
        std::fs::copy(certificates.path(name), &path).unwrap();
        gateway.set(setting, path.display())
    })
}

pub fn await_phase(load: &Load, phase: &str) {
    eventually(&format!("the load is {phase}"), || load.output().contains(&format!("s {phase}: ")));
}

pub fn print_table(load: &mut Load) -> serde_json::Value {
    load.finish();
    load.output().lines().skip_while(|line| !line.starts_with("connected")).for_each(|line| println!("{line}"));
    load.succeed()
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

pub fn idle_on(transport: &str) {
    let (first, all) = sized((20_000, 200_000), (10, 100));
    let has_tls = matches!(transport, "tls" | "wss");
    let gateway = if has_tls { with_tls(gateway_for(all), Certificates::P_256) } else { gateway_for(all) }.started();
    let (_first, few) = hold(&gateway, transport, first, first);
    let (_second, many) = hold(&gateway, transport, all - first, all);
    let each = print_growth((first, few), (all, many));
    assert_eq!(gateway.metric("ringgate_logins_total"), all);
    let most = if has_tls { 640 } else { 512 };
    assert_target(each <= most, &format!("at most {most} B for a connection"));
}

/// Each pair is connections and resident bytes. Returns the bytes for each further connection.
fn print_growth((first, few): (u64, u64), (all, many): (u64, u64)) -> u64 {
    let each = many.saturating_sub(few) / (all - first);
    let (few, many) = (few / MIB, many / MIB);
    println!("resident: {few} MiB at {first}, {many} MiB at {all}; {each} B for each further connection");
    each
}

/// Returns the median time of 501 calls of `act`.
pub fn median_us(mut act: impl FnMut()) -> f64 {
    let mut time_us = || {
        let started = Instant::now();
        act();
        started.elapsed().as_secs_f64() * 1e6
    };
    let mut times: Vec<_> = (0..501).map(|_| time_us()).collect();
    times.sort_by(f64::total_cmp);
    times[250].round()
}

/// The most memory that the gateway has had resident since it started.
pub fn peak_resident_bytes(gateway: &Gateway) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.pid())).unwrap();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    kibibytes.unwrap().parse::<u64>().unwrap() << 10
}

/// Has the backend give `user` this many conversations, with one message each.
pub fn begin_conversations(gateway: &Gateway, user: &str, count: usize) {
    for first in (0..count).step_by(1000) {
        let message =
            |peer| serde_json::json!({"from": format!("{user}-{peer}"), "to": format!("user:{user}"), "text": "hello"});
        let messages: Vec<_> = (first..count.min(first + 1000)).map(message).collect();
        gateway.call("POST /v1/messages/batch", serde_json::json!({"messages": messages}));
    }
}
