//! `ringgate store export` and `import`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use ringgate_test_support::*;
use serde_json::json;

use crate::fixtures::{filled, gateway, store, view};

on_both_stores!(
    a_move_to_the_other_store_and_back_is_not_noticed_by_clients,
    a_restore_starts_a_new_epoch_and_a_damaged_file_starts_nothing,
    a_store_that_a_move_left_behind_is_not_served_again,
    an_export_does_not_go_by_the_retention_that_it_happens_to_be_given,
);

fn a_move_to_the_other_store_and_back_is_not_noticed_by_clients(kind: &str) {
    let (first, seen) = filled(kind);
    let (mut second, mut third) = (gateway(if kind == "mysql" { "auto" } else { "mysql" }), gateway(kind));
    let file = first.path("export");
    assert!(store(&first, "export", &file).unwrap().contains("Exported 6 messages"));
    assert!(store(&second, "import --move", &file).unwrap().contains("go on where they were"));
    second.start();
    assert_eq!(view(&second), seen);
    second.stop();

    let mut export =
        second.command(&["store", "export", "-"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    succeed(third.command(&["store", "import", "--move", "-"]).stdin(export.stdout.take().unwrap()));
    assert!(export.wait().unwrap().success());
    third.start();
    assert_eq!(view(&third), seen);

    let (epoch, head) =
        (seen["users"][1]["welcome"][0].as_str().unwrap().into(), seen["users"][1]["welcome"][2].as_u64().unwrap());
    let mut bob = third.greet(wire::Hello { cursor: Some(head), epoch, ..hello("bob", "phone") });
    assert!(!bob.welcome().reset);
    let mut ana = third.log_in("ana", "phone");
    ana.say(send(6, Some(5), "user:bob", "4"));
    let message = bob.event(head + 1);
    assert!(message.position == 4 && message.id > seen["repeats"][1]["id"].as_str().unwrap().parse().unwrap());
}

fn a_restore_starts_a_new_epoch_and_a_damaged_file_starts_nothing(kind: &str) {
    let ((mut source, seen), mut target) = (filled(kind), gateway(kind));
    let (file, cut) = (source.path("export"), source.path("cut"));
    assert!(store(&target, "export", &file).unwrap_err().contains("no store") && !file.exists());
    store(&source, "export", &file).unwrap();
    fs::write(&cut, fs::read(&file).unwrap().split_last().unwrap().1).unwrap();
    assert!(store(&target, "import", &source.path("log")).unwrap_err().contains("not a file that"));
    assert!(store(&target, "import", &cut).unwrap_err().contains("cut short"));
    assert!(kind != "mysql" || (!target.try_start() && target.log().contains("store import` again")));
    assert!(store(&source, "import", &file).unwrap_err().contains("already holds data"));

    source.start();
    assert!(store(&source, "export", &file).unwrap().contains("not for import --move"));
    assert!(store(&target, "import --move", &file).unwrap_err().contains("stop every gateway"));
    store(&target, "import", &file).unwrap();
    target.start();
    let epoch = seen["users"][1]["welcome"][0].as_str().unwrap().into();
    assert!(target.greet(wire::Hello { cursor: Some(3), epoch, ..hello("bob", "phone") }).welcome().reset);
    assert_eq!(target.greet(hello("bob", "phone")).welcome().cursor, 0);
    assert_eq!(json!(target.events("bob")), seen["users"][1]["inbox"]);
}

fn a_store_that_a_move_left_behind_is_not_served_again(kind: &str) {
    let (gateway, _) = filled(kind);
    let (file, home) = (gateway.path("export"), gateway.setting("store.mysql"));
    store(&gateway, "export", &file).unwrap();
    let elsewhere = || Mysql::shared().url(&Mysql::shared().database());
    let mut gateway = gateway.set("store.mysql", elsewhere());
    store(&gateway, "import --move", &file).unwrap();
    gateway.start();
    gateway.log_in("cy", "").send(1, "user:bob", "after the move").unwrap();
    gateway.stop();

    let is_refused = |gateway: &mut Gateway| {
        !gateway.try_start() && gateway.log().lines().last().unwrap().contains("gone back in time")
    };
    let mut gateway = gateway.set("store.mysql", elsewhere());
    store(&gateway, "import --move", &file).unwrap();
    assert!(is_refused(&mut gateway), "the same file, moved in again");
    // An empty database in between must not make it forget.
    let mut gateway = gateway.set("store.mysql", elsewhere()).started();
    gateway.stop();
    let mut gateway = match home {
        Some(url) => gateway.set("store.mysql", url),
        None => gateway.unset("store.mysql"),
    };
    assert!(is_refused(&mut gateway), "the old store");
    assert_eq!(gateway.run(&["store", "new-epoch"]).0, 0);
    gateway.start();
}

fn an_export_does_not_go_by_the_retention_that_it_happens_to_be_given(kind: &str) {
    let source = filled(kind).0.set("store.retention", "1s");
    std::thread::sleep(std::time::Duration::from_millis(1100));
    assert!(store(&source, "export", &source.path("export")).unwrap().contains("Exported 6 messages"));
}

/// Only root can give a folder to another user. For anybody else the owner is the user, which must hold too.
#[test]
fn the_commands_leave_the_data_folder_to_its_owner() {
    let ((source, _), target) = (filled("auto"), gateway("auto"));
    let (file, scratch) = (source.path("export"), tempfile::tempdir().unwrap());
    let exported = store(&source, "export", &file).unwrap();
    let own = scratch.path().metadata().unwrap().uid();
    let owner = if own == 0 { 65_534 } else { own };
    std::os::unix::fs::chown(scratch.path(), Some(owner), None).unwrap();
    let target = target.set("data_dir", scratch.path().display());

    let imported = store(&target, "import", &file).unwrap();
    let records = |said: &str| said.split(' ').skip_while(|word| *word != "in").nth(1).unwrap().to_owned();
    assert_eq!(records(&imported), records(&exported));
    store(&target, "export", &source.path("again")).unwrap();
    for command in [&["store", "new-epoch"][..], &["store", "set-retention", "forever"]] {
        assert_eq!(target.run(command).0, 0);
    }
    let strangers = succeed(program("find").arg(scratch.path()).args(["-not", "-uid", &owner.to_string()]));
    assert_eq!(String::from_utf8(strangers).unwrap(), "");
}

#[test]
fn an_export_beside_a_busy_gateway_is_one_snapshot_that_verify_accepts() {
    let source = Gateway::new("auto").set("limits.rate", 0).set("delivery.resend_after", "1h").started();
    let file = source.path("export");
    let mut ana = source.log_in("ana", "");
    ana.send_many(1..=1000, "user:bob", |_| "x".repeat(60_000));
    std::thread::scope(|scope| {
        let export = scope.spawn(|| store(&source, "export", &file).unwrap());
        for cid in (1001..).take_while(|_| !export.is_finished()) {
            ana.send(cid, "user:bob", &"x".repeat(60_000)).unwrap();
        }
        assert!(export.join().unwrap().contains("not for import --move"));
    });
    let (code, said, _) = source.run(&["store", "verify", "export"]);
    assert!(code == 0 && said.contains("The backup is whole") && said.contains("beside a running gateway"), "{said}");

    let mut target = Gateway::new("auto");
    store(&target, "import", &file).unwrap();
    target.start();
    let welcome = target.greet(live("ana", "")).welcome();
    let last = target.fetch("/v1/users/bob/conversations")["conversations"][0]["last"]["position"].to_string();
    assert!(
        welcome.head >= 1000 && welcome.last_cid == welcome.head && last.trim_matches('"') == welcome.head.to_string()
    );

    let mut damaged = fs::read(&file).unwrap();
    damaged[30_000_000] ^= 1;
    fs::write(&file, damaged).unwrap();
    let (code, _, said) = source.run(&["store", "verify", "export"]);
    assert!(code == 1 && said.contains("a checksum does not match"), "{said}");
}
