use super::*;

#[test]
fn a_full_gateway_or_user_still_lets_a_device_replace_itself() {
    let mut world = World::with(|config| (config.capacity.sessions, config.devices) = (3, 2));
    let [_, _, bob] = [("ana", "1"), ("ana", "2"), ("bob", "1")].map(|(user, device)| world.log_in(user, device));
    let cy = world.greet(hello("cy", "1"));
    world.log_in("ana", "2");
    world.hang_up(bob);
    let third = world.greet(hello("ana", "3"));
    assert_eq!([cy, third].map(|peer| world.heard(peer)), [["goodbye FULL"]; 2]);
    world.log_in("cy", "1");
    world.assert_clean_exit();
}

#[test]
fn a_crowded_lobby_stops_accepting_and_then_turns_out_its_oldest() {
    let mut world = World::with(|config| config.capacity.lobby = 3);
    let peers = [(); 5].map(|()| world.accept());
    world.advance(200);
    assert!(world.shard.cx.effects.accept_room == 0 && peers.iter().all(|&peer| !world.is_closed(peer)));
    world.advance(200);
    assert_eq!(peers.map(|peer| world.heard(peer).concat()), ["goodbye FULL", "goodbye FULL", "", "", ""]);
    assert!(world.shard.cx.effects.accept_room > 0 && world.is_closed(peers[1]));
    world.assert_clean_exit();
}

#[test]
fn the_lobby_gets_no_grace_where_it_would_take_the_stores_descriptors() {
    let mut world = World::with(|config| (config.capacity.lobby, config.capacity.descriptors) = (10, 5));
    world.log_in("ana", "");
    let peers = [(); 6].map(|()| world.accept());
    world.run();
    assert_eq!(peers.map(|peer| world.is_closed(peer)), [true, true, false, false, false, false]);
}

#[test]
fn logins_are_rationed_so_that_a_crowd_does_not_hold_up_a_turn() {
    let mut world = World::new();
    let ana = world.log_in("ana", "");
    let crowd: Vec<_> = (0..640).map(|_| world.accept()).collect();
    world.run();
    for (number, &peer) in crowd.iter().enumerate() {
        world.write(peer, &encode([Up::Hello(hello(&number.to_string(), ""))]));
    }
    world.write(ana, &encode([ping()]));
    world.turn();
    assert!(world.shard.cx.counters.sessions.get() == 1 + 64 && world.shard.cx.effects.accept_room == 0);
    world.turn();
    assert_eq!(world.heard(ana), ["pong"]);
    world.run();
    assert!(crowd.iter().all(|&peer| world.heard(peer) == ["welcome", "synced 0"]));
    world.assert_clean_exit();
}

#[test]
fn a_crowd_that_has_said_hello_is_not_turned_out_while_it_waits_for_the_shard() {
    let mut world = World::with(|config| config.capacity.lobby = 100);
    let crowd: Vec<_> = (0..640).map(|_| world.accept()).collect();
    world.run();
    for (number, &peer) in crowd.iter().enumerate() {
        world.write(peer, &encode([Up::Hello(hello(&number.to_string(), ""))]));
    }
    world.now.ms += 1000;
    world.run();
    assert!(crowd.iter().all(|&peer| world.heard(peer) == ["welcome", "synced 0"]));
}

#[test]
fn past_the_buffer_limit_those_holding_most_are_ended() {
    let mut world = World::with(|config| config.buffered_bytes = 1 << 20);
    let peers = ["a", "b", "c", "d"].map(|user| world.log_in(user, ""));
    for (peer, kib) in peers.into_iter().zip([300, 500, 1, 400]) {
        world.write(peer, &[&(1_u32 << 20).to_be_bytes()[..], &vec![0; kib << 10]].concat());
        world.run();
    }
    assert_eq!(peers.map(|peer| world.heard(peer).concat()), ["", "goodbye FULL", "", ""]);
    assert!(world.shard.cx.counters.buffered_bytes.get() < 710 << 10);
    world.assert_clean_exit();
}

