//! `GET /v1/gateways`.

use serde_json::{Value, json};

use super::*;

#[test]
fn a_lone_gateway_lists_itself_to_any_origin() {
    let certificates = Certificates::new("DNS:localhost");
    let [plain, everywhere, proxied] = started([
        Gateway::new("auto").set("max_connections", 1),
        Gateway::new("epoll").with_certificate(&certificates).set("listen", "0.0.0.0:0"),
        Gateway::new("auto").set("cluster.advertise", "tls://chat.example.com:443"),
    ]);
    let list =
        |address, host| serde_json::from_str::<Value>(&ask_port(address, "GET /v1/gateways?a=b", host).1).unwrap();
    let only = |address: &str, tls| json!({"gateways": [{"address": address, "tls": tls}]});
    assert_eq!(list(plain.address, "other"), only(&plain.address.to_string(), false));
    assert_eq!(list(proxied.address, "other"), only("chat.example.com:443", true));
    let local = ([127, 0, 0, 1], everywhere.address.port()).into();
    assert_eq!([list(local, "gw"), list(local, "[::1]:7")], [only("gw:80", false), only("[::1]:7", false)]);
    assert_eq!(list(local, "\"<a>")["code"], "INVALID");
    let url = format!("https://localhost:{}/v1/gateways", local.port());
    let answer =
        succeed(program("curl").args(["--noproxy", "*", "-sS", "--cacert", &certificates.path("ca.pem"), &url]));
    assert_eq!(serde_json::from_slice::<Value>(&answer).unwrap(), only(&format!("localhost:{}", local.port()), true));

    for (method, status, has_body) in
        [("GET", 200, true), ("HEAD", 200, false), ("OPTIONS", 204, false), ("POST", 405, true)]
    {
        let (head, body) = ask_port(plain.address, &format!("{method} /v1/gateways"), "gw");
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")) && head.contains("Allow-Origin: *"), "{head}");
        assert_eq!((!body.is_empty(), head.contains("no-store")), (has_body, status == 200));
    }
    let ana = plain.log_in("ana", "");
    await_list(plain.address, []);
    drop(ana);
    await_list(plain.address, [&plain]);
    assert!(plain.metric("ringgate_received_bytes_total") > 0 && plain.metric("ringgate_sent_bytes_total") > 0);
}

#[test]
fn a_crowd_that_asks_at_once_is_shared_out_by_capacity() {
    let etcd = Etcd::new();
    let member = |capacity| Gateway::new("auto").set("cluster.etcd", etcd.url()).set("max_connections", capacity);
    let gateways = started([4000, 4000, 8000].map(member));
    let ipconfig = Ipconfig::new(&etcd.url(), &[]);
    await_list(ipconfig.process.address, &gateways);
    let firsts: Vec<_> = (0..10_000).filter_map(|_| listed_at(ipconfig.process.address).first().copied()).collect();
    for (gateway, share) in gateways.iter().zip([0.25, 0.25, 0.5]) {
        let found = firsts.iter().filter(|first| **first == gateway.address).count() as f64 / firsts.len() as f64;
        assert!((found / share - 1.0).abs() < 0.15, "{found} for {share}");
    }
    let mut lost = Peer::connect(ipconfig.process.address);
    lost.say(Up::Hello(hello("ana", "")));
    assert!(lost.goodbye().reason.contains("/v1/gateways"));
}

#[test]
fn settings_that_cannot_work_are_named() {
    let member = || Gateway::new("auto").set("cluster.etcd", "http://u:hunter2@127.0.0.1:1");
    let cases = [
        (Gateway::new("auto"), "ipconfig", 2, "set cluster.etcd"),
        (member().set("listen", "0.0.0.0:0"), "serve", 2, "set cluster.advertise"),
        (member().set("cluster.advertise", "gw"), "serve", 2, "HOST:PORT"),
        (member().set("cluster.etcd", "https://u:hunter2@127.0.0.1:1?ca=missing.pem"), "ipconfig", 1, "missing.pem"),
        (member().set("drain.duration", "30"), "serve", 2, "drain.duration"),
    ];
    for (gateway, command, expected, cause) in cases {
        let (code, _, error) = gateway.run(&[command]);
        assert!(code == expected && error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
    assert!(!member().run(&["config"]).1.contains("hunter2"));
}
