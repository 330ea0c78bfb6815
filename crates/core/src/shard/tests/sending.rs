use super::*;

fn chain(cids: std::ops::RangeInclusive<u64>) -> Vec<u8> {
    encode(cids.map(|cid| send(cid, Some(cid - 1), "user:bob", "hi")))
}

fn answers(world: &mut World, peer: Peer) -> Vec<String> {
    world.heard(peer).into_iter().filter(|frame| !frame.starts_with("event")).collect()
}

#[test]
fn sent_waits_for_the_commit() {
    let mut world = World::new();
    let [ana, bob] = ["ana", "bob"].map(|user| world.log_in(user, ""));
    world.stall_writes = true;
    world.ask(ana, 9, send(1, None, "user:bob", ""));
    world.advance(SECOND);
    assert_eq!([ana, bob].map(|peer| world.heard(peer)), [NOTHING; 2]);
    world.stall_writes = false;
    world.run();
    assert_eq!(world.heard(ana), ["#9 sent 1", "event 1"]);
    assert_eq!(world.heard(bob), ["event 1"]);
}

#[test]
fn answers_keep_the_order_of_their_sends_wherever_they_were_decided() {
    let mut world = World::with(|config| config.body_bytes = 4);
    let ana = world.log_in("ana", "");
    let no_body = Up::Send(wire::Send { cid: 4, to: "user:bob".into(), ..Default::default() });
    let sends = [
        send(1, Some(0), "user:bob", "1234"),
        send(0, None, "user:bob", "12345"),
        send(2, Some(1), "bob", "12345"),
        send(3, Some(2), "user:bob", "12345"),
        no_body,
        send(5, Some(4), "user:bob", ""),
        send(5, Some(1), "group:g", ""),
        send(5, Some(1), "user:bob", ""),
        send(1, None, "user:bob", "1234"),
        send(1, None, "user:bob", "4321"),
    ];
    world.write(ana, &encode(sends));
    world.run();
    let expected = [
        "sent 1",
        "refused 0 INVALID, last 1",
        "refused 2 INVALID, last 1",
        "refused 3 TOO_LARGE, last 1",
        "refused 4 INVALID, last 1",
        "refused 5 GAP, last 1",
        "refused 5 FORBIDDEN, last 1",
        "sent 5",
        "sent 1 again",
        "refused 1 CID_REUSED, last 5",
    ];
    assert_eq!(answers(&mut world, ana), expected);
}

#[test]
fn a_store_that_is_silent_gives_unavailable_and_holds_up_no_ping() {
    let mut world = World::new();
    let ana = world.log_in("ana", "");
    world.stall_writes = true;
    world.say(ana, send(1, None, "user:bob", "hi"));
    world.say(ana, ping());
    world.advance(5 * SECOND - 1);
    assert_eq!(world.heard(ana), ["pong"]);
    world.advance(101);
    assert_eq!(world.heard(ana), ["refused 1 UNAVAILABLE, last 0"]);

    // The first try is stored after all, and its late answer must not be taken for the second's.
    world.say(ana, send(1, None, "user:bob", "hi"));
    world.stall_writes = false;
    world.run();
    assert_eq!(world.heard(ana), ["event 1", "sent 1 again"]);
}

#[test]
fn only_a_send_beyond_the_window_pauses_reading() {
    let mut world = World::with(|config| config.window = 4);
    let ana = world.log_in("ana", "");
    world.stall_writes = true;
    world.write(ana, &chain(1..=4));
    world.say(ana, ping());
    assert!(world.heard(ana) == ["pong"] && world.is_read(ana));

    world.write(ana, &chain(5..=20));
    world.say(ana, ping());
    assert!(world.heard(ana) == NOTHING && !world.is_read(ana) && world.writes.len() == 4);
    world.stall_writes = false;
    world.run();
    let sent: Vec<_> = answers(&mut world, ana).into_iter().filter(|frame| frame != "pong").collect();
    assert_eq!(sent, (1..=20).map(|cid| format!("sent {cid}")).collect::<Vec<_>>());
    assert!(world.is_read(ana));
}

