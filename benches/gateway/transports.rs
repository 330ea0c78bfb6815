//! TLS and channels, each with a crowd.

use ringgate_test_support::*;

use crate::common::{await_phase, await_quiet_host, gateway_for, print_table, with_tls};
use crate::size::{assert_target, sized};

/// Measures the gateway's CPU time for a login over TLS, from the accept to the `Welcome`. A resumed one saves the
/// signature, so what it saves depends on the kind of key.
pub fn tls_logins() {
    let (logins, mut ratios) = (sized(10_000, 50), Vec::new());
    for (name, key) in [("RSA 2048", Certificates::RSA_2048), ("P-256", Certificates::P_256)] {
        let [full_us, resumed_us] = [("full", ""), ("resumed", " --resume")].map(|(result, flag)| {
            let gateway = with_tls(gateway_for(logins), key).set("workers", 1).started();
            let cpu_s = || gateway.metrics()["process_cpu_seconds_total"];
            // The rate is low enough for the first logins' tickets to be there for the rest.
            let (before_s, rate) = (cpu_s(), sized(1000, 20));
            let arguments =
                format!("hold --transport tls --connections {logins} --connect-rate {rate} --duration 10m{flag}");
            let load = Load::start(&gateway, &arguments);
            await_phase(&load, "running");
            let each_us = (cpu_s() - before_s) * 1e6 / logins as f64;
            let counted = gateway.metric(&format!("ringgate_tls_handshakes_total{{result=\"{result}\"}}"));
            assert!(counted > sized(logins * 95 / 100, 0), "{counted} handshakes are {result}");
            each_us
        });
        let ratio = resumed_us / full_us;
        println!("{name}: a full login takes {full_us:.0} µs, and a resumed one {resumed_us:.0} µs: {ratio:.2}×");
        ratios.push(ratio);
    }
    assert_target(ratios.iter().all(|&ratio| ratio <= 0.6), "a resumed login costs at most 0.6× a full one");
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
