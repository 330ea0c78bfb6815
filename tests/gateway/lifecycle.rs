//! Starting and stopping: signals, ports and folders in use, and stores that are damaged or have gone back in time.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;

use nix::sys::signal::Signal::{SIGHUP, SIGTERM};
use ringgate_test_support::*;

on_both!(sigterm_finishes_what_is_in_flight_and_says_draining, a_port_or_a_folder_in_use_is_a_clear_error);

fn sigterm_finishes_what_is_in_flight_and_says_draining(io: &str) {
    let mut gateway = Gateway::new(io).with_faults().started();
    let (mut stranger, mut idle, mut ana) = (gateway.connect(), gateway.log_in("bob", ""), gateway.log_in("ana", ""));
    gateway.signal(SIGHUP);
    gateway.switches.set(Switch::HoldSyncs, 1);
    ana.say(send(1, None, "user:bob", "in flight"));
    eventually("the send is in flight", || gateway.switches.is_on(Switch::SyncsHeld));

    gateway.signal(SIGTERM);
    assert_eq!([stranger.goodbye().code(), idle.goodbye().code()], [Code::Draining; 2]);
    assert_eq!((gateway.get("/readyz").0, gateway.get("/healthz").0), (503, 200));
    eventually("new clients are refused", || TcpStream::connect(gateway.address).is_err());
    gateway.switches.set(Switch::HoldSyncs, 0);
    ana.answer().unwrap();
    ana.event(1);
    assert_eq!(ana.goodbye().code(), Code::Draining);
    assert_eq!(gateway.wait().code(), Some(0));

    gateway.start();
    assert_eq!(gateway.texts("bob"), ["in flight"]);
}

fn a_port_or_a_folder_in_use_is_a_clear_error(io: &str) {
    let gateway = Gateway::new(io).started();
    let other_program = TcpListener::bind("127.0.0.1:0").unwrap();
    let (ours, theirs) = (gateway.address.to_string(), other_program.local_addr().unwrap().to_string());
    let by_ringgate = format!("in use by another ringgate (process {})", gateway.pid());
    let cases: [(&[&str], &str); 4] = [
        (&["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"], &by_ringgate),
        (&["store", "new-epoch"], &by_ringgate),
        (&["serve", "--data-dir", "a"], &format!("{ours} is in use")),
        (&["serve", "--data-dir", "b", "--listen", "127.0.0.1:0", "--admin", &theirs], "with --admin"),
    ];
    std::thread::scope(|scope| {
        for (arguments, cause) in cases {
            let gateway = &gateway;
            scope.spawn(move || {
                let (code, output, error) = gateway.run(arguments);
                assert!(code == 1 && output.is_empty() && error.contains(cause), "{error}");
            });
        }
    });
    gateway.log_in("ana", "").send(1, "user:bob", "unharmed").unwrap();
}

#[test]
fn a_second_signal_does_not_wait_for_a_stalled_store() {
    let mut gateway = Gateway::new("auto").with_faults().set("store.timeout", "1h").started();
    let mut ana = gateway.log_in("ana", "");
    gateway.switches.set(Switch::HoldSyncs, 1);
    ana.say(send(1, None, "user:bob", "stuck"));
    eventually("the send is in flight", || gateway.switches.is_on(Switch::SyncsHeld));
    gateway.signal(SIGTERM);
    eventually("it drains", || gateway.get("/readyz").0 == 503);
    gateway.stop();
    assert_eq!(ana.try_answer(), None);
}

#[test]
fn a_store_that_has_gone_back_is_not_served_until_a_new_epoch() {
    let mut gateway = Gateway::new("auto").started();
    let (mut ana, mut bob) = (gateway.log_in("ana", ""), gateway.greet(hello("bob", "")));
    let epoch = bob.welcome().epoch;
    ana.send(1, "user:bob", "kept").unwrap();
    bob.event(1);
    bob.say(ack(1));
    bob.assert_quiet();
    gateway.stop();
    gateway.copy("ringgate-data/store", "backup");
    gateway.start();
    let lost = gateway.log_in("ana", "").send(2, "user:bob", "lost").unwrap();
    gateway.kill();

    gateway.copy("backup", "ringgate-data/store");
    let (code, _, error) = gateway.run(&["serve"]);
    assert!(code == 1 && error.contains("gone back in time") && error.contains("ringgate store new-epoch"), "{error}");
    assert_eq!(gateway.run(&["store", "new-epoch"]).0, 0);
    gateway.start();

    assert!(gateway.log_in("cy", "").send(1, "user:bob", "new").unwrap().id > lost.id);
    let held = gateway.greet(wire::Hello { cursor: Some(2), epoch: epoch.clone(), ..hello("bob", "") }).welcome();
    assert!(held.reset && held.cursor == 0 && held.epoch != epoch);
    assert_eq!(gateway.greet(hello("bob", "")).welcome().cursor, 0, "the saved cursor is void too");
    assert_eq!(gateway.texts("bob"), ["kept", "new"]);
}

#[test]
fn a_flipped_bit_in_the_journal_never_loses_a_message_in_silence() {
    let mut gateway = Gateway::new("auto").started();
    let mut ana = gateway.log_in("ana", "");
    (1..=20).for_each(|cid| _ = ana.send(cid, "user:bob", &number(cid)).unwrap());
    gateway.kill();
    gateway.copy("ringgate-data", "intact");
    let written = fs::read(gateway.path("intact/store/journal/1")).unwrap();
    let written = written.iter().rposition(|&byte| byte != 0).unwrap() as u64;

    let (mut rng, mut noticed) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..40 {
        gateway.copy("intact", "ringgate-data");
        let journal =
            fs::File::options().read(true).write(true).open(gateway.path("ringgate-data/store/journal/1")).unwrap();
        let (at, mut byte) = (rng.u64(..written), [0]);
        journal.read_exact_at(&mut byte, at).unwrap();
        journal.write_all_at(&[byte[0] ^ 1 << rng.u8(0..8)], at).unwrap();
        if gateway.try_start() {
            assert_eq!(gateway.texts("bob"), (1..=20).map(number).collect::<Vec<_>>(), "byte {at}");
            gateway.kill();
        } else {
            noticed += 1;
        }
    }
    assert!(noticed > 20 && gateway.log().matches("has gone back in time").count() == noticed);
}
