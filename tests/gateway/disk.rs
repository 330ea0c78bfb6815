//! The embedded store on a disk that really fills: a small file system in the gateway's own mount namespace.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use ringgate_test_support::*;
use serde_json::json;

use crate::MIB;

/// A file system in memory, which lasts as long as the process that holds its namespace.
struct SmallDisk(Child);

impl SmallDisk {
    /// Returns the disk, and the gateway with its data folder on it.
    fn under(gateway: Gateway, mebibytes: u64) -> (Self, Gateway) {
        let script = format!("mount -t tmpfs -o size={mebibytes}m disk /mnt && mkdir /mnt/data && exec cat");
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-root-user", "--mount", "sh", "-c", &script]).stdin(Stdio::piped());
        let disk = Self(command.spawn().unwrap());
        eventually("the disk is mounted", || disk.path("data").exists());
        let gateway = gateway.set("data_dir", disk.path("data").display());
        (disk, gateway)
    }

    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root/mnt/{name}", self.0.id()).into()
    }

    /// Takes the last byte, as another program would.
    fn fill(&self) {
        let mut file = File::options().create(true).append(true).open(self.path("other")).unwrap();
        while file.write_all(&[0; 1 << 16]).is_ok() {}
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

fn unlimited() -> Gateway {
    Gateway::new("auto").set("limits.rate", 0).set("delivery.resend_after", "1h")
}

/// Sends until the store refuses for lack of space. Returns how many were stored.
fn send_until_refused(gateway: &Gateway) -> u64 {
    let mut ana = gateway.log_in("ana", "");
    let refused = (1..).find(|&cid| ana.send(cid, "user:bob", &noise(60_000)).is_err()).unwrap();
    refused - 1
}

#[test]
fn below_the_reserve_sends_are_refused_and_all_else_goes_on() {
    let (disk, gateway) = SmallDisk::under(unlimited().set("store.min_free", "40MiB"), 64);
    let mut gateway = gateway.started();
    assert!(gateway.run(&["doctor"]).1.contains("warn free space"));
    let stored = send_until_refused(&gateway);
    let (status, reason) = gateway.get("/readyz");
    assert!(status == 503 && reason.contains("store.min_free"), "{reason}");
    assert!((20 * MIB..25 * MIB).contains(&gateway.metric("ringgate_store_bytes")));
    assert!((38 * MIB..=40 * MIB).contains(&gateway.metric("ringgate_store_free_bytes")));
    assert!(gateway.run(&["doctor"]).1.contains("FAIL free space"));

    for round in 0..3 {
        let (status, refusal) =
            gateway.api("POST /v1/messages", "", json!({"to": "user:bob", "text": "hi"}).to_string());
        assert!(status == 503 && refusal.to_string().contains("store.min_free"), "{refusal}");
        let mut bob = gateway.greet(hello("bob", "phone"));
        assert_eq!(bob.welcome().cursor, round);
        bob.event(round + 1);
        bob.say(ack(round + 1));
        let read = Up::Read(wire::Read { conversation: "user:ana".into(), position: round + 1 });
        assert!(matches!(bob.ask(read), Ok(Down::Done(_))));
        gateway.call(&format!("POST /v1/users/eve{round}/revoke"), json!({}));
        gateway.set_group("g", [format!("u{round}")]);
        drop(bob);
        gateway.stop();
        disk.fill();
        gateway.start();
        gateway.await_ready(false);
    }

    fs::remove_file(disk.path("other")).unwrap();
    gateway.stop();
    let gateway = gateway.set("store.min_free", "10MiB").started();
    gateway.await_ready(true);
    let sent = gateway.log_in("ana", "").send(stored + 1, "user:bob", "again").unwrap();
    assert_eq!(sent.position, stored + 1);
}

#[test]
fn sends_resume_by_themselves_when_another_program_gives_the_space_back() {
    let (disk, gateway) = SmallDisk::under(unlimited(), 64);
    let gateway = gateway.started();
    let mut ana = gateway.log_in("ana", "");
    ana.send(1, "user:bob", "1").unwrap();
    disk.fill();
    assert_eq!(ana.send(2, "user:bob", "2"), Err(Code::Unavailable));
    fs::remove_file(disk.path("other")).unwrap();
    gateway.await_ready(true);
    ana.send(2, "user:bob", "2").unwrap();
    assert_eq!(
        (gateway.texts("bob"), gateway.metric("ringgate_store_failures_total")),
        (vec!["1".into(), "2".into()], 0)
    );
}

#[test]
fn expiry_frees_a_disk_that_has_no_byte_left() {
    let (disk, gateway) = SmallDisk::under(unlimited().set("store.min_free", "40MiB"), 230);
    let (mut gateway, stored) = (gateway.started(), 1500);
    store_for(&mut gateway, stored, "1s");
    disk.fill();
    gateway.start();
    gateway.await_ready(true);
    eventually("the store is nearly empty", || gateway.metric("ringgate_store_bytes") < 2 * MIB);
    assert_eq!(gateway.log_in("ana", "").send(stored + 1, "user:bob", "again").unwrap().position, stored + 1);
}

#[test]
fn an_export_to_the_stores_own_disk_gives_up_before_sends_are_refused() {
    let (disk, gateway) = SmallDisk::under(unlimited().set("store.min_free", "30MiB"), 64);
    let gateway = gateway.started();
    gateway.log_in("ana", "").send_many(1..=400, "user:bob", |_| noise(60_000));
    let (code, _, said) = gateway.run(&["store", "export", disk.path("backup").to_str().unwrap()]);
    assert!(code == 1 && said.contains("export to another disk"), "{said}");
    assert_eq!(gateway.run(&["store", "export", "backup"]).0, 0);
    assert!(!gateway.log().contains("sends are refused"));
}

/// Sends messages, stops the gateway and shortens the retention to `retention`.
fn store_for(gateway: &mut Gateway, messages: u64, retention: &str) {
    gateway.log_in("ana", "").send_many(1..=messages, "user:bob", |_| noise(60_000));
    gateway.stop();
    succeed(&mut gateway.command(&["store", "set-retention", retention, "--yes"]));
}

/// Makes writes that are no sends until the journal has no room for the smallest.
fn use_up_the_journal(gateway: &Gateway) {
    let members = json!({"members": (0..1000).map(|number| format!("member{number}")).collect::<Vec<_>>()});
    (0..).find(|number| gateway.api(&format!("PUT /v1/groups/g{number}"), "", members.to_string()).0 != 200);
    (0..).find(|number| gateway.api(&format!("POST /v1/users/eve{number}/revoke"), "", "{}").0 != 200);
}

#[test]
fn no_write_can_take_the_room_that_expiry_needs() {
    let (disk, gateway) = SmallDisk::under(unlimited().set("store.min_free", 0), 200);
    let mut gateway = gateway.started();
    gateway.log_in("ana", "").send_many(1..=1200, "user:bob", |_| noise(60_000));
    eventually("the journal is flushed", || fs::read_dir(disk.path("data/store/journal")).unwrap().count() == 1);
    let ballast_bytes = || disk.path("data/store/ballast").metadata().unwrap().len();
    eventually("the ballast has grown", || ballast_bytes() > 4 * MIB);
    gateway.stop();
    disk.fill();
    gateway.start();
    let before = ballast_bytes();
    use_up_the_journal(&gateway);
    assert_eq!(ballast_bytes(), before);
    gateway.upgrade();
    gateway.await_ready(false);
}

#[test]
fn a_store_that_fills_its_disk_without_a_reserve_recovers() {
    let (_disk, gateway) = SmallDisk::under(unlimited().set("store.min_free", 0), 170);
    let mut gateway = gateway.started();
    send_until_refused(&gateway);
    gateway.stop();
    succeed(&mut gateway.command(&["store", "set-retention", "1s", "--yes"]));
    gateway.start();
    eventually("the store is nearly empty", || (1..2 * MIB).contains(&gateway.metric("ringgate_store_bytes")));
}

#[test]
fn what_expires_on_a_full_disk_stays_expired_after_a_restart() {
    let (disk, gateway) = SmallDisk::under(unlimited(), 16);
    let mut gateway = gateway.started();
    store_for(&mut gateway, 1, "5s");
    // Without a ballast, nothing can be stored from the start.
    fs::remove_file(disk.path("data/store/ballast")).unwrap();
    fs::remove_file(disk.path("data/store/journal-ballast")).unwrap();
    disk.fill();
    gateway.start();
    let has_expired = |gateway: &Gateway| {
        gateway.call("GET /v1/users/bob/history?conversation=user:ana", json!({}))["messages"] == json!([])
    };
    eventually("the message expires", || has_expired(&gateway));
    gateway.stop();
    gateway.start();
    assert!(has_expired(&gateway));
}

#[test]
fn an_export_that_hangs_keeps_no_gateway_from_starting_and_no_disk_from_being_freed() {
    let (disk, gateway) = SmallDisk::under(unlimited().set("store.min_free", "100MiB"), 400);
    let mut gateway = gateway.started();
    store_for(&mut gateway, 2400, "1s");
    let mut export = gateway.command(&["store", "export", "-"]);
    let mut export = export.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    export.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

    gateway.start();
    eventually("the store is nearly empty", || (1..2 * MIB).contains(&gateway.metric("ringgate_store_bytes")));
    let mut other = File::create(disk.path("other")).unwrap();
    let spare_bytes = gateway.metric("ringgate_store_free_bytes") - 99 * MIB;
    (0..spare_bytes / MIB).for_each(|_| other.write_all(&[0; 1 << 20]).unwrap());
    eventually("the export lets go", || gateway.metric("ringgate_store_free_bytes") > 150 * MIB);
    let ended = export.wait_with_output().unwrap();
    assert!(!ended.status.success() && String::from_utf8_lossy(&ended.stderr).contains("the running gateway needs"));
}
