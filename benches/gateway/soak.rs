//! Half an hour of chat and churn, with a retention so short that what is stored also leaves.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use ringgate_test_support::*;

use crate::common::{MIB, await_phase, gateway_for, print_table};
use crate::growth::disk_bytes;
use crate::size::{assert_target, sized};

const PARTS: usize = 6;
const SAMPLES_A_PART: u32 = 150;
/// How far the last third's mean may lie above that of the middle third. In the first, the caches fill. Peaks would not
/// do: the disk's is the moment at which a compaction has both its input and its output, and samples may miss it.
const FLAT: f64 = 1.1;

/// The churn is one wave of new users after another. Each logs in, chats, is cut off, comes back and leaves.
///
/// A conversation's head never expires. The rate is high enough that most pairs of contacts have met in the first third.
pub fn soak() {
    let (connections, rate, wave, part) =
        sized((200_000, 5000, 2000, Duration::from_mins(5)), (100, 200, 5, Duration::ZERO));
    let gateway = gateway_for(connections).set("store.retention", "1m").started();
    let mut load = Load::start(&gateway, &format!("chat --connections {connections} --rate {rate} --duration 1h"));
    await_phase(&load, "running");
    let is_done = AtomicBool::new(false);
    let means = std::thread::scope(|scope| {
        scope.spawn(|| {
            let arguments = format!("storm --connections {wave} --rate 50 --duration {}", sized("2s", "50ms"));
            while !is_done.load(SeqCst) {
                Load::start(&gateway, &arguments).succeed();
            }
        });
        let means = [(); PARTS].map(|()| print_usage(&gateway, part));
        is_done.store(true, SeqCst);
        means
    });
    load.interrupt();
    assert_eq!(print_table(&mut load)["reconnects"], 0);
    println!("{} logins of the churn", gateway.metric("ringgate_logins_total") - connections);
    for (at, name) in ["memory", "descriptors", "disk"].into_iter().enumerate() {
        let [middle, last] = [2, 4].map(|first| (means[first][at] + means[first + 1][at]) as f64);
        assert_target(last <= middle * FLAT, &format!("flat {name}"));
    }
}

/// Returns the means of resident MiB, descriptors, and MiB on disk.
fn print_usage(gateway: &Gateway, part: Duration) -> [u64; 3] {
    let sample = |_| {
        sleep(part / SAMPLES_A_PART);
        [gateway.resident_bytes() / MIB, gateway.metric("process_open_fds"), disk_bytes(gateway) / MIB]
    };
    let samples: Vec<_> = (0..sized(SAMPLES_A_PART, 1)).map(sample).collect();
    let column = |at: usize| samples.iter().map(move |sample| sample[at]);
    let means = [0, 1, 2].map(|at| column(at).sum::<u64>() / samples.len() as u64);
    let [resident, descriptors, disk] =
        [0, 1, 2].map(|at| format!("{} ({} to {})", means[at], column(at).min().unwrap(), column(at).max().unwrap()));
    println!("{resident} MiB resident, {descriptors} descriptors, {disk} MiB on disk");
    means
}
