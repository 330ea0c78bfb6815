//! WebSocket, TLS and channels, each with a crowd.

use ringgate_test_support::*;

use crate::common::{await_quiet_host, gateway_for, hold, idle_on, print_growth, print_table};
use crate::size::sized;

pub fn idle_ws() {
    idle_on("ws");
}

/// Measures idle TLS connections. It uses a P-256 key, since signing with RSA would be most of the time to log in.
pub fn idle_tls() {
    let (some, all) = sized((10_000, 100_000), (5, 50));
    let gateway = gateway_for(all);
    let [cert, key] = ["tls.pem", "tls.key"].map(|name| gateway.path(name));
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=gateway";
    succeed(program("openssl").args(request.split(' ')).arg("-out").arg(&cert).arg("-keyout").arg(&key));
    let gateway = gateway.set("tls.cert", cert.display()).set("tls.key", key.display()).started();

    let (first, few) = hold(&gateway, "tls", some, some);
    let (second, many) = hold(&gateway, "tls", all - some, all);
    assert_eq!(gateway.metric(r#"ringgate_tls_handshakes_total{result="full"}"#), all);
    let login_s = [first, second].map(|mut load| {
        load.interrupt();
        print_table(&mut load)["login_s"].as_f64().unwrap()
    });
    println!("logging in {all}, each with a full handshake, took {:.1} s", login_s.iter().sum::<f64>());
    print_growth((some, few), (all, many));
}

/// A post alone shows the time to the last subscriber. In a series, posts may also wait for the ones before.
pub fn broadcast() {
    let (subscribers, rate) = sized((200_000, 1), (100, 50));
    for posts in [1, 10] {
        if posts > 1 {
            await_quiet_host();
        }
        println!("-- {subscribers} subscribers; posts, at {rate} a second: {posts}");
        let gateway = gateway_for(subscribers).started();
        let duration_ms = posts * 1000 / rate;
        let arguments = format!("broadcast --connections {subscribers} --rate {rate} --duration {duration_ms}ms");
        let report = print_table(&mut Load::start(&gateway, &arguments));
        assert!(report["delivered"] == posts && report["missed"] == 0 && report["reconnects"] == 0);
        assert_eq!(gateway.metric("ringgate_posts_sent_total"), posts * subscribers);
        let slowest_ms = report["latency_us"]["max"].as_u64().unwrap() / 1000;
        println!("the last subscriber had each post within {slowest_ms} ms");
    }
}
