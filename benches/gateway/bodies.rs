//! Memory under large loads of bytes: what the embedded store is filled with, and what waits for slow readers.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use ringgate_test_support::*;

use crate::common::{MIB, SETTLE, gateway, peak_resident_bytes};
use crate::size::{assert_target, sized};

const SENDERS: u64 = 16;
/// Each sender writes to this many users in turn.
const CONTACTS: u64 = 100;
const MOST_RESIDENT: u64 = 512 * MIB;

#[derive(Clone, Copy)]
struct Kind {
    bytes: usize,
    is_random: bool,
}

fn kinds() -> impl Iterator<Item = Kind> {
    [65_536, 4096, 128].into_iter().flat_map(|bytes| [false, true].map(|is_random| Kind { bytes, is_random }))
}

fn unlimited(max_connections: u64) -> Gateway {
    let gateway = gateway(max_connections).set("limits.rate", 0);
    gateway.set("delivery.resend_after", "1h").set("heartbeat.timeout", "1h").started()
}

/// Fills one store with 10 GiB, a sixth of each kind of body.
pub fn mixed() {
    let mut gateway = unlimited(100);
    kinds().for_each(|kind| fill(&gateway, kind, sized(10 << 30, 1 << 20) / 6));
    restart(&mut gateway);
}

/// Fills a new store with 10 GiB of each kind. The short bodies take most of the time, and 30 GiB of disk.
pub fn each() {
    for kind in kinds() {
        let mut gateway = unlimited(100);
        fill(&gateway, kind, 10 << 30);
        restart(&mut gateway);
    }
}

fn fill(gateway: &Gateway, kind: Kind, total_bytes: u64) {
    let (count, started) = ((total_bytes / kind.bytes as u64).div_ceil(SENDERS), Instant::now());
    let slowest = thread::scope(|scope| {
        let senders: Vec<_> =
            (0..SENDERS).map(|sender| scope.spawn(move || send_flat_out(gateway, sender, kind, count))).collect();
        senders.into_iter().map(|sender| sender.join().unwrap()).max().unwrap()
    });
    let (seconds, peak) = (started.elapsed().as_secs_f64(), peak_resident_bytes(gateway));
    println!(
        "{} B, {}: {:.0} a second, {:.0} MiB/s; the slowest ack {slowest:.0?}; at most {} MiB resident; {} MiB on disk; throttled for {:.1} s in all",
        kind.bytes,
        if kind.is_random { "random" } else { "repetitive" },
        (count * SENDERS) as f64 / seconds,
        (total_bytes / MIB) as f64 / seconds,
        peak / MIB,
        gateway.metric("ringgate_store_bytes") / MIB,
        gateway.metrics()["ringgate_store_throttled_seconds_total"],
    );
    assert_target(peak < MOST_RESIDENT, "under 512 MiB resident");
    assert_target(slowest < Duration::from_secs(1), "no ack takes over a second");
}

/// Keeps up to 256 messages or 512 KiB in flight. Returns the longest wait for an ack.
fn send_flat_out(gateway: &Gateway, sender: u64, kind: Kind, count: u64) -> Duration {
    let mut peer = gateway.greet(live(&format!("s{sender}"), ""));
    let (first, in_flight) = (peer.welcome().last_cid + 1, ((512 << 10) / kind.bytes).min(256));
    let pool = if kind.is_random { noise(sized(8 << 20, 1 << 17)) } else { "x".repeat(1 << 17) };
    let message = |cid: u64| {
        let start = fastrand::usize(..pool.len() - kind.bytes);
        send(cid, None, &format!("user:r{sender}-{}", cid % CONTACTS), &pool[start..start + kind.bytes])
    };
    let mut slowest = Duration::ZERO;
    for start in (first..first + count).step_by(in_flight) {
        let cids = start..(start + in_flight as u64).min(first + count);
        let sent_at = Instant::now();
        peer.say_all(cids.clone().map(message));
        cids.for_each(|_| _ = peer.answer().unwrap());
        slowest = slowest.max(sent_at.elapsed());
    }
    slowest
}

/// A start after a kill replays the journal, and takes up the merges that were under way.
fn restart(gateway: &mut Gateway) {
    gateway.crash_and_restart();
    sleep(sized(2 * SETTLE, Duration::ZERO));
    println!("after a kill and 10 s: at most {} MiB resident", peak_resident_bytes(gateway) / MIB);
    assert_target(peak_resident_bytes(gateway) < MOST_RESIDENT, "under 512 MiB resident after a kill");
}

/// Clients that have stopped reading are sent signals, or stored messages, or ask for large pages.
pub fn slow_readers() {
    let (count, body) = (sized(700, 5), noise(60_000));
    for load in ["signals", "messages", "histories"] {
        let gateway = unlimited(1000);
        let mut sender = gateway.log_in("sender", "");
        gateway.set_group("all", (0..count).map(|number| format!("u{number}")).chain(["sender".into()]));
        let mut readers = gateway.log_in_many("u", count);
        if load == "signals" {
            for number in (0..count).cycle().take(count * 40) {
                sender.say(signal(&format!("user:u{number}"), &body));
            }
        } else {
            sender.send_many(1..=40, "group:all", |_| body.clone());
        }
        if load == "histories" {
            let history = Up::History(wire::History { conversation: "group:all".into(), ..Default::default() });
            for (number, reader) in readers.iter_mut().enumerate() {
                *reader = gateway.log_in(&format!("u{number}"), "other");
                reader.say_all(vec![history.clone(); 8]);
            }
        }
        sleep(sized(SETTLE, Duration::ZERO));
        let (peak, ended) = (peak_resident_bytes(&gateway), gateway.metric("ringgate_goodbyes_total{code=\"FULL\"}"));
        println!("{load}: at most {} MiB resident, and {ended} of {count} disconnected", peak / MIB);
        assert_target(peak < MOST_RESIDENT && ended == 0, "all stay, within limits.buffered");
    }
}
