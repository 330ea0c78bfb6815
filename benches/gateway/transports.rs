//! WebSocket, TLS and channels, each with a crowd.

use crate::support::*;
use crate::{MIB, await_quiet_host, gateway, hold, idle_on, print_table};

pub fn idle_ws() {
    idle_on("ws");
}

/// With a P-256 key: signing with RSA would be most of the time to log in.
pub fn idle_tls() {
    let gateway = gateway(110_000);
    let [cert, key] = ["tls.pem", "tls.key"].map(|name| gateway.path(name));
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=gateway";
    succeed(program("openssl").args(request.split(' ')).arg("-out").arg(&cert).arg("-keyout").arg(&key));
    let gateway = gateway.set("tls.cert", cert.display()).set("tls.key", key.display()).started();

    let (first, few) = hold(&gateway, "tls", 10_000, 10_000);
    let (second, many) = hold(&gateway, "tls", 90_000, 100_000);
    assert_eq!(gateway.metric(r#"ringgate_tls_handshakes_total{result="full"}"#), 100_000);
    let login_s = [first, second].map(|mut load| {
        load.interrupt();
        print_table(&mut load)["login_s"].as_f64().unwrap()
    });
    println!("logging in 100000, each with a full handshake, took {:.1} s", login_s.iter().sum::<f64>());
    println!(
        "resident: {} MiB at 10000, {} MiB at 100000; {} B for each further connection",
        few / MIB,
        many / MIB,
        (many - few) / 90_000
    );
}

/// A post alone shows the time to the last subscriber. In a series, posts may also wait for the ones before.
pub fn broadcast() {
    for posts in [1, 10] {
        if posts > 1 {
            await_quiet_host();
        }
        println!("-- 200000 subscribers; posts, a second apart: {posts}");
        let gateway = gateway(210_000).started();
        let report =
            print_table(&mut Load::start(&gateway, &format!("broadcast --connections 200000 --duration {posts}s")));
        assert!(report["delivered"] == posts && report["missed"] == 0 && report["reconnects"] == 0);
        assert_eq!(gateway.metric("ringgate_posts_sent_total"), posts * 200_000);
        let slowest_ms = report["latency_us"]["max"].as_u64().unwrap() / 1000;
        println!("the last subscriber had each post within {slowest_ms} ms");
    }
}
