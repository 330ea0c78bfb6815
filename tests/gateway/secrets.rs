//! Secrets that change while one gateway runs. `fleet::rotation` has a whole rotation.

use std::time::Duration;

use ringgate_test_support::*;

const NEW_SECRET: &str = "a new secret, with commas, of 32 bytes or more";
const HOUR: Duration = Duration::from_hours(1);

fn with_token(token: String) -> wire::Hello {
    wire::Hello { token, ..Default::default() }
}

#[test]
fn an_upgrade_that_drops_a_secret_asks_its_sessions_for_a_token_and_ends_those_that_bring_none() {
    let mut gateway = Gateway::new("auto").started();
    let [mut ana, mut bob] = ["ana", "bob"].map(|user| gateway.log_in(user, ""));
    gateway = gateway.set("auth.secret", NEW_SECRET).set("auth.renew_within", "10s");
    gateway.upgrade();
    assert!(matches!(ana.next(), Down::RefreshWanted(wanted) if wanted.within_ms == 5000));
    ana.ask(Up::Refresh(wire::Refresh { token: token_by(NEW_SECRET, "ana", HOUR) })).unwrap();
    assert!(matches!(bob.next(), Down::RefreshWanted(_)));
    let goodbye = bob.goodbye();
    assert!(goodbye.advice() == wire::Advice::NewToken && goodbye.reason.contains("dropped"), "{goodbye}");
    ana.assert_quiet();
}

#[test]
fn a_file_that_cannot_be_used_changes_nothing_and_is_reported() {
    let mut files = MountedSecrets::new(&[("main", SECRET), ("extras", "")]);
    let gateway = Gateway::new("auto").unset("auth.secret").set("auth.secret_file", files.path("main"));
    let gateway = gateway.set("auth.extra_secrets_file", files.path("extras")).started();
    files.change(&[("main", NEW_SECRET), ("extras", "too-short")]);
    gateway.await_metric("ringgate_secret_files_refused", 1);
    gateway.await_log("auth.extra_secrets_file: secret 1 of 1: it has 9 bytes");
    let mut ana = gateway.log_in("ana", "");
    assert_eq!(gateway.greet(with_token(token_by(NEW_SECRET, "bob", HOUR))).goodbye().code(), Code::BadToken);

    files.change(&[("extras", &format!("\u{feff}\r\n{SECRET}  \r\n\r\n"))]);
    gateway.await_metric("ringgate_secret_files_refused", 0);
    gateway.greet(with_token(token_by(NEW_SECRET, "bob", HOUR))).synced();
    gateway.log_in("cy", "");
    ana.assert_quiet();
    gateway.await_metric(r#"ringgate_logins_by_key_total{key="main"}"#, 2);
    gateway.await_metric(r#"ringgate_logins_by_key_total{key="extra_1"}"#, 1);
    gateway.await_log("the secrets have changed");
    assert!([SECRET, NEW_SECRET, "too-short"].iter().all(|secret| !gateway.log().contains(secret)));
}

#[test]
fn without_hs256_the_gateways_own_tokens_are_refused() {
    let (code, _, error) = Gateway::new("auto").set("auth.hs256", false).run(&["serve"]);
    assert!(code == 2 && error.contains("auth.hs256"), "{error}");
    let gateway = Gateway::new("auto").set("auth.hs256", false).set("auth.public_key", "public.pem");
    let make = "openssl genpkey -algorithm ed25519 | openssl pkey -pubout -out public.pem";
    succeed(gateway.beside("sh").args(["-c", make]));
    let gateway = gateway.started();
    assert!(gateway.greet(hello("ana", "")).goodbye().reason.contains("auth.hs256"));
    assert!(gateway.run(&["token", "ana"]).2.contains("auth.hs256"));
    assert!(gateway.call("POST /console/chat", serde_json::Value::Null)["tokens"].is_null());
}
