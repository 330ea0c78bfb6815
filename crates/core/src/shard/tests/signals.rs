use super::*;

#[test]
fn a_signal_reaches_online_devices_but_never_its_own_connection() {
    let mut world = World::new();
    let [phone, tablet, bob] =
        [("ana", "1"), ("ana", "2"), ("bob", "1")].map(|(user, device)| world.log_in(user, device));
    world.ask(bob, 1, signal("user:ana", "typing"));
    world.say(phone, signal("user:ana", "note"));
    world.say(phone, signal("user:cy", "anyone?"));
    assert_eq!(world.heard(phone), ["signal from bob"]);
    assert_eq!(world.heard(tablet), ["signal from bob", "signal from ana"]);
    assert_eq!(world.heard(bob), NOTHING);
    let cy = world.greet(hello("cy", ""));
    assert_eq!(world.heard(cy), ["welcome", "synced 0"]);
    assert_eq!((world.shard.cx.effects.metrics.signals_sent, world.shard.cx.effects.metrics.signals_offline), (3, 1));
}

#[test]
fn a_refused_signal_is_answered_only_if_it_has_a_request() {
    let mut world = World::with(|config| (config.body_bytes, config.burst) = (1, 4));
    let ana = world.log_in("ana", "");
    world.say(ana, signal("bob", ""));
    for (request, (to, text)) in (1..).zip([("bob", ""), ("user:bob", "12"), ("channel:c", ""), ("user:bob", "")]) {
        world.ask(ana, request, signal(to, text));
    }
    let expected = ["#1 failed INVALID", "#2 failed TOO_LARGE", "#3 failed FORBIDDEN", "#4 failed RATE_LIMITED"];
    assert_eq!(world.heard(ana), expected);

    let mute = world.greet(wire::Hello { token: token(json!({"sub": "bob", "send": false})), ..Default::default() });
    world.ask(mute, 1, signal("user:ana", ""));
    assert_eq!(world.heard(mute)[2..], ["#1 failed FORBIDDEN"]);
    assert_eq!(world.shard.cx.effects.metrics.signals_dropped, 6);
}

#[test]
fn a_signal_is_checked_alike_whether_or_not_its_recipient_is_here() {
    for to in ["user:bob", "user:away"] {
        let mut world = World::with(|config| (config.body_bytes, config.burst) = (1, 3));
        let [ana, bob] = ["ana", "bob"].map(|user| world.log_in(user, ""));
        world.ask(ana, 1, Up::Signal(wire::Signal { to: to.into(), ..Default::default() }));
        (2..).zip(["12", "1", "1"]).for_each(|(request, text)| world.ask(ana, request, signal(to, text)));
        assert_eq!(world.heard(ana), ["#1 failed INVALID", "#2 failed TOO_LARGE", "#4 failed RATE_LIMITED"]);
        assert_eq!(world.heard(bob).len(), usize::from(to == "user:bob"));
    }
}

#[test]
fn signals_to_a_stalled_reader_are_dropped_and_counted() {
    let mut world = World::new();
    let [ana, bob] = ["ana", "bob"].map(|user| world.log_in(user, ""));
    world.stall(bob, true);
    (0..100).for_each(|_| world.say(ana, signal("user:bob", &"x".repeat(60_000))));
    world.stall(bob, false);
    let (heard, dropped) = (world.heard(bob).len() as u64, world.shard.cx.effects.metrics.signals_dropped);
    assert!(heard < 25 && heard + dropped == 100);
}
