//! Ordinary chat beside one abuser at a time, on both stores and with the default limits.

mod abusers;
mod bystanders;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use ringgate_test_support::*;

use crate::common::{await_phase, gateway};
use crate::size::assert_target;
use crate::stores::tuned_mysql;
use abusers::ABUSERS;
use bystanders::PROBES;

const DURATION: Duration = Duration::from_secs(15);
/// A p99 passes if it is within this factor of the quiet run's, or below `ALWAYS_GOOD_MS`.
const WITHIN: f64 = 3.0;
const ALWAYS_GOOD_MS: f64 = 50.0;

/// `NEIGHBOURS=words` runs only the quiet run, and the abusers whose store and name have one of those words.
pub fn run() {
    // The low open-file limit makes the lobby small enough for one address to fill.
    let limited = || gateway(2500).under(&["prlimit", "--nofile=4096"]).set("delivery.resend_after", "1h");
    let mut missed = on_store("embedded", &limited().started());

    let (mysql, redis) = (tuned_mysql(), Redis::new(""));
    let gateway = limited().set("store.mysql", mysql.url(&mysql.database())).set("store.redis", redis.url());
    missed.extend(on_store("MariaDB", &gateway.started()));
    assert_target(missed.is_empty(), &format!("bystanders' p99 within 3× or 50 ms, beside {missed:?}"));
}

/// Prints a row for each abuser, and returns those beside which a bystander missed the target.
fn on_store(store: &str, gateway: &Gateway) -> Vec<String> {
    let wanted = std::env::var("NEIGHBOURS").unwrap_or_default();
    let is_wanted = |name: &str| wanted.split(',').any(|word| format!("{store} {name}").contains(word));
    if !ABUSERS.iter().any(|abuser| is_wanted(abuser.name)) {
        return Vec::new();
    }
    bystanders::prepare(gateway);
    let mut chat = Load::start(gateway, "chat --connections 200 --rate 300 --duration 1h");
    await_phase(&chat, "running");
    println!("{store}: p99 in ms of {}", PROBES.map(|(name, _)| name).join(", "));
    let quiet = bystanders::measure(gateway, DURATION);
    println!("{:>24}: {quiet:>6.1?}", "quiet");

    let mut missed = Vec::new();
    for abuser in ABUSERS.iter().filter(|abuser| is_wanted(abuser.name)) {
        let (held, stop) = ((abuser.prepare)(gateway), AtomicBool::new(false));
        thread::sleep(Duration::from_secs(2));
        let (beside, outcome) = thread::scope(|scope| {
            let abuse = scope.spawn(|| (abuser.run)(gateway, &|| !stop.load(Relaxed)));
            let beside = scope.spawn(|| bystanders::measure(gateway, DURATION)).join();
            stop.store(true, Relaxed);
            (beside.expect("no bystander is refused or disconnected"), abuse.join().unwrap())
        });
        println!("{:>24}: {beside:>6.1?}; the abuser: {outcome}", abuser.name);
        drop(held);
        if beside.iter().zip(quiet).any(|(&ms, quiet_ms)| ms > ALWAYS_GOOD_MS.max(WITHIN * quiet_ms)) {
            missed.push(format!("{} on {store}", abuser.name));
        }
    }
    chat.interrupt();
    let (_, report) = chat.finish();
    assert_eq!(["lost", "errors", "reconnects"].map(|name| report[name].as_u64()), [Some(0); 3], "{}", chat.output());
    missed
}
