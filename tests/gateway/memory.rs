//! These bounds tell memory that is given back from memory that is kept. The benchmarks have the figures.

use std::io::Write;

use ringgate_test_support::*;

use crate::MIB;
use crate::many_sockets;

on_both!(memory_falls_back_after_one_large_message_each, memory_follows_bytes_received_under_a_cap);

fn memory_falls_back_after_one_large_message_each(io: &str) {
    let _turn = many_sockets();
    let gateway = Gateway::new(io).set("delivery.resend_after", "1h").started();
    let mut peers = gateway.log_in_many("u", 8000);
    let (before, text) = (gateway.resident_bytes(), "x".repeat(65_536));
    // Signals first: they fill the same buffers, and leave the store out of it.
    for sender in (0..8000).step_by(2) {
        for (from, to) in [(sender, sender + 1), (sender + 1, sender)] {
            peers[from].say(signal(&format!("user:u{to}"), &text));
            assert!(matches!(peers[to].next(), Down::Signal(_)));
        }
    }
    eventually("memory has fallen back", || gateway.resident_bytes() < before + 32 * MIB);

    for group in peers.chunks_mut(500) {
        group.iter_mut().for_each(|peer| peer.say(send(1, None, "user:sink", &text)));
        for peer in group {
            peer.answer().unwrap();
            peer.event(1);
        }
    }
    // A buffer kept each way would be 1,000 MiB. The store may keep two memtables.
    gateway.await_metric("ringgate_buffered_bytes", 0);
    eventually("memory has fallen back", || gateway.resident_bytes() < before + 320 * MIB);
}

fn memory_follows_bytes_received_under_a_cap(io: &str) {
    let _turn = many_sockets();
    let gateway = Gateway::new(io).set("limits.buffered", "16MiB").started();
    let mut peers = gateway.log_in_many("u", 10_000);
    let before = gateway.resident_bytes();
    peers.iter_mut().for_each(|peer| peer.stream.write_all(&[0, 0x10, 0, 0, 1]).unwrap());
    eventually("all have been read", || gateway.metric("ringgate_buffered_bytes") >= 5 * 10_000);
    assert!(gateway.metric("ringgate_buffered_bytes") < MIB && gateway.resident_bytes() < before + 16 * MIB);

    // Now 400 of them send most of their frames, which is 380 MiB.
    for peer in &mut peers[..400] {
        _ = peer.stream.write_all(&vec![0; 1_000_000]);
    }
    let evicted = || gateway.metric("ringgate_goodbyes_total{code=\"FULL\"}");
    eventually("the cap holds", || evicted() >= 400 - 16 && gateway.metric("ringgate_buffered_bytes") <= 16 * MIB);
    assert!(evicted() <= 400, "a connection that holds next to nothing was ended");
    eventually("memory has fallen back", || gateway.resident_bytes() < before + 64 * MIB);
    gateway.log_in("ana", "").send(1, "user:bob", "hi").unwrap();
}
