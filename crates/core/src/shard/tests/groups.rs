use super::*;
use crate::ledger::GroupChange;
use crate::ledger::memory::{change_group, id, set_group};

#[test]
fn a_group_signal_reaches_the_members_other_connections_in_order() {
    let mut world = World::new();
    world.backend(set_group("g", ["ana", "bob"]));
    let [ana, tablet, bob, eve] =
        [("ana", "a"), ("ana", "b"), ("bob", "a"), ("eve", "a")].map(|(user, device)| world.log_in(user, device));
    world.write(ana, &encode(["1", "2", "3"].map(|text| signal("group:g", text))));
    world.ask(eve, 7, signal("group:g", "x"));
    world.ask(eve, 8, signal("group:none", "x"));

    assert_eq!(world.heard(eve), ["#7 failed FORBIDDEN", "#8 failed FORBIDDEN"]);
    assert_eq!(world.heard(ana), NOTHING);
    assert_eq!(world.heard(tablet), ["signal from ana"; 3]);
    let bodies = world.frames(bob).into_iter().map(|frame| match frame.kind {
        Some(Down::Signal(signal)) => signal.body.unwrap().as_bytes().to_vec(),
        other => panic!("{other:?}"),
    });
    assert_eq!(bodies.collect::<Vec<_>>(), [b"1", b"2", b"3"]);

    world.backend(change_group("g", GroupChange::Remove(id("bob"))));
    world.say(ana, signal("group:g", "4"));
    assert_eq!(world.heard(bob), ["event 2"]);
    world.assert_clean_exit();
}

#[test]
fn a_frame_to_a_group_counts_again_for_each_ten_members() {
    for (frame, answer) in
        [(send as fn(u64, Option<u64>, &str, &str) -> Up, "sent"), (|_, _, to, text| signal(to, text), "signal")]
    {
        let mut world = World::with(|config| (config.rate, config.burst) = (1, 36));
        world.backend(set_group("g", (0..100).map(|number| format!("u{number}"))));
        let (sender, tablet) = (world.log_in("u0", "a"), world.log_in("u0", "b"));
        (1..=4).for_each(|cid| world.ask(sender, 1, frame(cid, None, "group:g", "")));
        let heard = [world.heard(sender), world.heard(tablet)].concat();
        let count = |word| heard.iter().filter(|line| line.contains(word)).count();
        assert_eq!((count(answer), count("RATE_LIMITED")), (3, 1), "{heard:?}");
    }
}

#[test]
fn an_outsider_cannot_tell_a_group_from_a_missing_one_by_the_rate_limit() {
    for frame in [send as fn(u64, Option<u64>, &str, &str) -> Up, |_, _, to, text| signal(to, text)] {
        let [real, missing] = ["group:g", "group:none"].map(|to| {
            let mut world = World::with(|config| (config.rate, config.burst) = (1, 15));
            world.backend(set_group("g", (0..100).map(|number| format!("u{number}"))));
            let (member, eve) = (world.log_in("u0", ""), world.log_in("eve", ""));
            world.say(member, frame(1, None, "group:g", ""));
            (1..=20).for_each(|cid| world.ask(eve, 1, frame(cid, None, to, "")));
            world.frames(eve)
        });
        assert_eq!((real.len(), real), (20, missing));
    }
}
