//! Half an hour of chat and churn, with a retention so short that what is stored also leaves.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use crate::growth::disk_bytes;
use crate::size::{assert_target, sized};
use crate::support::*;
use crate::{MIB, await_phase, gateway_for, print_table};

const PARTS: usize = 6;
const SAMPLES_A_PART: u32 = 60;
/// How far the last third's peak may lie above that of the middle third. In the first, the caches fill.
const FLAT: f64 = 1.1;

/// The churn is one wave of new users after another. Each logs in, chats, is cut off, comes back and leaves.
pub fn soak() {
    let (connections, rate, wave, part) =
        sized((200_000, 2000, 2000, Duration::from_mins(5)), (100, 200, 5, Duration::ZERO));
    let gateway = gateway_for(connections).set("store.retention", "1m").started();
    let mut load = Load::start(&gateway, &format!("chat --connections {connections} --rate {rate} --duration 1h"));
    await_phase(&load, "running");
    let is_done = AtomicBool::new(false);
    let peaks = std::thread::scope(|scope| {
        scope.spawn(|| {
            let arguments = format!("storm --connections {wave} --rate 50 --duration {}", sized("2s", "50ms"));
            while !is_done.load(SeqCst) {
                Load::start(&gateway, &arguments).succeed();
            }
        });
        let peaks = [(); PARTS].map(|()| print_peaks(&gateway, part));
        is_done.store(true, SeqCst);
        peaks
    });
    load.interrupt();
    assert_eq!(print_table(&mut load)["reconnects"], 0);
    println!("{} logins of the churn", gateway.metric("ringgate_logins_total") - connections);
    for (at, name) in ["memory", "descriptors", "disk"].into_iter().enumerate() {
        let [middle, last] = [2, 4].map(|first| peaks[first][at].max(peaks[first + 1][at]) as f64);
        assert_target(last <= middle * FLAT, &format!("flat {name}"));
    }
}

/// Resident bytes, descriptors, and bytes on disk.
fn print_peaks(gateway: &Gateway, part: Duration) -> [u64; 3] {
    let mut peaks = [0; 3];
    for _ in 0..sized(SAMPLES_A_PART, 1) {
        sleep(part / SAMPLES_A_PART);
        let now = [gateway.resident_bytes(), gateway.metric("process_open_fds"), disk_bytes(gateway)];
        peaks = std::array::from_fn(|at| now[at].max(peaks[at]));
    }
    println!("at most {} MiB resident, {} descriptors, {} MiB on disk", peaks[0] / MIB, peaks[1], peaks[2] / MIB);
    peaks
}
