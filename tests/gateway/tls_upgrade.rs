//! TLS connections and tickets across upgrades, restarts and gateways.

use std::io::Write;
use std::sync::Arc;

use nix::sys::signal::{Signal, kill};
use ringgate_test_support::*;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, HandshakeKind};
use serde_json::json;

use crate::upgrade::begin_with_fault;

on_both!(tls_goes_on_through_failed_and_successful_upgrades_and_no_nonce_is_used_twice);

/// Whatever either process encrypts goes to the one socket, and the client takes each sequence number only once. So a
/// nonce that was used twice would end its connection.
fn tls_goes_on_through_failed_and_successful_upgrades_and_no_nonce_is_used_twice(io: &str) {
    let certificates = Certificates::new("DNS:localhost");
    let gateway = Gateway::new(io).with_certificate(&certificates).with_faults().variable("FAULT_SEND_BUFFER", 4096);
    let gateway =
        gateway.set("limits.rate", 0).set("delivery.resend_after", "1h").set("heartbeat.websocket_ping", "50ms");
    let mut gateway = gateway.started();
    let trust = certificates.trusted_over(&TLS13);
    let [mut stalled, mut writer] = ["bob", "cy"].map(|user| Tab::log_in(gateway.connect_tls(&trust), user));
    let (mut ana, large) = (gateway.log_in("ana", ""), |cid| format!("{cid:050000}"));

    for round in 0..6 {
        // In each upgrade a send is stuck in the middle of a record, a record is half read, and a key update is owed.
        let cids = round * 10 + 1..=round * 10 + 10;
        ana.send_many(cids.clone(), "user:bob", large);
        stalled.0.get_mut().conn.refresh_traffic_keys().unwrap();
        stalled.0.get_mut().flush().unwrap();
        let (TlsStream { conn, sock }, mut record) = (writer.0.get_mut(), Vec::new());
        conn.writer().write_all(b"\x81\x8b\0\0\0\0{\"ping\":{}}").and_then(|()| conn.write_tls(&mut record)).unwrap();
        sock.write_all(&record[..9]).unwrap();

        match round {
            0 | 2 => {
                let (mut successor, switches) = begin_with_fault(&gateway, Switch::HoldSyncs);
                eventually("it is opening the store", || switches.is_on(Switch::SyncsHeld));
                // It has the keys by now. It is killed, or it hangs until the gateway kills it.
                assert!(round == 0 || successor.await_outcome() == Some(-1));
            }
            4 => assert_eq!(begin_with_fault(&gateway, Switch::FailSyncs).0.await_outcome(), Some(1)),
            _ => {
                gateway = gateway.set("io", if round == 3 { "epoll" } else { io }).set("workers", round);
                gateway.upgrade();
                assert_eq!([gateway.metric("ringgate_connections"), gateway.metric("ringgate_logins_total")], [3, 3]);
            }
        }
        eventually("the failure is over", || gateway.log().matches("carries on").count() as u64 == round / 2 + 1);
        gateway.await_ready(true);

        writer.0.get_mut().sock.write_all(&record[9..]).unwrap();
        assert_eq!(writer.next(), json!({"pong": {}}));
        cids.for_each(|cid| assert_eq!(stalled.next()["event"]["message"]["text"], large(cid)));
    }
    gateway.signal(Signal::SIGTERM);
    assert!([stalled, writer].iter_mut().all(|tab| tab.goodbye().0.contains("DRAINING")));
    assert!(gateway.wait().success());
}

#[test]
fn clients_on_tls_1_2_are_asked_to_come_again_and_the_others_stay() {
    let certificates = Certificates::new("DNS:localhost");
    let mut gateway = Gateway::new("auto").with_certificate(&certificates).set("drain.duration", "1m").started();
    let [leaving, mut staying] = [(&TLS12, 0..20), (&TLS13, 20..40)].map(|(version, users)| {
        let trust = certificates.trusted_over(version);
        Vec::from_iter(users.map(|user| Tab::log_in(gateway.connect_tls(&trust), &number(user))))
    });
    let mut plain = gateway.log_in_many("u", 20);
    let mut old = gateway.hand_over();
    // A supervisor's stop would reach the old process too, and must not cost these clients their goodbye.
    kill(nix::unistd::Pid::from_raw(old.id() as i32), Signal::SIGTERM).unwrap();
    leaving.into_iter().for_each(|mut tab| assert!(tab.goodbye().0.contains("DRAINING")));
    assert_eq!(old.wait().unwrap().code(), Some(0));
    assert!(!gateway.log().contains("stopping at once"));
    plain.iter_mut().for_each(Peer::assert_quiet);
    for tab in &mut staying {
        tab.say(json!({"ping": {}}));
        assert_eq!(tab.next(), json!({"pong": {}}));
    }
    Tab::log_in(gateway.connect_tls(&certificates.trusted_over(&TLS12)), "back");
    // The old process has left the listener open, and keeps no socket from closing.
    drop(staying);
    gateway.stop();
    plain.into_iter().for_each(|mut peer| assert_eq!(peer.goodbye().code(), Code::Draining));
}

fn resumes(gateway: &Gateway, trust: &Arc<ClientConfig>) -> bool {
    Tab::log_in(gateway.connect_tls(trust), "ana").0.get_ref().conn.handshake_kind() == Some(HandshakeKind::Resumed)
}

#[test]
fn a_ticket_of_tls_1_3_holds_wherever_the_same_key_is_served_and_one_of_1_2_only_in_its_process() {
    let certificates = Certificates::new("DNS:localhost");
    let start = || Gateway::new("auto").with_certificate(&certificates).with_faults().started();
    let (mut gateway, trusts) = (start(), [&TLS13, &TLS12].map(|version| certificates.trusted_over(version)));
    let both_resume = |gateway: &Gateway| trusts.each_ref().map(|trust| resumes(gateway, trust));
    assert_eq!([both_resume(&gateway), both_resume(&gateway)], [[false; 2], [true; 2]]);
    gateway.upgrade();
    assert_eq!(both_resume(&gateway), [true, false]);
    gateway.crash_and_restart();
    assert_eq!(both_resume(&gateway), [true, false]);
    assert_eq!(both_resume(&start()), [true, false]);

    for (days, is_resumed) in [(6, true), (14, false)] {
        gateway.switches.set(Switch::ClockStepSeconds, days * 86_400);
        let mut stream = gateway.connect_tls(&trusts[0]);
        stream.conn.complete_io(&mut stream.sock).unwrap();
        assert_eq!(stream.conn.handshake_kind() == Some(HandshakeKind::Resumed), is_resumed);
    }
    certificates.issue("server", "/CN=server", "DNS:localhost");
    assert!(!resumes(&start(), &trusts[0]));
}
