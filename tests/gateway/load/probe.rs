//! `ringgate-loadgen probe`.

use std::net::TcpListener;

use nix::libc::EPERM;
use nix::sys::signal::Signal::SIGSTOP;
use ringgate_test_support::*;
use serde_json::Value;

use super::{forward, pipe};

fn names(report: &Value) -> Vec<&str> {
    report["steps"].as_array().unwrap().iter().map(|step| step["name"].as_str().unwrap()).collect()
}

#[track_caller]
fn fails_at(mut load: Load, step: &str, cause: &str) {
    let (code, report) = load.finish();
    assert!(code == 1 && report["ok"] == false && names(&report).last() == Some(&step), "{}", load.output());
    assert!(load.output().contains(cause) && !load.output().contains(SECRET), "{}", load.output());
}

#[test]
fn the_probe_takes_every_step_on_every_transport() {
    let ours = Certificates::new("DNS:chat.example");
    let gateway = Gateway::new("auto").with_certificate(&ours).started();
    for transport in ["tcp", "ws", "tls", "wss"] {
        let mut load = Load::start(&gateway, &format!("probe --transport {transport} --timeout 90s"));
        let (code, report) = load.finish();
        assert!(code == 0 && report["ok"] == true && report["steps"][0]["took_us"].is_u64(), "{}", load.output());
        assert_eq!(names(&report), ["log in", "send", "receive", "signal", "send while away", "reconnect", "catch up"]);
    }
}

#[test]
fn the_probe_names_the_step_that_fails_and_why() {
    let mut gateway = Gateway::new("auto").started();
    let probe = |gateway: &Gateway, arguments: &str| Load::start(gateway, &format!("probe --timeout {arguments}"));
    fails_at(probe(&gateway, &format!("90s --secret {}", "x".repeat(32))), "log in", "goodbye BAD_TOKEN");
    fails_at(probe(&gateway, &format!("90s --transport ws --target {}", gateway.admin)), "log in", "HTTP 404");
    gateway.signal(SIGSTOP);
    eventually("it has stopped", || gateway.is_stopped());
    fails_at(probe(&gateway, "100ms"), "log in", "no answer came in 100ms");
    gateway.kill();
    fails_at(probe(&gateway, "90s"), "log in", "Connection refused");
}

#[test]
fn the_probe_catches_a_replay_that_lacks_a_message() {
    let gateway = Gateway::new("auto").started();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let load = Load::start(&gateway, &format!("probe --timeout 90s --target {}", listener.local_addr().unwrap()));
    let link = || {
        let (client, server) = (listener.accept().unwrap().0, gateway.connect());
        pipe(&client, &server.stream);
        (client, server)
    };
    [link(), link()].iter().for_each(|(client, server)| pipe(&server.stream, client));
    let (mut client, mut server) = link();
    forward(&mut client, server.next());
    assert!(matches!(server.next(), Down::Event(_)));
    forward(&mut client, server.next());
    fails_at(load, "catch up", "is not the message that was due");
}

#[test]
fn without_io_uring_the_probe_says_why() {
    let gateway = Gateway::new("auto").with_faults().variable("FAULT_URING_ERRNO", EPERM).started();
    let mut load = Load::start(&gateway, "probe");
    assert!(load.finish().0 == 1 && load.output().contains("needs io_uring, but a seccomp"), "{}", load.output());
}
