use super::*;

fn drop_secret(world: &World) {
    world.shard.cx.config.tokens.replace_secrets([&[7; 32][..]].into_iter());
}

#[test]
fn sessions_are_asked_evenly_and_each_has_half_the_time_to_answer() {
    let mut world = World::new();
    let peers: Vec<_> = (0..300).map(|number| world.log_in(&format!("u{number}"), "")).collect();
    drop_secret(&world);
    let (mut asked, mut ended) = (0, 0);
    for second in 1..=61_usize {
        world.advance(SECOND);
        let heard: Vec<_> = peers.iter().flat_map(|peer| world.heard(*peer)).collect();
        asked += heard.iter().filter(|frame| *frame == "refresh wanted").count();
        ended += heard.iter().filter(|frame| *frame == "goodbye BAD_TOKEN").count();
        assert!(asked.abs_diff(second.min(30) * 10) <= 1, "{asked} after {second} s");
        assert!(ended <= second.saturating_sub(30) * 10 + 1, "{ended} after {second} s");
    }
    assert_eq!((asked, ended), (300, 300));
    world.assert_clean_exit();
}

#[test]
fn a_login_that_was_under_way_is_asked_at_its_welcome() {
    let mut world = World::new();
    world.stall_reads = true;
    let ana = world.greet(hello("ana", ""));
    drop_secret(&world);
    world.advance(SECOND);
    world.stall_reads = false;
    world.run();
    assert_eq!(world.heard(ana), ["welcome", "refresh wanted", "synced 0"]);
}
