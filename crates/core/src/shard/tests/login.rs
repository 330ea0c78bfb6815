use super::*;

fn with_claims(claims: serde_json::Value) -> wire::Hello {
    wire::Hello { token: token(claims), ..Default::default() }
}

fn refresh(claims: serde_json::Value) -> Up {
    Up::Refresh(wire::Refresh { token: token(claims) })
}

#[test]
fn frames_may_follow_hello_at_once_and_be_split_anywhere() {
    let bytes = encode([Up::Hello(hello("ana", "")), ping(), send(1, None, "user:bob", "hi")]);
    for split in 0..=bytes.len() {
        let mut world = World::new();
        let ana = world.accept();
        for piece in [&bytes[..split], &bytes[split..]] {
            world.write(ana, piece);
            world.run();
        }
        assert_eq!(world.heard(ana), ["welcome", "synced 0", "pong", "sent 1", "event 1"], "split at {split}");
    }
}

#[test]
fn welcome_tells_the_client_its_place_and_the_rules() {
    let mut world = World::new();
    world.deliver("ana", 3);
    let first = world.log_in("ana", "");
    world.say(first, send(7, None, "user:bob", "hi"));
    let ana = world.greet(wire::Hello { version: 9, cursor: Some(2), ..hello("ana", "") });
    let welcome = world.welcome(ana);
    assert_eq!((welcome.version, welcome.user.as_str(), welcome.device.as_str()), (1, "ana", "default"));
    assert_eq!((welcome.cursor, welcome.head, welcome.last_cid, welcome.reset), (2, 4, 7, false));
    assert_eq!((welcome.window, welcome.max_body_bytes, welcome.time_ms), (256, 65_536, world.now.unix_ms));
    assert_eq!(welcome.heartbeat, Some(world.shard.cx.config.heartbeat));
    assert_eq!(world.heard(ana), ["event 3", "event 4", "synced 4"]);
}

#[test]
fn a_cursor_from_another_history_is_reset() {
    let mut world = World::new();
    world.deliver("ana", 2);
    let epoch = crate::ledger::memory::EPOCH.to_string();
    let cases =
        [(Some(2), epoch.as_str(), false), (Some(3), "", true), (Some(1), "other", true), (None, "other", true)];
    for (cursor, epoch, reset) in cases {
        let ana = world.greet(wire::Hello { cursor, epoch: epoch.into(), skip_backlog: true, ..hello("ana", "") });
        let welcome = world.welcome(ana);
        assert_eq!((welcome.reset, welcome.cursor), (reset, if reset { 0 } else { 2 }));
    }
}

#[test]
fn a_bad_start_gets_its_goodbye() {
    let greeting = |hello| encode([Up::Hello(hello)]);
    let cases = [
        (encode([ping()]), "BAD_FRAME"),
        (vec![0, 0, 0, 0], "BAD_FRAME"),
        (vec![0, 0, 0, 1, 0xff], "BAD_FRAME"),
        (b"g".to_vec(), "BAD_FRAME"),
        (vec![0, 0, 0x40, 1], "TOO_LARGE"),
        (greeting(wire::Hello::default()), "BAD_TOKEN"),
        (greeting(with_claims(json!({"sub": "ana", "exp": UNIX_S}))), "TOKEN_EXPIRED"),
        (greeting(with_claims(json!({"sub": "ana", "device": "phone"}))), "BAD_TOKEN"),
        (greeting(hello("ana", "a\nb")), "INVALID"),
    ];
    let mut world = World::new();
    for (bytes, code) in cases {
        let peer = world.accept();
        world.write(peer, &bytes);
        world.run();
        world.say(peer, Up::Hello(hello("ana", "")));
        assert_eq!(world.heard(peer), [format!("goodbye {code}")]);
        world.advance(3 * SECOND);
        assert!(world.is_closed(peer));
    }
    world.assert_clean_exit();
}

#[test]
fn unknown_frames_are_ignored_or_failed_and_a_second_hello_is_not() {
    let mut world = World::new();
    let ana = world.log_in("ana", "");
    world.write(ana, &encode([0, 4].map(|request| wire::ClientFrame { kind: None, request })));
    world.ask(ana, 6, ping());
    world.say(ana, Up::Hello(hello("ana", "")));
    assert_eq!(world.heard(ana), ["#4 failed UNSUPPORTED", "#6 pong", "goodbye BAD_FRAME"]);
}

