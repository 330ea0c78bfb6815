//! Which gateways may join.

use super::*;

const OTHER_SECRET: &str = "another-secret-of-thirty-two-bytes-or-more";

#[test]
fn a_second_gateway_without_redis_or_with_other_secrets_is_refused_with_the_reason() {
    let server = Mysql::shared();
    let [with, without] = [(); 2].map(|()| server.url(&server.database()));
    let [first, lone] = started([Gateway::sharing(with.clone()), Gateway::on(without.clone())]);
    let sharing = || Gateway::sharing(with.clone());
    let cases = [
        (Gateway::on(with.clone()), "this one has no store.redis"),
        (Gateway::on(without.clone()), "this one has no store.redis"),
        (Gateway::sharing(without), "that one has no store.redis"),
        (sharing().set("auth.secret", OTHER_SECRET), "another auth.secret"),
        (sharing().unset("auth.api_key"), "another auth.api_key; give them all the same"),
        (sharing().set("hooks.secret", format!("whsec_{}", "A".repeat(32))), "another hooks.secret"),
    ];
    std::thread::scope(|scope| {
        for (second, cause) in cases {
            scope.spawn(move || {
                let (code, _, error) = second.run(&["serve"]);
                let last_line = error.lines().last().unwrap();
                assert!(code == 1 && last_line.contains(cause) && !error.contains(OTHER_SECRET), "{error}");
            });
        }
    });
    assert_eq!(sharing().started().hooks_secret(), first.hooks_secret());
    for gateway in [first, lone] {
        gateway.log_in("ana", "").send(1, "user:bob", "unharmed").unwrap();
    }
}

#[test]
fn a_gateway_that_does_not_renew_its_lease_is_waited_for_and_then_shut_out() {
    let (database, [paused, successor]) = Gateway::fleet();
    let mut paused = paused.started();
    paused.signal(nix::sys::signal::SIGSTOP);
    eventually("it is stopped", || paused.is_stopped());
    Mysql::shared()
        .sql(&format!("UPDATE {database}.im_committer SET lease_until = UTC_TIMESTAMP(3) + INTERVAL 2 SECOND"));
    let mut successor = successor.set("auth.secret", OTHER_SECRET).started();
    paused.signal(nix::sys::signal::SIGCONT);
    paused.await_log("another auth.secret");
    assert_eq!([&paused, &successor].map(|gateway| gateway.get("/readyz").0), [503, 200]);
    successor.stop();
    paused.await_ready(true);
    paused.stop();
}
