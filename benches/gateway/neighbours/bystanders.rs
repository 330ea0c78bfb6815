//! The users whose waits are measured. Each panics if it is refused or disconnected.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use ringgate_test_support::*;

use crate::common::begin_conversations;

/// Each kind of request is made this often, by each of `USERS` in turn.
const INTERVAL: Duration = Duration::from_millis(10);
const USERS: u32 = 20;

/// Makes a user's request, and waits for its answer.
type Probe = fn(&Gateway, &str, &mut Peer);

pub const PROBES: [(&str, Probe); 4] = [("sends", send_one), ("history", history), ("lists", list), ("logins", log_in)];

pub fn prepare(gateway: &Gateway) {
    for user in (0..USERS).map(|number| format!("b{number}")) {
        begin_conversations(gateway, &user, 30);
        gateway.log_in(&user, "setup").send_many(1..=100, "user:friend", |_| noise(128));
    }
}

/// Returns the p99 of each probe, in milliseconds.
pub fn measure(gateway: &Gateway, duration: Duration) -> [f64; 4] {
    thread::scope(|scope| {
        let users = PROBES.map(|(name, probe)| {
            Vec::from_iter((0..USERS).map(|number| scope.spawn(move || repeat(gateway, name, probe, number, duration))))
        });
        users.map(|threads| {
            let mut waits: Vec<_> = threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
            waits.sort_unstable();
            waits[waits.len() * 99 / 100].as_secs_f64() * 1000.0
        })
    })
}

/// Each wait counts from when the request was due, so a stall counts for every request that it holds up.
fn repeat(gateway: &Gateway, device: &str, probe: Probe, number: u32, duration: Duration) -> Vec<Duration> {
    let (user, started) = (format!("b{number}"), Instant::now());
    let mut peer = gateway.greet(live(&user, &format!("{device}-{}", fastrand::u64(..)))).synced();
    let offsets =
        (0..).map(|round| INTERVAL * (round * USERS + USERS + number)).take_while(|offset| *offset < duration);
    let wait = |offset: Duration| {
        let due = started + offset;
        thread::sleep(due.saturating_duration_since(Instant::now()));
        probe(gateway, &user, &mut peer);
        due.elapsed()
    };
    offsets.map(wait).collect()
}

fn send_one(_: &Gateway, _: &str, peer: &mut Peer) {
    static LAST_CID: AtomicU64 = AtomicU64::new(0);
    peer.send(LAST_CID.fetch_add(1, Relaxed) + 1, "user:friend", &noise(128)).unwrap();
}

fn history(_: &Gateway, _: &str, peer: &mut Peer) {
    peer.ask(Up::History(wire::History { conversation: "user:friend".into(), ..Default::default() })).unwrap();
}

fn list(_: &Gateway, _: &str, peer: &mut Peer) {
    peer.ask(Up::ListConversations(wire::ListConversations { limit: 20, ..Default::default() })).unwrap();
}

fn log_in(gateway: &Gateway, user: &str, _: &mut Peer) {
    gateway.greet(live(user, "phone")).welcome();
}
