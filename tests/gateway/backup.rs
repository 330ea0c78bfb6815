//! `ringgate store export` and `import`, and the stores and exports of released versions.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

on_both_stores!(
    a_move_to_the_other_store_and_back_is_not_noticed_by_clients,
    a_restore_starts_a_new_epoch_and_a_damaged_file_starts_nothing,
    a_store_that_a_move_left_behind_is_not_served_again,
    an_export_does_not_go_by_the_retention_that_it_happens_to_be_given,
    every_released_export_imports,
);

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const USERS: [&str; 3] = ["ana", "bob", "小明"];
const NOTICE: &str = r#"{"to": "user:bob", "data": "AP8="}"#;

/// Fixtures must not expire.
fn gateway(store: &str) -> Gateway {
    Gateway::new(store).set("store.retention", "100y")
}

/// Records of every kind.
fn fill(gateway: &Gateway) {
    gateway.set_group("g", ["ana", "bob"]);
    let mut ana = gateway.log_in("ana", "phone");
    ana.send_many(1..=3, "user:bob", number);
    ana.send(4, "group:g", "before").unwrap();
    gateway.set_group("g", USERS);
    ana.send(5, "group:g", "你好").unwrap();
    gateway.api("POST /v1/messages", "Idempotency-Key: once\r\n", NOTICE);
    gateway.call("POST /v1/users/eve/revoke", Value::Null);
    fill_later(gateway);
    let mut bob = gateway.greet(hello("bob", "phone"));
    bob.welcome();
    (1..=3).for_each(|seq| _ = bob.note(seq));
    bob.say(ack(3));
    bob.ask(Up::Read(wire::Read { conversation: "user:ana".into(), position: 2 })).unwrap();
}

/// Nothing of it is due for years, unless it goes nowhere.
fn fill_later(gateway: &Gateway) {
    let (url, delay_ms) = ("http://127.0.0.1:1/", 3650 * 86_400_000_u64);
    gateway.put_queue("q", url);
    let [_, cancelled] = ["kept", "cancelled"].map(|message| gateway.add_task("q", message, delay_ms));
    gateway.call(&format!("DELETE /v1/tasks/{cancelled}"), Value::Null);
    let later = json!({"to": "user:bob", "text": "later", "delay_ms": delay_ms});
    gateway.call("PUT /v1/transactions/t", json!({"check_url": url, "messages": [later]}));
    gateway.call("POST /v1/transactions/t/commit", Value::Null);
    ["segment/tag", "sequence/key"]
        .iter()
        .for_each(|kind| _ = gateway.call(&format!("POST /v1/ids/{kind}"), Value::Null));
}

/// All that can be seen of what `fill` stored.
fn view(gateway: &Gateway) -> Value {
    let of_user = |user: &str| {
        let list = gateway.fetch(&format!("/v1/users/{}/conversations", escaped(user)));
        let history =
            |address: &String| gateway.fetch(&format!("/v1/users/{}/history?conversation={address}", escaped(user)));
        let histories: Vec<_> =
            pluck(list["conversations"].as_array().unwrap(), "/address").iter().map(history).collect();
        let wire::Welcome { epoch, cursor, head, last_cid, .. } = gateway.greet(hello(user, "phone")).welcome();
        json!({"inbox": gateway.events(user), "list": list, "histories": histories, "welcome": [epoch, cursor, head, last_cid]})
    };
    let repeat = gateway.log_in("ana", "phone").send(5, "group:g", "你好").unwrap();
    let revoked =
        gateway.greet(wire::Hello { token: token_of_1970("eve"), ..Default::default() }).goodbye().to_string();
    let notice = gateway.api("POST /v1/messages", "Idempotency-Key: once\r\n", NOTICE).1;
    let later = ["queues", "tasks", "transactions"].map(|list| gateway.fetch(&format!("/v1/{list}")));
    json!({"users": USERS.map(of_user), "later": later, "group": gateway.fetch("/v1/groups/g"), "repeats": [repeat, notice], "eve": &revoked[..7]})
}

fn token_of_1970(user: &str) -> String {
    let claims = ringgate::auth::Claims { sub: user, exp: u64::MAX, ..Default::default() };
    ringgate::auth::Tokens::new(SECRET.as_bytes(), None, None).sign(&claims)
}

