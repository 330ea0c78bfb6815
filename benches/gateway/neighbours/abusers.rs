//! The abusers. None heeds `retry_after_ms`: each asks again after a short pause, for as long as it is told to go on.

use std::collections::VecDeque;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use ringgate_test_support::*;
use serde_json::json;
use socket2::{Domain, Socket, Type};

use crate::common::begin_conversations;

type GoOn<'a> = &'a (dyn Fn() -> bool + Sync);

pub struct Abuser {
    pub name: &'static str,
    /// Sets the store up, and returns connections that must stay open meanwhile.
    pub prepare: fn(&Gateway) -> Vec<Peer>,
    /// Abuses the gateway, and says how that went.
    pub run: fn(&Gateway, GoOn) -> String,
}

pub const ABUSERS: [Abuser; 9] = [
    Abuser { name: "stores 4 KiB bodies", prepare: |_| Vec::new(), run: store_bodies },
    Abuser { name: "lists of 100,000", prepare: many_conversations, run: list },
    Abuser { name: "64 KiB signals to 1,000", prepare: slow_members, run: large_signals },
    Abuser { name: "pulls", prepare: |gateway| large_inbox(gateway, "puller"), run: pull },
    Abuser { name: "histories of 1 MiB", prepare: |gateway| large_inbox(gateway, "reader"), run: history },
    Abuser { name: "new devices", prepare: |_| Vec::new(), run: new_devices },
    Abuser { name: "announcements", prepare: |_| Vec::new(), run: announce },
    Abuser { name: "typing", prepare: small_groups, run: typing },
    Abuser { name: "silent connections", prepare: |_| Vec::new(), run: silent_connections },
];

const PAUSE: Duration = Duration::from_millis(1);

