use super::*;

#[test]
fn sessions_are_sent_away_evenly_and_served_until_then() {
    let mut world = World::new();
    let peers: Vec<_> = (0..300).map(|number| world.log_in(&format!("u{number}"), "")).collect();
    world.shard.shed_until(world.now.ms + 30 * SECOND);
    let late = world.greet(hello("late", ""));
    assert_eq!(world.heard(late), ["goodbye DRAINING"]);
    let mut gone = 0;
    for second in 1..=30 {
        world.advance(SECOND);
        gone += peers.iter().filter(|peer| world.heard(**peer) == ["goodbye DRAINING"]).count();
        assert!(gone.abs_diff(second * 10) <= 1, "{gone} after {second} s");
        if second == 15 {
            world.say(peers[299], send(1, None, "user:nobody", ""));
            assert!(world.heard(peers[299]).iter().any(|frame| frame.starts_with("sent")));
        }
    }
    assert_eq!(gone, 300);
    world.assert_clean_exit();
}

#[test]
fn a_session_whose_turn_comes_gets_its_answers_first() {
    let mut world = World::new();
    let ana = world.log_in("ana", "");
    world.stall_writes = true;
    world.say(ana, send(1, None, "user:bob", ""));
    world.shard.shed_until(world.now.ms + SECOND);
    world.advance(SECOND);
    assert!(world.heard(ana).is_empty());
    world.stall_writes = false;
    world.run();
    let heard = world.heard(ana);
    assert!(heard.iter().any(|frame| frame.starts_with("sent")) && heard.last().unwrap() == "goodbye DRAINING");
}
