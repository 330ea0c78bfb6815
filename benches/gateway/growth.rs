//! Whether a message costs more with more connections, or in a fuller store.

use std::thread::sleep;
use std::time::{Duration, Instant};

use ringgate_test_support::*;

use crate::common::{MIB, await_quiet_host, gateway_for, print_table};
use crate::size::{assert_target, sized};

/// The factor by which a message may cost more at ten times the size.
const WITHIN: f64 = 1.5;
/// The disk space that is allowed for one message, with room for compactions.
const MESSAGE_BYTES: u64 = 2048;

pub fn connections() {
    let (counts, duration) = (sized([20_000, 200_000], [20, 200]), sized("30s", "200ms"));
    let ratios =
        [("chat", "a stored message", 10_000), ("signal", "a signal", 20_000)].map(|(scenario, what, rate)| {
            let rate = sized(rate, 500);
            let [few_us, many_us] = counts.map(|connections| {
                await_quiet_host();
                println!("-- {scenario}: {connections} connections, {rate} a second");
                let gateway = gateway_for(connections).started();
                let pid = gateway.pid();
                let load =
                    format!("{scenario} --connections {connections} --rate {rate} --duration {duration} --pid {pid}");
                print_table(&mut Load::start(&gateway, &load))["server"]["cpu_us_each"].as_f64().unwrap()
            });
            let ([few, many], ratio) = (counts, many_us / few_us);
            println!("CPU for {what}: {few_us:.1} µs at {few} connections, {many_us:.1} µs at {many}: {ratio:.2}×");
            ratio
        });
    assert_target(ratios.iter().all(|&ratio| ratio <= WITHIN), "at most 1.5× the CPU for a message");
}

/// One closed loop both fills the store and is measured. A second one would have new users, whose keys lie apart from
/// the stored ones and are cheap to compact.
///
/// A step is a million messages, which is many memtables and their compactions. The fuller store gets two steps, since
/// its compactions are larger and rarer.
pub fn fill() {
    let (step, connections, in_flight) = sized((1_000_000, 1000, 16), (200, 10, 2));
    let gateway = gateway_for(connections).set("limits.rate", 0).started();
    let (free, needed) = (free_bytes(&gateway), 12 * step * MESSAGE_BYTES);
    assert!(free >= needed, "it needs {} MiB of disk, and {} MiB are free", needed / MIB, free / MIB);

    let arguments = format!("chat --connections {connections} --in-flight {in_flight} --duration 2h");
    let mut load = Load::start(&gateway, &arguments);
    let mut marks = vec![await_stored(&gateway, &mut load, step)];
    for _ in 1..12 {
        let last = marks[marks.len() - 1];
        // A tiny step may be passed between two looks.
        let mark = await_stored(&gateway, &mut load, (last.stored / step + 1) * step);
        println!("from {} to {} stored: {:.0} a second", last.stored, mark.stored, last.rate_until(mark));
        marks.push(mark);
    }
    load.interrupt();
    let (early, late) = (marks[0].rate_until(marks[1]), marks[9].rate_until(marks[11]));
    println!(
        "{early:.0} a second with {} stored, {late:.0} with {}: {:.2}× the time for each; {} MiB on disk, {} MiB resident",
        marks[0].stored,
        marks[9].stored,
        early / late,
        disk_bytes(&gateway) / MIB,
        gateway.resident_bytes() / MIB
    );
    print_table(&mut load);
    assert_target(early / late <= WITHIN, "a rate within 1.5× of that with a tenth stored");
}

#[derive(Clone, Copy)]
struct Mark {
    stored: u64,
    at: Instant,
}

impl Mark {
    fn rate_until(self, later: Self) -> f64 {
        (later.stored - self.stored) as f64 / (later.at - self.at).as_secs_f64()
    }
}

fn await_stored(gateway: &Gateway, load: &mut Load, count: u64) -> Mark {
    let look = || Mark { stored: gateway.metric("ringgate_messages_stored_total"), at: Instant::now() };
    let mut last = look();
    while last.stored < count {
        assert!(load.is_running() && last.at.elapsed() < PATIENCE, "nothing more is stored:\n{}", load.output());
        sleep(Duration::from_millis(sized(100, 10)));
        last = Some(look()).filter(|mark| mark.stored > last.stored).unwrap_or(last);
    }
    last
}

fn free_bytes(gateway: &Gateway) -> u64 {
    let disk = nix::sys::statvfs::statvfs(&gateway.path("")).unwrap();
    disk.blocks_available() * disk.fragment_size()
}

/// A compaction may delete a file while they are counted, so the exit code is passed over.
pub fn disk_bytes(gateway: &Gateway) -> u64 {
    let output = gateway.beside("du").args(["--summarize", "--block-size=1", "ringgate-data"]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}
