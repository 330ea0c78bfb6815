//! Power cuts and a full disk on a real ext4 file system. They need root, so `tests/power-cuts` runs them.
//!
//! A cut shuts the file system down without writing its journal or any dirty page. What was not synced is then gone.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::thread;
use std::time::Duration;

use ringgate_test_support::*;
use serde_json::json;

use crate::fixtures::assert_shows;

const SENDERS: usize = 4;
const IN_FLIGHT: u64 = 20;

/// An image of our own, mounted through a loop device.
struct Image {
    file: PathBuf,
    mount: PathBuf,
}

impl Image {
    fn under(gateway: Gateway, gibibytes: u64) -> (Self, Gateway) {
        let image = Self { file: gateway.path("image"), mount: gateway.path("mount") };
        File::create(&image.file).unwrap().set_len(gibibytes << 30).unwrap();
        fs::create_dir(&image.mount).unwrap();
        succeed(Command::new("mkfs.ext4").arg("-q").arg(&image.file));
        image.mount();
        let gateway = gateway.set("data_dir", image.data_dir().display());
        (image, gateway)
    }

    fn data_dir(&self) -> PathBuf {
        self.mount.join("ringgate-data")
    }

    fn mount(&self) {
        succeed(Command::new("mount").args(["-o", "loop"]).args([&self.file, &self.mount]));
    }

    fn unmount(&self) -> bool {
        Command::new("umount").arg(&self.mount).output().unwrap().status.success()
    }

    fn cut_power(&self) {
        succeed(Command::new("xfs_io").args(["-x", "-c", "shutdown"]).arg(&self.mount));
    }

    fn restore_power(&self) {
        eventually("the image is unmounted", || self.unmount());
        self.mount();
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(&self.mount).status();
    }
}

/// The body of a sender's message, which is the same whenever it is made.
fn body(sender: usize, cid: u64) -> String {
    fastrand::seed(cid << 8 | sender as u64);
    noise(fastrand::usize(1..40_000))
}

/// Sends until a send fails, and returns the last cid that was acknowledged.
fn send_until_failure(mut peer: Peer, sender: usize, mut acked: u64) -> u64 {
    loop {
        let sends =
            (acked + 1..=acked + IN_FLIGHT).map(|cid| send(cid, Some(cid - 1), "user:sink", &body(sender, cid)));
        if peer.stream.write_all(&encode(sends)).is_err() {
            return acked;
        }
        for _ in 0..IN_FLIGHT {
            match peer.try_answer() {
                Some(Ok(sent)) => acked = sent.cid,
                _ => return acked,
            }
        }
    }
}

/// Runs the senders until `trouble` has stopped them all. Each must find what it had been acknowledged before.
fn load_until(gateway: &mut Gateway, acked: &mut [u64; SENDERS], trouble: impl FnOnce(&mut Gateway)) {
    thread::scope(|scope| {
        for (sender, acked) in acked.iter_mut().enumerate() {
            let mut peer = gateway.greet(live(&format!("s{sender}"), ""));
            let stored = peer.welcome().last_cid;
            assert!(stored >= *acked, "sender {sender} had {acked} acknowledged, and {stored} are stored");
            scope.spawn(move || *acked = send_until_failure(peer, sender, stored));
        }
        trouble(gateway);
    });
}

fn assert_all_there(gateway: &Gateway, acked: &[u64; SENDERS]) {
    for (sender, &acked) in acked.iter().enumerate() {
        let (mut sink, mut seen) = (gateway.log_in("sink", ""), 0);
        while seen < acked {
            let history =
                wire::History { conversation: format!("user:s{sender}"), after: Some(seen), ..Default::default() };
            let Ok(Down::Page(page)) = sink.ask(Up::History(history)) else { panic!("no page") };
            assert!(!page.messages.is_empty(), "the messages of sender {sender} end at {seen} of {acked}");
            for message in page.messages {
                seen += 1;
                assert!(
                    message.cid == seen && text_of(&message) == body(sender, seen),
                    "message {seen} of sender {sender}"
                );
            }
        }
    }
}

#[test]
#[ignore = "it needs root; tests/power-cuts runs it"]
fn nothing_acknowledged_is_lost_to_cuts_or_to_a_full_disk() {
    let gateway = Gateway::new("auto").set("limits.rate", 0).set("delivery.resend_after", "1h");
    let (image, mut gateway) = Image::under(gateway, 6);
    let mut acked = [0; SENDERS];
    for during in ["committer", "flusher", "compactor"].repeat(8) {
        gateway.start();
        load_until(&mut gateway, &mut acked, |gateway| {
            gateway.await_work(during, 20);
            thread::sleep(Duration::from_millis(fastrand::u64(..100)));
            image.cut_power();
            gateway.kill();
        });
        println!("cut while the {during} worked, with {} messages acknowledged", acked.iter().sum::<u64>());
        image.restore_power();
    }

    gateway.start();
    let other = image.mount.join("other");
    load_until(&mut gateway, &mut acked, |_| {
        let mut file = File::create(&other).unwrap();
        for size in [1 << 20, 1 << 10] {
            while file.write_all(&vec![0; size]).is_ok() {}
        }
    });
    println!("another program has filled the disk, with {} messages acknowledged", acked.iter().sum::<u64>());
    gateway.call("POST /v1/users/eve/revoke", json!({}));
    image.cut_power();
    gateway.kill();
    image.restore_power();
    gateway.start();
    assert_all_there(&gateway, &acked);
    fs::remove_file(other).unwrap();
    gateway.await_ready(true);

    load_until(&mut gateway, &mut acked, |_| {});
    println!("the store has filled the disk, with {} messages acknowledged", acked.iter().sum::<u64>());
    assert!(gateway.metric("ringgate_store_bytes") > 5 << 30);
    assert_all_there(&gateway, &acked);
    assert_eq!(gateway.metric("ringgate_store_failures_total"), 0);
    gateway.kill();
}

#[test]
#[ignore = "it needs root; tests/power-cuts runs it"]
fn a_cut_at_any_sync_of_a_migration_loses_nothing() {
    let (image, mut gateway) = Image::under(crate::fixtures::gateway("auto").with_faults(), 1);
    let version = in_checkout("tests/fixtures/format-1");
    for archive in ["embedded.tar.gz", "embedded-tables.tar.gz"] {
        for passed in 0.. {
            _ = fs::remove_dir_all(image.data_dir());
            succeed(Command::new("tar").arg("-xzf").arg(version.join(archive)).current_dir(&image.mount));
            succeed(Command::new("sync").arg("--file-system").arg(&image.mount));
            gateway.switches.set(Switch::SyncsHeld, 0);
            gateway.switches.set(Switch::HoldSyncs, 1);
            let mut migration = gateway.command(&["store", "migrate"]);
            let mut migration = migration
                .env("FAULT_SYNCS_PASSED", passed.to_string())
                .stderr(File::create(gateway.path("log")).unwrap())
                .spawn()
                .unwrap();
            let mut has_ended = false;
            eventually("the migration syncs or ends", || {
                has_ended = migration.try_wait().unwrap().is_some();
                has_ended || gateway.switches.is_on(Switch::SyncsHeld)
            });
            image.cut_power();
            _ = (migration.kill(), migration.wait());
            gateway.switches.set(Switch::HoldSyncs, 0);
            image.restore_power();
            gateway.start();
            assert_shows(&gateway, &version);
            gateway.kill();
            if has_ended {
                println!("{archive}: cut at each of {passed} syncs");
                assert!(passed > 5);
                break;
            }
        }
    }
}
