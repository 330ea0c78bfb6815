//! Gateways come, go and die, and etcd does too.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal::SIGTERM;

use super::*;

const UP: &str = "ringgate_etcd_up";
const LEASE: Duration = Duration::from_secs(6);

#[test]
fn killed_and_draining_gateways_leave_every_list_and_another_fleet_is_in_none() {
    let etcd = Etcd::new();
    let urls = format!("http://{}:1, {}", etcd.process.address.ip(), etcd.url());
    let member = |urls: &str| Gateway::new("auto").set("cluster.etcd", urls).set("drain.duration", "1h");
    let [stays, mut killed, draining, stranger] =
        started([member(&urls), member(&urls), member(&urls), member(&format!("{}/staging", etcd.url()))]);
    let ipconfig = Ipconfig::new(&urls, &[]);
    let await_all = |listed: &[&Gateway], at: &[&Gateway]| {
        let addresses = at.iter().map(|gateway| gateway.address).chain([ipconfig.process.address]);
        addresses.for_each(|address| await_list(address, listed.iter().copied()));
    };
    await_all(&[&stays, &killed, &draining], &[&stays, &killed, &draining]);
    stranger.await_metric(UP, 1);
    assert!(lists(stranger.address, [&stranger]));

    let _clients = draining.log_in_many("u", 20);
    draining.signal(SIGTERM);
    await_all(&[&stays, &killed], &[&stays, &draining]);
    killed.kill();
    await_all(&[&stays], &[&stays, &draining]);
    killed.start();
    await_all(&[&stays, &killed], &[&stays, &killed]);
}

#[test]
fn cut_off_for_three_leases_and_compacted_it_costs_no_list_and_no_gateway() {
    let etcd = Etcd::new();
    let link = Cutter::to(etcd.process.address);
    let url = format!("http://{}", link.address);
    let member = || Gateway::new("auto").set("cluster.etcd", &url);
    let (gateways, ipconfig) = (started([member(), member()]), Ipconfig::new(&url, &[]));
    let ports = [gateways[0].address, gateways[1].address, ipconfig.process.address];
    ports.into_iter().for_each(|port| await_list(port, &gateways));

    link.go_silent();
    let (cut, late, uninformed) = (Instant::now(), member().started(), Ipconfig::new(&url, &[]));
    let keys = || etcd.control("get --prefix --keys-only /ringgate/gateways/").split_whitespace().count();
    eventually("the leases have run out", || keys() == 0);
    while cut.elapsed() < 3 * LEASE {
        assert!(ports.into_iter().all(|port| lists(port, &gateways)) && lists(late.address, [&late]));
        std::thread::sleep(Duration::from_millis(200));
    }
    assert!(ask_port(uninformed.process.address, "GET /v1/gateways", "fleet").0.starts_with("HTTP/1.1 503"));
    assert_eq!((gateways[0].metric(UP), gateways[0].get("/readyz").0), (0, 200));
    etcd.compact();

    link.mend();
    let all = [&gateways[0], &gateways[1], &late];
    ports.into_iter().chain([late.address, uninformed.process.address]).for_each(|port| await_list(port, all));
    eventually("all are registered", || keys() == 3);
}

#[test]
fn tls_a_client_certificate_and_a_password_are_used_and_checked() {
    let (ours, strangers) = (Certificates::new("IP:127.0.0.1"), Certificates::new("IP:127.0.0.1"));
    // Its JSON gateway takes no certificate that has a common name, since that would stand for a user.
    let [ca, cert, key] = ["ca.pem", "nameless.pem", "nameless.key"].map(|name| ours.path(name));
    ours.issue("nameless", "/O=ringgate", "IP:127.0.0.1");
    let options = [format!("--cert-file={cert}"), format!("--key-file={key}"), format!("--trusted-ca-file={ca}")];
    let access = [format!("--cert={cert}"), format!("--key={key}"), "--insecure-skip-tls-verify".into()];
    let mut etcd = Etcd::with("https", &[&options[..], &["--client-cert-auth".into()]].concat(), &access);
    for words in [
        "user add root:root",
        "user grant-role root root",
        &format!("user add app:{PASSWORD}").replace("@:", "@"),
        "role add app",
        "role grant-permission app --prefix readwrite /ringgate/",
        "user grant-role app app",
        "auth enable",
    ] {
        etcd.control(words);
    }
    etcd.access.push("--user=root:root".into());
    let (proxy, password) = (Proxy::to(etcd.process.address), PASSWORD.replace("@:", "@"));
    let url =
        |password: &str, ca: &str| format!("https://app:{password}@{}?ca={ca}&cert={cert}&key={key}", proxy.address);
    let (good, member) = (url(&password, &ca), |url: &str| Gateway::new("auto").set("cluster.etcd", url));
    let (gateway, ipconfig) = (member(&good).started(), Ipconfig::new(&good, &[]));
    await_list(ipconfig.process.address, [&gateway]);

    for (url, cause) in [
        (url("hunter2", &ca), "invalid user ID or password"),
        (url(&password, &strangers.path("ca.pem")), "certificate"),
        (good.replace("?ca", "/other?ca"), "permission denied"),
        (good.split("&cert").next().unwrap().into(), "cannot report to etcd"),
    ] {
        let refused = member(&url).started();
        refused.await_log(cause);
        assert!(!refused.log().contains("hunter2") && lists(refused.address, [&refused]));
    }
    // A restart forgets every token.
    etcd.process.kill();
    etcd.start();
    let second = member(&good).started();
    await_list(ipconfig.process.address, [&gateway, &second]);
    await_list(second.address, [&gateway, &second]);
    assert!(!ipconfig.log().contains("hunter2"));
}

#[test]
fn a_gateway_leaves_by_another_endpoint_when_its_own_is_gone() {
    let etcd = Etcd::new();
    let link = Cutter::to(etcd.process.address);
    let gateway = Gateway::new("auto").set("cluster.etcd", format!("http://{},{}", link.address, etcd.url()));
    let gateway = gateway.set("drain.duration", "1h").started();
    let _clients = gateway.log_in_many("u", 120);
    gateway.await_metric(UP, 1);
    link.cut_after([(Lose::Request, 0); 100]);
    gateway.signal(SIGTERM);
    eventually("its key is gone", || etcd.control("get --prefix /ringgate/").is_empty());
    // A lease that runs out leaves no such last word.
    let answer: serde_json::Value = serde_json::from_str(&etcd.control("get x --write-out=json")).unwrap();
    let before = answer["header"]["revision"].as_u64().unwrap() - 1;
    assert!(etcd.control(&format!("get --prefix /ringgate/ --rev={before}")).contains(r#""ready":false"#));
}

#[test]
fn two_gateways_that_advertise_one_address_are_told_so() {
    let etcd = Etcd::new();
    let member = |()| Gateway::new("auto").set("cluster.etcd", etcd.url()).set("cluster.advertise", "gw.test:7700");
    let gateways = started([(); 2].map(member));
    eventually("one warns", || gateways.iter().any(|one| one.log().contains("listed as gw.test:7700 too")));
}
