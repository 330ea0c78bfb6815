//! The TLS 1.3 of OpenSSL, Go, Java and Chromium, against the gateway's own records and across an upgrade.

use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::process::Command;

use ringgate_test_support::*;

use crate::console::run_in_browser;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gateway/tls_clients");

fn start() -> (Gateway, Certificates) {
    let gateway =
        Gateway::new("auto").set("limits.rate", 0).set("tls.required", true).set("delivery.resend_after", "1h");
    let certificates = Certificates::new(&format!("IP:{}", gateway.address.ip()));
    (gateway.with_certificate(&certificates).started(), certificates)
}

/// Chats through a program that joins its standard input and output to a TLS connection. `command` is given the gateway's
/// address and the authority's file.
fn chat_through(command: impl FnOnce(&str, &str) -> Command) {
    let (mut gateway, certificates) = start();
    let listener = TcpListener::bind(free_address()).unwrap();
    let theirs = OwnedFd::from(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    let mut command = command(&gateway.address.to_string(), &certificates.path("ca.pem"));
    let mut pipe = command.stdin(theirs.try_clone().unwrap()).stdout(theirs).spawn().expect("tests/run installs it");
    drop(command);

    let mut ana = Peer::on(listener.accept().unwrap().0);
    ana.say(Up::Hello(live("ana", "")));
    let mut ana = ana.synced();
    for cid in 1..=12 {
        let text = noise(if cid % 2 == 0 { 60_000 } else { 1 });
        ana.say(send(cid, None, "user:bob", &text));
        assert_eq!((ana.answer().unwrap().position, text_of(&ana.take_event(cid))), (cid, &*text));
        if cid == 6 {
            gateway.upgrade();
        }
    }
    gateway.signal(nix::sys::signal::SIGTERM);
    assert!(matches!(ana.next(), Down::Goodbye(problem) if problem.code() == Code::Draining));
    assert!(pipe.wait().unwrap().success() && gateway.wait().success());
}

#[test]
fn openssl_with_each_suite_and_padding() {
    for suite in ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"] {
        chat_through(|address, authority| {
            let mut openssl = program("openssl");
            openssl.args([
                "s_client",
                "-quiet",
                "-verify_quiet",
                "-verify_return_error",
                "-tls1_3",
                "-record_padding",
                "1000",
            ]);
            openssl.args(["-ciphersuites", suite, "-CAfile", authority, "-connect", address]);
            openssl
        });
    }
}

#[test]
fn go() {
    let binary = concat!(env!("CARGO_TARGET_TMPDIR"), "/go-pipe");
    succeed(Command::new("go").current_dir(FOLDER).args(["build", "-o", binary, "pipe.go"]));
    chat_through(|address, authority| {
        let mut pipe = Command::new(binary);
        pipe.args([address, authority]);
        pipe
    });
}

#[test]
fn java_with_key_updates() {
    chat_through(|address, authority| {
        let mut java = Command::new("java");
        java.current_dir(FOLDER).args(["Pipe.java", address, authority]);
        java
    });
}

#[test]
fn chromium() {
    let (mut gateway, _certificates) = start();
    run_in_browser("tls.js", &[&gateway.address.to_string(), &hello("ana", "").token], |request| {
        assert_eq!(request, "upgrade");
        gateway.upgrade();
    });
    assert_eq!(gateway.metric("ringgate_logins_total"), 1);
}
