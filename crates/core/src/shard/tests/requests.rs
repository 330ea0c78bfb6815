use super::*;

fn read(position: u64) -> Up {
    Up::Read(wire::Read { conversation: "user:poster".into(), position })
}

fn history(conversation: &str) -> Up {
    Up::History(wire::History { conversation: conversation.into(), ..Default::default() })
}

fn list() -> Up {
    Up::ListConversations(Default::default())
}

#[test]
fn a_list_that_follows_a_read_sees_it() {
    let mut world = World::new();
    world.deliver("ana", 5);
    let ana = world.log_in("ana", "phone");
    world.stall_writes = true;
    world.write(ana, &encode([list(), read(1), read(2), list(), read(9), list()]));
    world.run();
    assert_eq!((world.heard(ana), world.writes.len()), (vec!["unread [5]".to_owned()], 2));
    world.stall_writes = false;
    world.run();
    assert_eq!(world.heard(ana), ["event 6", "done", "event 7", "done", "unread [3]", "event 8", "done", "unread [0]"]);
    world.assert_clean_exit();
}

#[test]
fn a_bad_request_fails_at_once_and_the_connection_stays() {
    let mut world = World::new();
    let ana = world.log_in("ana", "phone");
    let bad_page = Up::ListConversations(wire::ListConversations { page: "x".into(), limit: 0 });
    (1..)
        .zip([history("bob"), history("group:g"), history("channel:c"), bad_page, history("system")])
        .for_each(|(request, frame)| world.ask(ana, request, frame));
    let expected =
        ["#1 failed INVALID", "#2 failed FORBIDDEN", "#3 failed FORBIDDEN", "#4 failed INVALID", "#5 page of 0"];
    assert_eq!(world.heard(ana), expected);
}

#[test]
fn a_stalled_store_fails_requests_in_time_and_holds_up_no_ping() {
    let mut world = World::with(|config| config.window = 3);
    let peers = (0..50).map(|number| world.log_in(&format!("u{number}"), "")).collect::<Vec<_>>();
    (world.stall_reads, world.stall_writes) = (true, true);
    for &peer in &peers {
        world.write(peer, &encode([list(), read(1), list(), list(), ping()]));
    }
    world.advance(5 * SECOND - 1);
    assert_eq!(world.reads.len(), 32);
    peers.iter().for_each(|&peer| assert_eq!(world.heard(peer), ["failed RATE_LIMITED", "pong"]));
    world.advance(SECOND);
    peers.iter().for_each(|&peer| assert_eq!(world.heard(peer), ["failed UNAVAILABLE"; 3]));
    (world.stall_reads, world.stall_writes) = (false, false);
    world.run();
    assert_eq!(world.heard(peers[0]), NOTHING);
    world.assert_clean_exit();
}

#[test]
fn pages_are_not_read_for_a_client_that_does_not_take_them() {
    let mut world = World::with(|config| config.rate = 0);
    world.commit_for("ana", 20, &"x".repeat(60_000));
    let ana = world.greet(wire::Hello { skip_backlog: true, cursor: Some(20), ..hello("ana", "") });
    world.frames(ana);
    world.stall(ana, true);
    world.write(ana, &encode(vec![history("user:poster"); 100]));
    world.run();
    assert!(world.shard.cx.counters.buffered_bytes.get() < 5 << 20);
    world.stall(ana, false);
    assert_eq!(world.heard(ana), ["page of 17"; 100]);
    world.assert_clean_exit();
}

#[test]
fn a_drain_waits_for_requests_and_takes_no_more() {
    let mut world = World::new();
    let ana = world.log_in("ana", "phone");
    world.stall_reads = true;
    world.ask(ana, 1, list());
    world.shard.drain();
    world.ask(ana, 2, list());
    world.stall_reads = false;
    world.run();
    assert_eq!(world.heard(ana), ["#2 failed DRAINING", "#1 unread []", "goodbye DRAINING"]);
}

#[test]
fn a_user_has_one_list_with_the_store_however_many_devices_ask() {
    let mut world = World::new();
    let peers =
        [("bot", "1"), ("bot", "2"), ("bot", "3"), ("ana", "")].map(|(user, device)| world.log_in(user, device));
    world.stall_reads = true;
    peers.into_iter().for_each(|peer| world.say(peer, list()));
    assert_eq!(world.reads.len(), 2);
    world.stall_reads = false;
    world.run();
    peers.into_iter().for_each(|peer| assert_eq!(world.heard(peer), ["unread []"]));
}

#[test]
fn a_client_that_has_ended_may_take_its_time_over_the_answers() {
    let mut world = World::new();
    let ana = world.log_in("ana", "");
    world.stall(ana, true);
    world.write(ana, &encode([list(), list()]));
    world.hang_up(ana);
    world.advance(MINUTE);
    world.stall(ana, false);
    assert!(world.heard(ana) == ["unread []"; 2] && world.is_closed(ana));
}
