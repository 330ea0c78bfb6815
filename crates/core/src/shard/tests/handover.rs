use super::*;
use crate::shard::packing::UnpackError;
use crate::transport::test_peers::{Client, policy};

#[test]
fn a_freeze_waits_for_what_is_in_flight_reads_nothing_more_and_counts_against_nobody() {
    let mut world = World::new();
    let (ana, bob) = (world.log_in("ana", ""), world.log_in("bob", ""));
    world.stall_writes = true;
    world.say(ana, send(1, None, "user:bob", ""));
    world.shard.freeze();
    world.say(ana, send(2, Some(1), "user:bob", ""));
    assert!(!world.shard.is_settled(true) && !world.is_read(ana));
    world.stall_writes = false;
    world.advance(10 * MINUTE);
    assert!(world.shard.is_settled(false));
    assert_eq!((world.heard(ana).len(), world.heard(bob)), (2, events(1..=1)));
    world.shard.resume();
    world.run();
    assert!(world.heard(ana).contains(&"sent 2".into()) && world.heard(bob) == events(2..=2));
    world.assert_clean_exit();
}

#[test]
fn a_session_that_does_not_fit_is_refused() {
    let (mut old, mut full) = (World::new(), World::with(|config| config.capacity.sessions = 0));
    old.log_in("ana", "");
    old.shard.freeze();
    assert_eq!(full.adopt(old.shard.pack().next().unwrap().1).err(), Some(UnpackError::Full));
}

#[test]
fn the_old_process_never_sends_what_it_has_handed_over() {
    let mut world = World::new();
    let ana = world.log_in("ana", "");
    world.shard.freeze();
    world.shard.stand_still();
    world.shard.handle_recalled(world.shard.connections.keys()[0], encode([ping()]));
    world.shard.leave_to_successor(0);
    let orders = &world.shard.end_turn().orders;
    assert!(orders.iter().all(|(_, order)| !matches!(order, Order::Send(_) | Order::ShutDown)), "{orders:?}");
    assert!(orders.iter().any(|(_, order)| *order == Order::Close) && world.frames(ana).is_empty());
}

#[test]
fn a_debt_under_the_old_rate_limit_is_no_greater_than_the_new_one_allows() {
    let mut old = World::with(|config| (config.rate, config.burst) = (1, 100));
    let ana = old.log_in("ana", "");
    (0..100).for_each(|_| old.say(ana, signal("user:bob", "")));
    old.shard.freeze();
    for (rate, answer) in [(1, "refused 1 RATE_LIMITED, last 0"), (0, "sent 1")] {
        let mut new = World::with(|config| (config.rate, config.burst) = (rate, 100));
        let ana = new.adopt(old.shard.pack().next().unwrap().1).unwrap();
        new.say(ana, send(1, None, "user:bob", ""));
        assert_eq!(new.heard(ana)[0], answer);
    }
}

/// The client is given every byte that either process encrypts, and takes each sequence number only once. So it would fail
/// on a nonce that was used twice.
#[test]
fn no_nonce_is_used_twice_wherever_a_hand_over_is_given_up() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut client, mut world) = (Client::new(&mut rng), World::with(|config| config.transport = policy()));
        let (mut ana, mut plain) = (world.accept(), encode([Up::Hello(hello("ana", ""))]));
        world.raw_bytes(ana);
        let mut exchange = |world: &mut World, ana, client: &mut Client| {
            world.write(ana, &client.write(&std::mem::take(&mut plain)));
            world.run();
            client.read(&world.raw_bytes(ana)).unwrap_or_else(|error| panic!("seed {seed}: {error}"))
        };
        (0..2).for_each(|_| _ = exchange(&mut world, ana, &mut client));
        for _ in 0..10 {
            if rng.bool() {
                client.rustls.refresh_traffic_keys().unwrap();
            }
            exchange(&mut world, ana, &mut client);
            world.stall(ana, rng.bool());
            world.deliver("ana", 1);
            world.shard.freeze();
            world.deliver("ana", 1);
            let step = rng.u8(..4);
            if step > 0 {
                world.shard.stand_still();
                world.deliver("ana", 1);
            }
            let mut new = World::with(|config| config.transport = policy());
            let adopted = (step > 1).then(|| new.adopt(world.shard.pack().next().unwrap().1).unwrap());
            if step < 3 {
                world.shard.resume();
                world.stall(ana, false);
                continue;
            }
            // All that could make the old process write happens to it after it has left.
            new.memory = world.memory.clone();
            new.posted = world.posted;
            world.shard.leave_to_successor(0);
            world.shard.drain();
            world.stall(ana, false);
            world.deliver("ana", 1);
            assert!(world.is_closed(ana) && !client.read(&world.raw_bytes(ana)).unwrap());
            world = new;
            ana = adopted.unwrap();
            world.raw_bytes(ana);
        }
        world.run();
        world.shard.drain();
        assert!(exchange(&mut world, ana, &mut client));
        let mut seqs = Vec::new();
        let note = |frame: ServerFrame| {
            if let Some(Down::Event(event)) = frame.kind {
                seqs.push(event.seq)
            }
        };
        ringgate_protocol::framing::Unread::default().frames(&client.plain, note).unwrap();
        assert!(seqs.into_iter().eq(1..=world.posted), "seed {seed}");
    }
}
