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
    let [stays, mut killed, mut draining, stranger] =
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
    // Once its clients are dropped it would exit by itself, which counts as a death.
    draining.kill();
}

#[test]
fn cut_off_for_three_leases_and_compacted_it_costs_no_list_and_no_gateway() {
    let etcd = Etcd::new();
    let link = FaultyLink::to(etcd.process.address);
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
        // The system trusts the server's authority, which must not count beside `ca`.
        let refused = member(&url).variable("SSL_CERT_FILE", &ca).started();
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
    let link = FaultyLink::to(etcd.process.address);
    let gateway = Gateway::new("auto").set("cluster.etcd", format!("http://{},{}", link.address, etcd.url()));
    let mut gateway = gateway.set("drain.duration", "1h").started();
    let _clients = gateway.log_in_many("u", 120);
    gateway.await_metric(UP, 1);
    link.cut_after([(Lose::Request, 0); 100]);
    gateway.signal(SIGTERM);
    eventually("its key is gone", || etcd.control("get --prefix /ringgate/").is_empty());
    // A lease that runs out leaves no such last word.
    let answer: serde_json::Value = serde_json::from_str(&etcd.control("get x --write-out=json")).unwrap();
    let before = answer["header"]["revision"].as_u64().unwrap() - 1;
    assert!(etcd.control(&format!("get --prefix /ringgate/ --rev={before}")).contains(r#""ready":false"#));
    gateway.kill();
}

#[test]
fn two_gateways_that_advertise_one_address_are_told_so() {
    let etcd = Etcd::new();
    let member = |()| Gateway::new("auto").set("cluster.etcd", etcd.url()).set("cluster.advertise", "gw.test:7700");
    let gateways = started([(); 2].map(member));
    eventually("one warns", || gateways.iter().any(|one| one.log().contains("listed as gw.test:7700 too")));
}

#[test]
fn a_login_is_left_out_while_etcd_has_none_and_renewed_when_its_token_expires() {
    let keys = Certificates::new("IP:127.0.0.1");
    let [public, private] = ["server.pem", "server.key"].map(|name| keys.path(name));
    let tokens = format!("--auth-token=jwt,pub-key={public},priv-key={private},sign-method=RS256,ttl=3s");
    let mut etcd = Etcd::with("http", &[tokens], &[]);
    etcd.control("user add root:hunter2");
    etcd.control("user grant-role root root");
    let url = format!("http://root:hunter2@{}", etcd.process.address);
    let gateway = Gateway::new("auto").set("cluster.etcd", &url).started();
    await_list(Ipconfig::new(&url, &[]).process.address, [&gateway]);

    etcd.control("auth enable");
    etcd.access.push("--user=root:hunter2".into());
    let reports = || {
        let answer = etcd.control("get --prefix /ringgate/ --write-out=json");
        serde_json::from_str::<serde_json::Value>(&answer).unwrap()["kvs"][0]["mod_revision"].as_u64().unwrap_or(0)
    };
    let before = reports();
    eventually("two tokens have expired", || reports() >= before + 9);
    // On a slow machine etcd may be late, but it is never to refuse.
    let log = gateway.log();
    assert!(log.lines().all(|line| !line.contains("cannot") || line.contains("in time")), "{log}");
}

#[test]
fn a_json_gateway_that_is_off_is_named() {
    let etcd = Etcd::with("http", &["--enable-grpc-gateway=false".into()], &[]);
    Gateway::new("auto").set("cluster.etcd", etcd.url()).started().await_log("enable-grpc-gateway");
}

#[test]
fn the_history_is_compacted_unless_etcd_has_other_keys() {
    let etcd = Etcd::new();
    // Each makes a revision. The key is "other".
    let puts = vec![format!("{}/v3/kv/put", etcd.url()); 1100];
    succeed(
        program("curl").args(["--silent", "--fail", "--noproxy", "*", "--data", r#"{"key": "b3RoZXI="}"#]).args(puts),
    );
    let has_history = || program("etcdctl").args(&etcd.access).args(["get", "other", "--rev=2"]).output().unwrap();
    let mut gateway = Gateway::new("auto").set("cluster.etcd", etcd.url()).started();
    let transactions = r#"grpc_server_handled_total{grpc_code="OK",grpc_method="Txn""#;
    eventually("it has looked twice", || {
        let metrics =
            succeed(program("curl").args(["--silent", "--noproxy", "*"]).arg(format!("{}/metrics", etcd.url())));
        let metrics = String::from_utf8(metrics).unwrap();
        metrics.lines().any(|line| line.starts_with(transactions) && !line.ends_with(" 0") && !line.ends_with(" 1"))
    });
    assert!(has_history().status.success());

    gateway.stop();
    etcd.control("del other");
    gateway.start();
    eventually("it is compacted", || String::from_utf8_lossy(&has_history().stderr).contains("has been compacted"));
    await_list(Ipconfig::new(&etcd.url(), &[]).process.address, [&gateway]);
}