#[test]
fn a_token_expires_on_time_unless_it_is_refreshed() {
    let mut world = World::new();
    let [ana, bob] = ["ana", "bob"].map(|sub| world.greet(with_claims(json!({"sub": sub, "exp": UNIX_S + 60}))));
    world.advance(MINUTE - 1);
    world.ask(ana, 1, refresh(json!({"sub": "bob"})));
    world.ask(ana, 2, refresh(json!({"sub": "ana", "exp": UNIX_S})));
    world.ask(bob, 3, refresh(json!({"sub": "bob", "exp": UNIX_S + 120, "send": false})));
    world.say(bob, send(1, None, "user:ana", "hi"));
    world.advance(200);
    assert_eq!(world.heard(ana)[2..], ["#1 failed BAD_TOKEN", "#2 failed TOKEN_EXPIRED", "goodbye TOKEN_EXPIRED"]);
    assert_eq!(world.heard(bob)[2..], ["#3 done", "refused 1 FORBIDDEN, last 0"]);
    world.advance(MINUTE);
    assert_eq!(world.heard(bob), ["goodbye TOKEN_EXPIRED"]);
}

#[test]
fn a_second_login_replaces_only_its_own_device() {
    let mut world = World::new();
    let [tablet, old, laptop, new] = ["tablet", "phone", "laptop", "phone"].map(|device| world.log_in("ana", device));
    world.hang_up(old);
    world.deliver("ana", 1);
    assert_eq!(world.heard(old), ["goodbye REPLACED"]);
    assert_eq!([tablet, laptop, new].map(|peer| world.heard(peer)), [["event 1"]; 3]);
    world.assert_clean_exit();
}

#[test]
fn a_login_that_was_given_up_does_not_replace_its_successor() {
    let mut world = World::new();
    let abandoned = world.accept();
    let live = world.log_in("ana", "phone");
    world.write(abandoned, &encode([Up::Hello(hello("ana", "phone"))]));
    world.hang_up(abandoned);
    world.deliver("ana", 1);
    assert_eq!([abandoned, live].map(|peer| world.heard(peer)), [["goodbye REPLACED"], ["event 1"]]);
    world.assert_clean_exit();
}

#[test]
fn a_login_that_the_store_does_not_answer_is_unavailable() {
    let mut world = World::new();
    world.fail_reads = true;
    let failed = world.greet(hello("ana", "1"));
    (world.fail_reads, world.stall_reads) = (false, true);
    let stalled = world.greet(hello("ana", "2"));
    world.advance(5 * SECOND + 100);
    assert_eq!([failed, stalled].map(|peer| world.heard(peer)), [["goodbye UNAVAILABLE"]; 2]);

    // The late answer finds its key in other hands.
    world.advance(3 * SECOND);
    let later = ["bob", "cy"].map(|user| world.greet(hello(user, "")));
    world.stall_reads = false;
    world.run();
    assert_eq!(later.map(|peer| world.heard(peer)), [["welcome", "synced 0"]; 2]);
    world.assert_clean_exit();
}

#[test]
fn a_silent_connection_is_ended_after_five_minutes_and_one_that_pings_is_kept() {
    let mut world = World::new();
    let [silent, trickling, pinging] = ["a", "b", "c"].map(|user| world.log_in(user, ""));
    world.advance(3 * MINUTE);
    world.write(trickling, &[0, 0]);
    world.say(pinging, ping());
    world.advance(2 * MINUTE);
    assert_eq!([silent, trickling].map(|peer| world.heard(peer)), [NOTHING; 2]);
    world.advance(300);
    assert_eq!([silent, trickling].map(|peer| world.heard(peer)), [["goodbye IDLE"]; 2]);
    for _ in 0..10 {
        world.say(pinging, ping());
        world.advance(3 * MINUTE);
    }
    assert_eq!(world.heard(pinging), ["pong"; 11]);
}

#[test]
fn hello_has_ten_seconds() {
    let mut world = World::new();
    let peer = world.accept();
    world.advance(10 * SECOND);
    assert_eq!(world.heard(peer), NOTHING);
    world.advance(300);
    assert_eq!(world.heard(peer), ["goodbye IDLE"]);
}

#[test]
fn a_step_of_the_wall_clock_drops_nobody() {
    let mut world = World::new();
    let ana = world.greet(with_claims(json!({"sub": "ana", "exp": UNIX_S + 1800})));
    for step_ms in [3_600_000, -7_200_000] {
        world.now.unix_ms = world.now.unix_ms.strict_add_signed(step_ms);
        world.advance(4 * MINUTE);
        world.say(ana, ping());
    }
    assert_eq!(world.heard(ana), ["welcome", "synced 0", "pong", "pong"]);
}

#[test]
fn a_login_that_was_overtaken_by_a_later_one_of_its_client_replaces_nobody() {
    let mut world = World::new();
    let mut greet = |run, attempt| world.greet(wire::Hello { run, attempt, ..hello("ana", "") });
    let peers = [greet(7, 2), greet(7, 1), greet(8, 1)];
    let last = peers.map(|peer| world.heard(peer).pop().unwrap());
    assert_eq!(last, ["goodbye REPLACED", "goodbye UNAVAILABLE", "synced 0"]);
}
