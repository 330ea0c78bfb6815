//! Sends: an acked message is stored once and in order, through kills, failed syncs and full disks.

use std::io::Write;
use std::time::Duration;

use ringgate_core::clock::Clock;
use ringgate_protocol::client::{Action, Client, Options};
use ringgate_test_support::*;

on_both!(
    every_acked_message_survives_a_kill_once_and_in_order,
    a_failed_sync_acks_nothing_and_drops_nobody,
    a_full_disk_acks_nothing_and_drops_nobody,
    a_stalled_sync_gives_unavailable_and_fails_readiness,
    a_repeat_after_a_lost_answer_and_a_restart_gets_the_first_result,
    a_refusal_uses_up_nothing,
    a_chain_that_meets_the_rate_limit_ends_up_stored_in_order,
    nobody_sees_a_batch_that_a_power_cut_takes,
    a_reinstalled_device_never_gets_a_false_sent,
    sends_far_beyond_the_window_are_all_answered_in_order,
);

on_mysql!(
    every_acked_message_survives_a_kill_once_and_in_order,
    a_repeat_after_a_lost_answer_and_a_restart_gets_the_first_result,
    a_refusal_uses_up_nothing,
    a_chain_that_meets_the_rate_limit_ends_up_stored_in_order,
    a_reinstalled_device_never_gets_a_false_sent,
    sends_far_beyond_the_window_are_all_answered_in_order,
);

fn every_acked_message_survives_a_kill_once_and_in_order(io: &str) {
    let mut gateway = Gateway::new(io).set("limits.rate", 0).started();
    let mut ana = gateway.log_in("ana", "");
    ana.send_many(1..=5000, "user:bob", number);
    ana.say_all((5001..=5250).map(|cid| send(cid, Some(cid - 1), "user:bob", &number(cid))));
    ana.answer().unwrap();
    gateway.crash_and_restart();
    let acked = 5001 + std::iter::from_fn(|| ana.try_answer()).count() as u64;

    let mut ana = gateway.greet(live("ana", ""));
    assert!(ana.welcome().last_cid >= acked);
    ana.send_many(acked + 1..=10_000, "user:bob", number);
    let inbox = gateway.inbox("bob");
    assert!(
        inbox
            .iter()
            .map(|message| (message.position, text_of(message).into()))
            .eq((1..=10_000).map(|n| (n, number(n))))
    );
    assert!(inbox.is_sorted_by(|earlier, later| earlier.id < later.id));
}

fn a_failed_sync_acks_nothing_and_drops_nobody(io: &str) {
    survives(io, Switch::FailSyncs);
}

fn a_full_disk_acks_nothing_and_drops_nobody(io: &str) {
    survives(io, Switch::DiskFull);
}

fn survives(io: &str, fault: Switch) {
    let mut gateway = Gateway::new(io).with_faults().started();
    let [mut ana, mut bob] = ["ana", "bob"].map(|user| gateway.log_in(user, ""));
    ana.send(1, "user:bob", "1").unwrap();
    bob.event(1);

    gateway.switches.set(fault, 1);
    for _ in 0..3 {
        assert_eq!(ana.send(2, "user:bob", "2"), Err(Code::Unavailable));
    }
    assert_eq!((gateway.get("/readyz").0, gateway.get("/healthz").0), (503, 200));
    gateway.await_log(if matches!(fault, Switch::DiskFull) { "disk is full" } else { "cannot be reopened yet" });
    bob.assert_quiet();

    gateway.switches.set(fault, 0);
    eventually("the store is back", || gateway.get("/readyz").0 == 200);
    // A write whose sync failed is there after all, and a torn one is not. If it is, it arrives unasked.
    let was_stored = gateway.inbox("bob").len() == 2;
    assert_eq!(was_stored, matches!(fault, Switch::FailSyncs));
    if was_stored {
        bob.event(2);
    }
    assert_eq!(ana.send(2, "user:bob", "2").unwrap().duplicate, was_stored);
    ana.send(3, "user:bob", "3").unwrap();
    gateway.crash_and_restart();
    assert_eq!(gateway.texts("bob"), ["1", "2", "3"]);
}

