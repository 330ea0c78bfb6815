//! This version beside the last released one, whose binary `RELEASED_RINGGATE` names. `tests/released` builds that binary
//! and runs these tests.

use nix::sys::signal::Signal;
use ringgate_test_support::*;
use serde_json::json;

use crate::fixtures::*;

fn released(mut gateway: Gateway) -> Gateway {
    gateway.launcher = vec![std::env::var("RELEASED_RINGGATE").expect("tests/released sets it")];
    gateway
}

#[test]
#[ignore = "tests/released runs it"]
fn an_upgrade_migrates_either_store_and_keeps_its_connections() {
    for store in ["auto", "mysql"] {
        let mut gateway = released(gateway(store)).started();
        fill(&gateway);
        gateway.call("POST /v1/users/cy/revoke", json!({"device": "phone"}));
        let (seen, mut peers) = (view(&gateway), gateway.log_in_many("u", 300));

        gateway.launcher = vec![gateway_binary()];
        assert_eq!(gateway.run(&["store", "status"]).0, 3);
        gateway.upgrade();
        assert_eq!(gateway.run(&["store", "status"]).0, 0);
        for (number, peer) in peers.iter_mut().enumerate() {
            assert_eq!(peer.send(1, &format!("user:u{number}"), "").unwrap().position, 1);
        }
        assert_eq!(as_far_as(view(&gateway), &seen), seen);
        let hello = wire::Hello { token: token_of_1970("cy"), device: "another".into(), ..Default::default() };
        assert_eq!(gateway.greet(hello).goodbye().advice(), wire::Advice::NewToken);

        gateway.stop();
        let mut gateway = released(gateway);
        assert!(!gateway.try_start() && gateway.log().contains("format 2, which a newer ringgate wrote"));
    }
}

#[test]
#[ignore = "tests/released runs it"]
fn a_released_gateway_holds_a_migration_up_and_never_writes_after_one() {
    let [mut first, second] = Gateway::fleet().1.map(|gateway| released(gateway).started());
    let (mut ana, mut bob) = (first.log_in("ana", ""), second.log_in("bob", ""));
    first.launcher = vec![gateway_binary()];
    assert_eq!(first.begin_upgrade(|_| {}).await_outcome(), Some(1));
    first.await_log("stop the other gateways first");
    ana.send(1, "user:cy", "before").unwrap();

    // One that is paused for longer than its lease looks like one that was killed.
    first.await_metric(r#"ringgate_peers{server="mysql"}"#, 1);
    second.signal(Signal::SIGSTOP);
    first.await_metric(r#"ringgate_peers{server="mysql"}"#, 0);
    first.upgrade();
    ana.send(2, "user:cy", "after").unwrap();
    second.signal(Signal::SIGCONT);
    second.await_log("format 2, which a newer ringgate wrote");
    assert_eq!(bob.send(1, "user:cy", "from the older one"), Err(Code::Unavailable));
    assert_eq!(first.texts("cy"), ["before", "after"]);
}

#[test]
#[ignore = "tests/released runs it"]
fn the_released_version_restores_the_backup_that_this_one_takes_before_a_migration() {
    for kind in ["auto", "mysql"] {
        let (mut old, restored) = (released(gateway(kind)).started(), released(gateway(kind)));
        fill(&old);
        let (seen, file) = (view(&old), old.path("export"));
        old.stop();
        old.launcher = vec![gateway_binary()];
        store(&old, "export", &file).unwrap();
        store(&restored, "import --move", &file).unwrap();
        assert_eq!(view(&restored.started()), seen);
    }
}
