//! Draining. Its pace is tested on a virtual clock, in `src/shard/tests/drain.rs`.

use nix::sys::signal::Signal::SIGTERM;
use serde_json::json;

use super::*;

const DRAINED: &str = r#"ringgate_goodbyes_total{code="DRAINING"}"#;

fn slow(gateway: Gateway) -> Gateway {
    gateway.set("drain.duration", "100h").set("workers", 1)
}

#[test]
fn those_whose_turn_has_not_come_are_served_and_it_exits_with_the_last() {
    let [mut leaving, other] = started(Gateway::fleet().1.map(slow));
    leaving.await_metric(r#"ringgate_peers{server="mysql"}"#, 1);
    let peers = [leaving.log_in("ana", ""), leaving.log_in("bob", "")];
    leaving.signal(SIGTERM);
    leaving.await_metric(DRAINED, 1);
    assert_eq!((leaving.get("/readyz").0, listed_at(leaving.address)), (503, Vec::new()));
    assert_eq!(leaving.greet(hello("cy", "")).goodbye().code(), Code::Draining);

    let [ana, bob] = peers;
    let (user, mut last) =
        if leaving.fetch("/v1/users/ana/presence")["online"] == true { ("ana", ana) } else { ("bob", bob) };
    other.call("POST /v1/messages", json!({"to": format!("user:{user}"), "text": ""}));
    last.event(1);
    last.send(1, "user:cy", "still served").unwrap();
    drop(last);
    assert_eq!(leaving.wait().code(), Some(0));
}

#[test]
fn only_a_gateway_with_peers_takes_its_time_and_only_until_a_second_signal() {
    let mut lone = slow(Gateway::new("auto")).started();
    let clients = lone.log_in_many("u", 200);
    lone.stop();
    clients.into_iter().for_each(|mut peer| assert_eq!(peer.goodbye().code(), Code::Draining));

    let [mut gateway, _peer] = started(Gateway::fleet().1.map(slow));
    gateway.await_metric(r#"ringgate_peers{server="mysql"}"#, 1);
    let _clients = gateway.log_in_many("u", 10);
    gateway.signal(SIGTERM);
    gateway.await_metric(DRAINED, 1);
    assert_eq!(gateway.metric("ringgate_connections"), 9);
    gateway.stop();
}

#[test]
fn a_page_on_another_origin_finds_a_gateway_and_follows_a_drain_to_the_other() {
    let etcd = Etcd::new();
    let member = |gateway: Gateway| gateway.set("cluster.etcd", etcd.url()).set("drain.duration", "1s");
    let (mut gateways, ipconfig) = (started(Gateway::fleet::<2>().1.map(member)), Ipconfig::new(&etcd.url(), &[]));
    await_list(ipconfig.process.address, &gateways);
    // Any document will do that has the client's modules on its origin.
    let origin = Gateway::new("auto").started();
    let (page, token) = (format!("http://{}/healthz", origin.admin), hello("bob", "").token);
    crate::console::run_in_browser("fleet.js", &[&page, &ipconfig.url(), &token], |request| {
        let held = gateways.iter().position(|gateway| gateway.metric("ringgate_connections") == 1).unwrap();
        gateways[1 - held].call("POST /v1/messages", json!({"to": "user:bob", "text": request}));
        if request == "before" {
            gateways[held].stop();
            gateways[held].start();
        }
    });
}
