//! The largest crowds: one that stays, and one that comes back all at once.

use crate::size::{assert_target, sized};
use crate::support::*;
use crate::{MIB, gateway_for, print_table};

const MILLION_RESIDENT_BYTES: u64 = 1536 * MIB;
/// How much longer coming back may take than the first logins.
const BACK_WITHIN: f64 = 1.5;

/// Ten minutes are two heartbeat timeouts, so a connection whose pings went astray would show as a reconnect.
pub fn million() {
    let (connections, duration) = sized((1_000_000, "10m"), (100, "300ms"));
    let gateway = gateway_for(connections);
    let gateway = if is_benchmarking() { gateway } else { gateway.set("heartbeat.interval", "100ms") }.started();
    let (rate, pid) = (sized(2000, 200), gateway.pid());
    let arguments = format!("chat --connections {connections} --rate {rate} --duration {duration} --pid {pid}");
    let mut load = Load::start(&gateway, &format!("{arguments} --timeout 2m"));
    load.finish();
    let resident = peak_resident_bytes(pid);
    println!("at most {} MiB resident, from the start to the last connection's end", resident / MIB);
    let report = print_table(&mut load);
    assert_eq!(report["reconnects"], 0);
    assert_eq!(report["sent"], gateway.metric("ringgate_messages_stored_total"));
    assert_target(resident < MILLION_RESIDENT_BYTES, "under 1.5 GiB resident");
}

/// Messages flow meanwhile, so that there is something to catch up on.
pub fn reconnect() {
    let (connections, rate, duration) = sized((200_000, 2000, "20s"), (100, 200, "200ms"));
    let gateway = gateway_for(connections).started();
    let arguments =
        format!("storm --connections {connections} --rate {rate} --duration {duration} --pid {}", gateway.pid());
    let report = print_table(&mut Load::start(&gateway, &arguments));
    let [login_s, storm_s] = ["login_s", "storm_s"].map(|name| report[name].as_f64().unwrap());
    let ratio = storm_s / login_s;
    println!(
        "{connections} first logged in within {login_s:.2} s, and were back and caught up in {storm_s:.2} s: {ratio:.2}×"
    );
    assert!(report["reconnects"].as_u64() >= Some(connections));
    assert_target(ratio <= BACK_WITHIN, "all back within 1.5× the time of their first logins");
}

/// The kernel's own record, which no sampling can miss.
fn peak_resident_bytes(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).expect("the gateway is running");
    kib.parse::<u64>().unwrap() << 10
}