fn a_stalled_sync_gives_unavailable_and_fails_readiness(io: &str) {
    let gateway = Gateway::new(io).with_faults().set("store.timeout", "2s").started();
    let mut ana = gateway.log_in("ana", "");
    gateway.switches.set(Switch::HoldSyncs, 1);
    assert_eq!(ana.send(1, "user:bob", "1"), Err(Code::Unavailable));
    ana.assert_quiet();
    eventually("readiness fails", || gateway.get("/readyz").0 == 503);
    // This one waits behind the stalled commit until it is stale, and so is never stored.
    assert_eq!(ana.send(2, "user:bob", "stale"), Err(Code::Unavailable));

    gateway.switches.set(Switch::HoldSyncs, 0);
    assert!(ana.send(1, "user:bob", "1").unwrap().duplicate);
    assert_eq!((gateway.texts("bob"), gateway.get("/readyz").0), (vec!["1".into()], 200));
}

fn a_repeat_after_a_lost_answer_and_a_restart_gets_the_first_result(io: &str) {
    let mut gateway = Gateway::new(io).started();
    let [mut ana, mut bob] = ["ana", "bob"].map(|user| gateway.log_in(user, ""));
    ana.say(send(7, None, "user:bob", "once"));
    let first = bob.event(1);
    gateway.crash_and_restart();

    // Two connections of one device race, first to repeat cid 7 and then to store each new one.
    for cid in 7..40 {
        let mut racers = [(); 2].map(|()| gateway.connect());
        racers
            .iter_mut()
            .for_each(|racer| racer.say_all([Up::Hello(live("ana", "")), send(cid, None, "user:bob", "once")]));
        let answers: Vec<_> = racers.iter_mut().filter_map(Peer::try_answer).map(Result::unwrap).collect();
        assert!(!answers.is_empty() && answers.iter().all(|sent| (sent.id, sent.position) == (answers[0].id, cid - 6)));
        assert!(cid > 7 || (answers[0].duplicate && (answers[0].id, answers[0].time_ms) == (first.id, first.time_ms)));
    }
    assert_eq!(gateway.inbox("bob").len(), 33);
}

fn a_refusal_uses_up_nothing(io: &str) {
    let gateway = Gateway::new(io).started();
    let mut ana = gateway.log_in("ana", "");
    assert_eq!(ana.send(1, "bob", "hi"), Err(Code::Invalid));
    assert_eq!(ana.send(1, "user:bob", &"x".repeat(65_537)), Err(Code::TooLarge));
    assert_eq!(ana.send(1, "group:none", "hi"), Err(Code::Forbidden));
    ana.say(send(1, Some(9), "user:bob", "hi"));
    assert_eq!(ana.answer(), Err(Code::Gap));
    let sent = ana.send(1, "user:bob", &"x".repeat(65_536)).unwrap();
    assert_eq!((sent.position, sent.duplicate, gateway.inbox("bob").len()), (1, false, 1));
}