/// Runs `attempts` on each of `threads` threads. It is given its number, and returns whether each attempt succeeded.
fn count_attempts<I: Iterator<Item = bool>>(
    threads: usize,
    go_on: GoOn,
    attempts: impl Fn(usize) -> I + Sync,
) -> String {
    let results: Vec<bool> = thread::scope(|scope| {
        let attempts = &attempts;
        let run = move |number| {
            let paused =
                attempts(number).inspect(|&has_succeeded| sleep(if has_succeeded { Duration::ZERO } else { PAUSE }));
            paused.take_while(|_| go_on()).collect::<Vec<_>>()
        };
        let threads: Vec<_> = (0..threads).map(|number| scope.spawn(move || run(number))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let served = results.iter().filter(|&&has_succeeded| has_succeeded).count();
    format!("{served} served, {} refused", results.len() - served)
}

fn store_bodies(gateway: &Gateway, go_on: GoOn) -> String {
    let (mut peer, body, mut stored, mut cid) = (gateway.log_in("storer", ""), noise(4096), 0, 0);
    while go_on() {
        peer.say_all((cid + 1..=cid + 256).map(|cid| send(cid, None, "user:victim", &body)));
        stored += (0..256).filter(|_| peer.answer().is_ok()).count() as u64;
        cid += 256;
        sleep(20 * PAUSE);
    }
    format!("{stored} served, {} refused", cid - stored)
}

fn many_conversations(gateway: &Gateway) -> Vec<Peer> {
    begin_conversations(gateway, "lister", 100_000);
    Vec::new()
}

fn ask_on_devices(gateway: &Gateway, go_on: GoOn, user: &str, request: Up) -> String {
    count_attempts(4, go_on, |device| {
        let (mut peer, request) = (gateway.log_in(user, &device.to_string()), request.clone());
        std::iter::repeat_with(move || peer.ask(request.clone()).is_ok())
    })
}

fn list(gateway: &Gateway, go_on: GoOn) -> String {
    let request = Up::ListConversations(wire::ListConversations { limit: 20, ..Default::default() });
    ask_on_devices(gateway, go_on, "lister", request)
}

fn slow_members(gateway: &Gateway) -> Vec<Peer> {
    gateway.set_group("crowd", (0..1000).map(|number| format!("m{number}")).chain(["shouter".into()]));
    gateway.log_in_many("m", 1000)
}

fn large_signals(gateway: &Gateway, go_on: GoOn) -> String {
    let (mut peer, signals) = (gateway.log_in("shouter", ""), encode(vec![signal("group:crowd", &noise(65_536)); 16]));
    let before = gateway.metric("ringgate_signals_sent_total");
    while go_on() {
        peer.stream.write_all(&signals).unwrap();
        sleep(100 * PAUSE);
    }
    assert_eq!(gateway.metric("ringgate_goodbyes_total{code=\"FULL\"}"), 0, "no member is disconnected");
    format!("{} served", (gateway.metric("ringgate_signals_sent_total") - before) / 1000)
}

fn large_inbox(gateway: &Gateway, user: &str) -> Vec<Peer> {
    let messages = vec![json!({"from": "friend", "to": format!("user:{user}"), "text": noise(4096)}); 250];
    gateway.call("POST /v1/messages/batch", json!({"messages": messages}));
    Vec::new()
}

fn pull(gateway: &Gateway, go_on: GoOn) -> String {
    count_attempts(4, go_on, |device| {
        let mut peer = gateway.log_in("puller", &device.to_string());
        std::iter::repeat_with(move || {
            peer.say(Up::Pull(wire::Pull { after: 0 }));
            while !matches!(peer.next(), Down::Synced(_)) {}
            true
        })
    })
}

fn history(gateway: &Gateway, go_on: GoOn) -> String {
    let request = Up::History(wire::History { conversation: "user:friend".into(), limit: 500, ..Default::default() });
    ask_on_devices(gateway, go_on, "reader", request)
}

fn new_devices(gateway: &Gateway, go_on: GoOn) -> String {
    count_attempts(4, go_on, |_| {
        std::iter::repeat_with(|| {
            let mut peer = gateway.greet(live("changer", &fastrand::u64(..).to_string()));
            let is_welcomed = matches!(peer.next(), Down::Welcome(_));
            is_welcomed && peer.stream.write_all(&encode([ack(0)])).is_ok()
        })
    })
}

fn announce(gateway: &Gateway, go_on: GoOn) -> String {
    count_attempts(64, go_on, |batch| {
        let message = |number| json!({"to": format!("user:a{batch}-{number}"), "text": noise(128)});
        let body = json!({"messages": Vec::from_iter((0..1000).map(message))}).to_string();
        std::iter::repeat_with(move || gateway.api("POST /v1/messages/batch", "", &body).0 == 200)
    })
}

fn small_groups(gateway: &Gateway) -> Vec<Peer> {
    (0..100).for_each(|group| {
        gateway.set_group(&format!("t{group}"), ["typist".into(), format!("x{group}"), format!("y{group}")])
    });
    gateway.log_in_many("x", 100)
}

fn typing(gateway: &Gateway, go_on: GoOn) -> String {
    let (mut peer, before) = (gateway.log_in("typist", ""), gateway.metric("ringgate_signals_sent_total"));
    while go_on() {
        peer.say_all((0..100).map(|group| signal(&format!("group:t{group}"), "typing")));
        sleep(20 * PAUSE);
    }
    format!("{} served", gateway.metric("ringgate_signals_sent_total") - before)
}

/// One address opens 1,800 connections a second and says nothing. Meanwhile others take a second over their `Hello`.
fn silent_connections(gateway: &Gateway, go_on: GoOn) -> String {
    thread::scope(|scope| {
        let slow = scope.spawn(|| {
            while go_on() {
                let peers: Vec<_> = (0..50).map(|_| gateway.connect()).collect();
                sleep(Duration::from_secs(1));
                for (number, mut peer) in peers.into_iter().enumerate() {
                    peer.say(Up::Hello(live(&format!("slow{number}"), "")));
                    peer.welcome();
                }
            }
        });
        let (mut open, started, mut count) = (VecDeque::new(), Instant::now(), 0);
        while go_on() {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            socket.set_linger(Some(Duration::ZERO)).unwrap();
            socket.bind(&SocketAddr::from((Ipv4Addr::new(127, 99, 0, 1), 0)).into()).unwrap();
            socket.connect(&gateway.address.into()).unwrap();
            open.push_front(socket);
            open.truncate(6000);
            count += 1;
            sleep((started + Duration::from_secs(count) / 1800).saturating_duration_since(Instant::now()));
        }
        slow.join().expect("a client with a slow Hello is welcomed");
        format!("{count} opened")
    })
}
