//! The parts that every message passes, in memory: `cargo bench --bench micro [-- NAME]`.

mod codec;
mod fan_out;
mod ledger;

use divan::Bencher;
use ringgate_core::shard::Wheel;
use ringgate_core::snowflake::Snowflakes;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BODY: [u8; 128] = [7; 128];
const UNIX_MS: u64 = 1_800_000_000_000;
const HEARTBEAT_MS: u64 = 300_000;

fn main() {
    divan::main();
}

#[divan::bench]
fn next_id(bencher: Bencher) {
    let mut ids = Snowflakes::resume(0, 0);
    bencher.bench_local(|| ids.next(divan::black_box(UNIX_MS)));
}

/// An entry comes due, and is put back a heartbeat's timeout later.
#[divan::bench(args = [20_000, 200_000])]
fn wheel_round(bencher: Bencher, entries: u32) {
    let (mut wheel, mut now_ms) = (Wheel::new(0, entries as usize), 0);
    (0..entries).for_each(|key| wheel.due_by(key, fastrand::u64(..HEARTBEAT_MS)));
    bencher.bench_local(|| {
        loop {
            match wheel.pop_due(now_ms) {
                Some(key) => return wheel.due_by(key, now_ms + HEARTBEAT_MS),
                None => now_ms = wheel.next_due_ms(),
            }
        }
    });
}