/// Stopped, with what it showed.
fn filled(store: &str) -> (Gateway, Value) {
    let mut gateway = gateway(store).started();
    fill(&gateway);
    let seen = view(&gateway);
    gateway.stop();
    assert_eq!((&seen["users"][1]["welcome"][1], &seen["eve"]), (&json!(3), &json!("REVOKED")));
    (gateway, seen)
}

#[track_caller]
fn store(gateway: &Gateway, command: &str, file: &Path) -> Result<String, String> {
    let words: Vec<_> = ["store"].into_iter().chain(command.split(' ')).chain(file.to_str()).collect();
    let (code, _, said) = gateway.run(&words);
    if code == 0 { Ok(said) } else { Err(said) }
}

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
    match store(&source, "export", &file) {
        Ok(said) => {
            assert!(kind == "mysql" && said.contains("not for import --move"));
            assert!(store(&target, "import --move", &file).unwrap_err().contains("stop every gateway"));
        }
        Err(said) => assert!(kind != "mysql" && said.contains("in use")),
    }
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

/// Runs `open` on each version's folder, and checks that the gateway shows what that version did, and goes on.
fn check_fixtures(open: impl Fn(&Path) -> Gateway) {
    let versions: Vec<_> =
        fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!versions.is_empty());
    for version in versions {
        let (gateway, expected) = (open(&version).started(), fs::read(version.join("view.json")).unwrap());
        assert_eq!(view(&gateway), serde_json::from_slice::<Value>(&expected).unwrap(), "{}", version.display());
        assert_eq!(gateway.log_in("ana", "phone").send(6, "group:g", "").unwrap().position, 3);
        for kind in ["segment/tag", "sequence/key"] {
            assert!(digits(&gateway.call(&format!("POST /v1/ids/{kind}"), Value::Null)["ids"][0]) > 1, "{kind}");
        }
    }
}

fn every_released_export_imports(kind: &str) {
    check_fixtures(|version| {
        let gateway = gateway(kind);
        store(&gateway, "import --move", &version.join("export")).unwrap();
        gateway
    });
}

#[test]
fn every_released_embedded_store_opens() {
    for archive in ["embedded.tar.gz", "embedded-tables.tar.gz"] {
        check_fixtures(|version| {
            let gateway = gateway("auto");
            succeed(gateway.beside("tar").args(["--no-same-owner", "-xf"]).arg(version.join(archive)));
            gateway
        });
    }
}

#[test]
fn every_released_database_opens() {
    check_fixtures(|version| {
        let (server, dump) = (Mysql::shared(), fs::read_to_string(version.join("mysql.sql")).unwrap());
        let database = server.database();
        server.sql(&format!("USE {database}; {}", dump.trim_end()));
        gateway("auto").set("store.mysql", server.url(&database))
    });
}

#[test]
#[ignore = "writes this version's fixtures into the folder that NEW_FIXTURES names"]
fn write_fixtures() {
    let folder = Path::new(FIXTURES).join(std::env::var("NEW_FIXTURES").unwrap());
    fs::create_dir(&folder).unwrap();
    let (embedded, seen) = filled("auto");
    fs::write(folder.join("view.json"), format!("{seen:#}\n")).unwrap();
    let pack = |gateway: &Gateway, archive: &str, files: &[&str]| {
        succeed(gateway.beside("tar").arg("-czf").arg(folder.join(archive)).args(files));
    };
    let files = ["ringgate-data/store", "ringgate-data/last-batch", "ringgate-data/served"];
    pack(&embedded, "embedded.tar.gz", &files);
    store(&embedded, "export", &folder.join("export")).unwrap();
    let imported = gateway("auto");
    store(&imported, "import --move", &folder.join("export")).unwrap();
    pack(&imported, "embedded-tables.tar.gz", &files[..2]);

    let (server, database) = (Mysql::shared(), Mysql::shared().database());
    store(&Gateway::on(server.url(&database)), "import --move", &folder.join("export")).unwrap();
    let mut dump = program("mariadb-dump");
    dump.args(["--no-defaults", "--user=root", "--compact", "--hex-blob", &database, "--socket"])
        .arg(server.process.path("socket"));
    let dump = String::from_utf8(succeed(&mut dump)).unwrap();
    fs::write(
        folder.join("mysql.sql"),
        dump.lines().filter(|line| !line.starts_with("/*")).map(|line| format!("{line}\n")).collect::<String>(),
    )
    .unwrap();
}
