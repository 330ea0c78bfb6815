//! A store with records of every kind, and the stores and exports of released versions, which hold the same.

use std::fs;
use std::path::Path;

use ringgate_test_support::*;
use serde_json::{Value, json};

on_both_stores!(every_released_export_imports);

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const USERS: [&str; 3] = ["ana", "bob", "小明"];
const NOTICE: &str = r#"{"to": "user:bob", "data": "AP8="}"#;

/// Makes a gateway whose records never expire, as a fixture needs.
pub fn gateway(store: &str) -> Gateway {
    Gateway::new(store).set("store.retention", "100y")
}

/// Stores records of every kind.
pub fn fill(gateway: &Gateway) {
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
pub fn view(gateway: &Gateway) -> Value {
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

pub fn token_of_1970(user: &str) -> String {
    let claims = ringgate_auth::Claims { sub: user, exp: u64::MAX, ..Default::default() };
    ringgate_auth::Tokens::new(SECRET.as_bytes(), None, None).sign(&claims)
}

/// Returns a gateway that was filled and then stopped, and what it showed of its records.
pub fn filled(store: &str) -> (Gateway, Value) {
    let mut gateway = gateway(store).started();
    fill(&gateway);
    let seen = view(&gateway);
    gateway.stop();
    assert_eq!((&seen["users"][1]["welcome"][1], &seen["eve"]), (&json!(3), &json!("REVOKED")));
    (gateway, seen)
}

#[track_caller]
pub fn store(gateway: &Gateway, command: &str, file: &Path) -> Result<String, String> {
    let words: Vec<_> = ["store"].into_iter().chain(command.split(' ')).chain(file.to_str()).collect();
    let (code, _, said) = gateway.run(&words);
    if code == 0 { Ok(said) } else { Err(said) }
}

/// Drops the fields that `known` lacks, since a later version may show more.
pub fn as_far_as(mut seen: Value, known: &Value) -> Value {
    match (&mut seen, known) {
        (Value::Object(fields), Value::Object(known)) => {
            fields.retain(|name, _| known.contains_key(name));
            fields.iter_mut().for_each(|(name, field)| *field = as_far_as(field.take(), &known[name]));
        }
        (Value::Array(items), Value::Array(known)) => {
            items.iter_mut().zip(known).for_each(|(item, known)| *item = as_far_as(item.take(), known));
        }
        _ => {}
    }
    seen
}

/// That the gateway shows what the version with this folder did, and goes on from there.
pub fn assert_shows(gateway: &Gateway, version: &Path) {
    let expected: Value = serde_json::from_slice(&fs::read(version.join("view.json")).unwrap()).unwrap();
    assert_eq!(as_far_as(view(gateway), &expected), expected, "{}", version.display());
    assert_eq!(gateway.log_in("ana", "phone").send(6, "group:g", "").unwrap().position, 3);
    for kind in ["segment/tag", "sequence/key"] {
        assert!(digits(&gateway.call(&format!("POST /v1/ids/{kind}"), Value::Null)["ids"][0]) > 1, "{kind}");
    }
}

/// Makes a gateway on the store in `archive`, and does not start it.
pub fn with_archive(archive: &Path) -> Gateway {
    let gateway = gateway("auto");
    succeed(gateway.beside("tar").args(["--no-same-owner", "-xf"]).arg(archive));
    gateway
}

/// A new one on the shared server, filled from a version's dump.
pub fn database_of(version: &Path) -> String {
    let (database, dump) = (Mysql::shared().database(), fs::read_to_string(version.join("mysql.sql")).unwrap());
    Mysql::shared().sql(&format!("USE {database}; {}", dump.trim_end()));
    database
}

/// Runs `open` on each version's folder.
fn check_fixtures(open: impl Fn(&Path) -> Gateway) {
    let versions: Vec<_> =
        fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!versions.is_empty());
    versions.iter().for_each(|version| assert_shows(&open(version).started(), version));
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
        check_fixtures(|version| with_archive(&version.join(archive)));
    }
}

#[test]
fn every_released_database_opens() {
    check_fixtures(|version| gateway("auto").set("store.mysql", Mysql::shared().url(&database_of(version))));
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
    fs::write(folder.join("mysql.sql"), server.dump(&database) + "\n").unwrap();
}
