//! The metrics port, TLS on the admin port, and health checks on the client port.

use std::net::SocketAddr;

use ringgate_test_support::*;

#[test]
fn the_metrics_port_serves_nothing_else_and_outlasts_upgrades() {
    let (mut gateway, address) = (Gateway::new("auto").started(), free_address());
    let key = format!("Authorization: Bearer {API_KEY}\r\n");
    let status = |path: &str| try_http(address, &format!("GET {path}"), &key, b"").map(|(status, _)| status);
    gateway = gateway.set("metrics.listen", address);
    for _ in 0..2 {
        gateway.upgrade();
        let statuses = ["/metrics", "/healthz", "/readyz", "/", "/v1/bans", "/openapi.json"].map(status);
        assert_eq!(statuses, [200, 200, 200, 404, 404, 404].map(Some));
    }
    let (code, _, error) = Gateway::new("auto").set("metrics.listen", address).run(&["serve"]);
    assert!(code == 1 && error.contains("with metrics.listen"), "{error}");
    gateway = gateway.unset("metrics.listen");
    gateway.upgrade();
    assert_eq!(status("/metrics"), None);
}

#[test]
fn the_admin_port_takes_only_tls_and_follows_its_files() {
    let certificates = Certificates::with_key("DNS:admin.test", Certificates::P_256);
    let [cert, key, authority] = ["server.pem", "server.key", "ca.pem"].map(|name| certificates.path(name));
    let (_, _, error) = Gateway::new("auto").set("api.tls_cert", &cert).set("api.tls_key", &cert).run(&["serve"]);
    assert!(error.contains("api.tls_key") && error.contains("no PEM private key"), "{error}");
    let mut gateway = Gateway::new("auto").set("api.tls_cert", cert).set("api.tls_key", key).started();
    let curl = |admin: SocketAddr, host: &str, path: &str| {
        let mut curl = program("curl");
        curl.args(["-sf", "--noproxy", "*", "--cacert", &authority, "--oauth2-bearer", API_KEY, "--connect-to"]);
        let output = curl.args([format!("::{admin}"), format!("https://{host}{path}")]).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(curl(gateway.admin, "admin.test", "/v1/bans").contains("bans"));
    assert!(
        curl(gateway.admin, "admin.test", "/metrics").contains("ringgate_api_certificate_expiry_timestamp_seconds 1")
    );
    let (status, refusal) = gateway.get("/healthz");
    assert!(status == 400 && refusal.contains("only https"), "{refusal}");
    Load::start(&gateway, "chat --connections 4 --group-size 2 --rate 10 --duration 100ms").succeed();

    certificates.issue("server", "/CN=server", "DNS:renewed.test");
    eventually("the new one is served", || curl(gateway.admin, "renewed.test", "/healthz") == "ok\n");
    let _silent = std::net::TcpStream::connect(gateway.admin).unwrap();
    gateway.upgrade();
    assert_eq!(curl(gateway.admin, "renewed.test", "/healthz"), "ok\n");
}

#[test]
fn the_client_port_answers_health_checks_and_its_certificates_expiry_is_a_series() {
    let certificates = Certificates::with_key("DNS:chat.test", Certificates::P_256);
    let gateway = Gateway::new("auto").set("tls.cert", certificates.path("server.pem")).with_faults();
    let gateway = gateway.set("tls.key", certificates.path("server.key")).started();
    let ask = |line: &str| {
        let (head, body) = ask_port(gateway.address, line, "balancer");
        format!("{} {body}", &head[9..12])
    };
    assert_eq!(["GET /healthz", "GET /readyz?from=lb", "HEAD /readyz"].map(ask), ["200 ok\n", "200 ready\n", "200 "]);
    let left_s = gateway.metric("ringgate_tls_certificate_expiry_timestamp_seconds") - unix_us() / 1_000_000;
    assert!((86_400..=2 * 86_400).contains(&left_s));
    gateway.switches.set(Switch::ClockStepSeconds, 3 * 86_400);
    assert_eq!(["GET /healthz", "GET /readyz"].map(ask), ["200 ok\n", "503 not ready\n"]);
    assert!(gateway.metrics().iter().all(|(name, count)| !name.contains("login_failures") || *count == 0.0));
}