/// The burst lets four through, so the fifth is refused while the sixth and seventh are in flight.
fn a_chain_that_meets_the_rate_limit_ends_up_stored_in_order(io: &str) {
    let gateway = Gateway::new(io).set("limits.rate", 2).set("limits.burst", 4).started();
    let mut client = Client::new(Options { token: hello("ana", "").token, ..Options::default() });
    let (clock, mut peer, mut actions, mut stored) = (Clock::start(), gateway.connect(), Vec::new(), Vec::new());
    for tag in 1..=7 {
        let body = wire::send::Body::Text(number(tag));
        client.send(clock.now(), tag, &"user:bob".parse().unwrap(), body, &mut actions).unwrap();
    }
    client.handle_timeout(clock.now(), &mut actions);
    client.handle_connected(&mut actions);
    while stored.len() < 7 {
        assert!(clock.now().ms < PATIENCE.as_millis() as u64);
        let mut frames = Vec::new();
        for action in actions.drain(..) {
            match action {
                Action::Transmit(frame) => frames.extend(frame.kind),
                Action::Sent { tag, .. } => stored.push(tag),
                _ => {}
            }
        }
        // The ping keeps the blocking read short, so that the client's timers run.
        peer.say_all(frames.into_iter().chain([ping()]));
        let before_the_pong =
            std::iter::repeat_with(|| peer.next()).take_while(|frame| !matches!(frame, Down::Pong(_)));
        before_the_pong.for_each(|frame| client.handle_frame(clock.now(), frame.into(), &mut actions));
        std::thread::sleep(Duration::from_millis(5));
        client.handle_timeout(clock.now(), &mut actions);
    }
    assert!(gateway.metric("ringgate_refusals_total{code=\"RATE_LIMITED\"}") > 0);
    assert_eq!((stored, gateway.texts("bob")), ((1..=7).collect(), (1..=7).map(number).collect()));
}

fn nobody_sees_a_batch_that_a_power_cut_takes(io: &str) {
    let mut gateway = Gateway::new(io).with_faults().set("delivery.window", 100).started();
    let (mut ana, mut live_bob) = (gateway.log_in("ana", ""), gateway.log_in("bob", "live"));
    ana.send_many(1..=90, "user:bob", number);
    gateway.copy("ringgate-data", "on-disk");

    gateway.switches.set(Switch::HoldSyncs, 1);
    ana.say(send(91, None, "user:bob", "lost"));
    eventually("the batch is written and not synced", || gateway.switches.is_on(Switch::SyncsHeld));
    let mut replaying_bob = gateway.greet(hello("bob", "replaying"));
    let before = replaying_bob.welcome();
    for bob in [&mut live_bob, &mut replaying_bob] {
        (1..=90).for_each(|seq| _ = bob.event(seq));
        bob.assert_quiet();
    }
    assert_eq!((before.head, gateway.greet(live("ana", "other")).welcome().head), (90, 90));
    gateway.kill();
    assert_eq!(
        [ana.try_answer().is_some(), live_bob.try_next().is_some(), replaying_bob.try_next().is_some()],
        [false; 3]
    );

    gateway.switches.set(Switch::HoldSyncs, 0);
    gateway.copy("on-disk", "ringgate-data");
    gateway.start();
    let mut bob = gateway.greet(wire::Hello { cursor: Some(90), epoch: before.epoch, ..hello("bob", "live") }).synced();
    gateway.log_in("cy", "").send(1, "user:bob", "kept").unwrap();
    assert_eq!(text_of(&bob.event(91)), "kept");
}

fn a_reinstalled_device_never_gets_a_false_sent(io: &str) {
    let gateway = Gateway::new(io).started();
    let mut before = gateway.log_in("ana", "phone");
    [1, 3].into_iter().for_each(|cid| _ = before.send(cid, "user:bob", "old").unwrap());
    let mut after = gateway.log_in("ana", "phone");
    for (cid, to, text) in [(1, "user:bob", "new"), (1, "user:cy", "old"), (2, "user:bob", "old")] {
        assert_eq!(after.send(cid, to, text), Err(Code::CidReused));
    }
    assert_eq!(gateway.texts("bob"), ["old", "old"]);
}

fn sends_far_beyond_the_window_are_all_answered_in_order(io: &str) {
    let gateway = Gateway::new(io).set("delivery.window", 16).set("limits.rate", 0).started();
    let mut ana = gateway.connect();
    let sends = (1..=5000).map(|cid| send(cid, Some(cid - 1), "user:bob", &"x".repeat(1000)));
    let (bytes, mut stream) =
        (encode([Up::Hello(hello("ana", ""))].into_iter().chain(sends)), ana.stream.try_clone().unwrap());
    let writer = std::thread::spawn(move || stream.write_all(&bytes).unwrap());
    (1..=5000).for_each(|cid| assert_eq!(ana.answer().map(|sent| sent.position), Ok(cid)));
    writer.join().unwrap();
}