#[test]
fn the_rate_is_the_users_and_reconnecting_buys_no_burst() {
    let mut world = World::with(|config| (config.rate, config.burst) = (2, 3));
    let [phone, tablet] = ["phone", "tablet"].map(|device| world.log_in("ana", device));
    world.write(phone, &chain(1..=2));
    world.write(tablet, &chain(1..=2));
    world.run();
    assert_eq!(answers(&mut world, tablet), ["sent 1", "refused 2 RATE_LIMITED, last 1"]);
    [phone, tablet].into_iter().for_each(|peer| world.hang_up(peer));

    let again = world.log_in("ana", "tablet");
    world.say(again, send(2, None, "user:bob", "hi"));
    let Some(Down::Refused(refused)) = world.frames(again).remove(0).kind else { panic!("it was let through") };
    assert_eq!(refused.problem.unwrap().retry_after_ms, 500);
    world.advance(500);
    world.say(again, send(2, None, "user:bob", "hi"));
    assert_eq!(answers(&mut world, again), ["sent 2"]);
    world.assert_clean_exit();
}

#[test]
fn a_body_counts_again_for_each_4_kib_up_to_the_burst() {
    let mut world = World::with(|config| (config.rate, config.burst) = (1, 4));
    let [ana, bob] = ["ana", "bob"].map(|user| world.log_in(user, ""));
    let sized =
        |sizes: [usize; 3]| encode((1..).zip(sizes).map(|(cid, size)| send(cid, None, "user:x", &"x".repeat(size))));
    world.write(ana, &sized([8192, 4096, 4095]));
    world.write(bob, &sized([65_536, 0, 0]));
    world.run();
    assert_eq!(answers(&mut world, ana), ["sent 1", "refused 2 RATE_LIMITED, last 1", "sent 3"]);
    assert_eq!(answers(&mut world, bob)[..2], ["sent 1", "refused 2 RATE_LIMITED, last 1"]);
}

#[test]
fn a_client_that_has_finished_writing_still_gets_its_answers() {
    let mut world = World::with(|config| config.window = 2);
    let ana = world.accept();
    world.write(ana, &encode([Up::Hello(hello("ana", ""))]));
    world.write(ana, &chain(1..=3));
    world.hang_up(ana);
    assert_eq!(answers(&mut world, ana), ["welcome", "synced 0", "sent 1", "sent 2", "sent 3"]);
    assert!(world.is_closed(ana));

    let bob = world.log_in("bob", "");
    world.write(bob, &[0, 0, 0, 9, 1]);
    world.hang_up(bob);
    assert_eq!(world.heard(bob), ["goodbye BAD_FRAME"]);
    world.assert_clean_exit();
}

#[test]
fn draining_finishes_what_is_in_flight_and_saves_the_cursors() {
    let mut world = World::new();
    let ([ana, idle], stranger) = (["ana", "cy"].map(|user| world.log_in(user, "")), world.accept());
    world.deliver("cy", 1);
    world.stall_writes = true;
    world.say(idle, ack(1));
    world.say(ana, send(1, None, "user:bob", "hi"));
    world.shard.drain();
    world.say(ana, send(2, None, "user:bob", "late"));
    assert_eq!(world.heard(idle), ["event 1", "goodbye DRAINING"]);
    assert_eq!(world.heard(stranger), ["goodbye DRAINING"]);
    assert_eq!(world.heard(ana), NOTHING);

    world.stall_writes = false;
    world.run();
    assert_eq!(answers(&mut world, ana), ["sent 1", "refused 2 DRAINING, last 1", "goodbye DRAINING"]);
    assert!(!world.shard.is_drained());
    world.advance(3 * SECOND);
    assert!(world.shard.is_drained() && world.memory.cursors.len() == 1);
}

#[test]
fn an_event_waits_briefly_for_its_connections_own_answer_and_for_nothing_else() {
    let mut world = World::new();
    let ana = world.log_in("ana", "");
    world.stall_writes = true;
    world.say(ana, send(1, None, "user:bob", ""));
    world.deliver("ana", 2);
    world.advance(19);
    assert_eq!(world.heard(ana), NOTHING);
    world.advance(1);
    assert_eq!(world.heard(ana), events(1..=2));

    world.deliver("ana", 1);
    world.say(ana, ping());
    assert_eq!(world.heard(ana), [events(3..=3), vec!["pong".into()]].concat());
    world.commit_for("ana", 1, &"x".repeat(1400));
    world.run();
    assert_eq!(world.heard(ana), events(4..=4));

    world.deliver("ana", 1);
    world.stall_writes = false;
    world.run();
    assert_eq!(world.heard(ana), [events(5..=5), vec!["sent 1".into()], events(6..=6)].concat());
    world.assert_clean_exit();
}