#[test]
fn an_evicted_reader_gets_its_goodbye_unless_it_is_stuck() {
    let mut world = World::with(|config| config.buffered_bytes = 1 << 20);
    let devices: Vec<_> = (0..30).map(|device| world.log_in("ana", &device.to_string())).collect();
    // Short events are written however full the buffers are.
    world.commit_for("ana", 20, &"x".repeat(3000));
    world.run();
    let told = devices.iter().filter(|&&peer| world.heard(peer).last().unwrap() == "goodbye FULL").count();
    assert!(told > 10 && told == world.shard.cx.effects.metrics.goodbyes.len());

    let stuck: Vec<_> = (0..30).map(|device| world.log_in("bob", &device.to_string())).collect();
    stuck.iter().for_each(|&peer| world.stall(peer, true));
    world.commit_for("bob", 20, &"x".repeat(3000));
    world.advance(SECOND);
    assert!(world.shard.cx.counters.buffered_bytes.get() <= 1 << 20);
    world.assert_clean_exit();
}

#[test]
fn a_flood_of_frames_gets_only_its_share_of_each_turn() {
    let mut world = World::new();
    let ana = world.log_in("ana", "");
    world.write(ana, &encode((0..5000).map(|_| ping())));
    (0..2).for_each(|_| _ = world.turn());
    assert!(world.heard(ana).len() == 512 && !world.is_read(ana));
    world.hang_up(ana);
    assert_eq!(world.heard(ana), ["pong"; 5000 - 512]);
    world.assert_clean_exit();
}

#[test]
fn a_client_that_asks_and_never_reads_is_cut_off() {
    let mut world = World::new();
    let ana = world.log_in("ana", "");
    world.stall(ana, true);
    let pings = encode((0..10_000).map(|_| ping()));
    for _ in 0..100 {
        world.write(ana, &pings);
        world.run();
    }
    assert_eq!(world.shard.cx.effects.metrics.goodbyes, [Code::SlowReader]);
    world.advance(3 * SECOND);
    assert!(world.is_closed(ana));
    world.assert_clean_exit();
}

#[test]
fn an_idle_shard_sleeps() {
    let mut world = World::new();
    world.log_in("ana", "");
    world.turns = 0;
    world.advance(4 * MINUTE);
    assert!(world.turns < 300);
}

/// Clients that say anything at all, a store that comes and goes, and a clock that runs.
#[test]
fn random_clients_never_break_the_shard() {
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = World::with(|config| {
            (config.window, config.devices, config.capacity.sessions, config.capacity.lobby) = (3, 2, 5, 3);
            (config.resend_after_ms, config.buffered_bytes, config.burst) = (700, 4096, 20);
        });
        let mut peers = vec![world.accept()];
        for _ in 0..400 {
            let peer = peers[peers.len() - 1 - rng.usize(..peers.len().min(6))];
            let (user, number) = (rng.choice(["a", "b", "c"]).unwrap(), rng.choice([0, 1, 2, 5, 9, u64::MAX]).unwrap());
            let (to, text) = (format!("user:{user}"), "x".repeat(rng.usize(..900)));
            match rng.u8(0..24) {
                0..=2 => {
                    peers.push(world.accept());
                    let hello =
                        wire::Hello { cursor: rng.bool().then_some(number), ..hello(user, &rng.u8(0..3).to_string()) };
                    world.write(*peers.last().unwrap(), &encode([Up::Hello(hello)]));
                }
                3..=8 => world.write(peer, &encode([send(rng.u64(0..40), rng.bool().then_some(number), &to, &text)])),
                9..=11 => world.write(peer, &encode([ack(number)])),
                12 => world.write(peer, &encode([Up::Pull(wire::Pull { after: number })])),
                13 => world.write(peer, &encode([signal(&to, &text)])),
                14 => world.write(peer, &[0, 0, 0, rng.u8(0..3), rng.u8(..)]),
                15 => world.hang_up(peer),
                16 => world.stall(peer, rng.bool()),
                17 => {
                    (world.stall_writes, world.stall_reads, world.fail_reads) =
                        (rng.bool(), rng.bool(), rng.u8(0..4) == 0)
                }
                18 => world.advance(rng.u64(0..3000)),
                19 if rng.u8(0..50) == 0 => world.shard.drain(),
                _ => _ = world.turn(),
            }
        }
        for peer in peers {
            let heard = world.heard(peer);
            let is_last = |word: &str| heard.iter().rev().skip(1).all(|frame| !frame.starts_with(word));
            let welcomed_first = heard.first().is_none_or(|frame| frame == "welcome" || frame.starts_with("goodbye"));
            assert!(welcomed_first && is_last("goodbye"), "seed {seed}: {heard:?}");
        }
        world.assert_clean_exit();
    }
}
