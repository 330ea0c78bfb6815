//! The console: what it serves to whom, and the page itself in headless Chromium.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::*;

/// Runs a script of `web/test/` to its end. Each line that it prints is a request, which `serve` carries out.
pub fn run_in_browser(script: &str, arguments: &[&str], mut serve: impl FnMut(&str)) {
    let mut node = Command::new("node")
        .arg(format!("{}/web/test/{script}", env!("CARGO_MANIFEST_DIR")))
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("node is missing; tests/run installs it");
    let mut answers = node.stdin.take().unwrap();
    for request in BufReader::new(node.stdout.take().unwrap()).lines() {
        serve(&request.unwrap());
        writeln!(answers, "done").unwrap();
    }
    let output = node.wait_with_output().unwrap();
    assert!(output.status.success(), "{script} failed:\n{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn two_users_chat_through_going_offline_and_a_restart() {
    let mut gateway = Gateway::new("auto").started();
    let (page, socket) = (format!("http://{}/", gateway.admin), format!("ws://{}/ws", gateway.address));
    run_in_browser("console.js", &[&page, &socket, API_KEY], |request| match request {
        "kill" => gateway.kill(),
        "start" => gateway.start(),
        other => panic!("the script asks for {other:?}"),
    });
    let texts = pluck(&gateway.events("console-bob"), "/message/text");
    assert_eq!(texts[2..5], ["while away", "while down", "before reloading"]);
}

#[test]
fn the_page_needs_no_key_and_its_tokens_do() {
    let gateway = Gateway::new("auto").started();
    let url = format!("http://{}/", gateway.admin);
    let curl = Command::new("curl").args(["-sSi", "--noproxy", "*", &url]).output().unwrap();
    let page = String::from_utf8(curl.stdout).unwrap();
    assert!(page.contains("content-security-policy: default-src 'none'; script-src 'self';"), "{page}");
    assert!(page.contains(&format!("connect-src 'self' ws://{}/ws;", gateway.address)), "{page}");
    assert!(!page.contains(API_KEY));

    for headers in ["", "Authorization: Bearer a-guess\r\n"] {
        assert_eq!(gateway.http("POST /console/chat", headers, b"").0, 401);
    }
    let chat = gateway.call("POST /console/chat", Value::Null);
    assert!(chat["tokens"].as_object().unwrap().keys().eq(["console-ana", "console-bob"]));
    assert!(!gateway.get("/openapi.json").1.contains("/console"));
}

#[test]
fn only_a_terminal_gets_a_link_with_the_key() {
    let key = "a+key&with#signs%that/a/link/must/escape";
    let piped = Gateway::new("auto").set("auth.api_key", key).started();
    assert!(piped.banner().contains(&format!("console   http://{}/ ", piped.admin)));
    assert!(!piped.banner().contains("escape"));

    // The test can end only `script`, so the gateway is made to die with it.
    let on_terminal = r#"exec script -qfec "exec setpriv --pdeathsig KILL '$0' $*" /dev/null"#;
    let shown = Gateway::new("auto").set("auth.api_key", key).under(&["sh", "-c", on_terminal]).started();
    assert!(shown.banner().contains(&format!("http://{}/#key={}", shown.admin, escaped(key))), "{}", shown.banner());
}
