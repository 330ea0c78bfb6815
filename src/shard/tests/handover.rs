use prost::Message as _;

use super::*;
use crate::shard::packing::UnpackError;

#[test]
fn a_hold_waits_for_what_is_in_flight_reads_nothing_more_and_counts_against_nobody() {
    let mut world = World::new();
    let (ana, bob) = (world.log_in("ana", ""), world.log_in("bob", ""));
    world.hold_writes = true;
    world.say(ana, send(1, None, "user:bob", ""));
    world.shard.hold();
    world.say(ana, send(2, Some(1), "user:bob", ""));
    assert!(!world.shard.is_settled(true) && !world.is_read(ana));
    world.hold_writes = false;
    world.advance(10 * MINUTE);
    assert!(world.shard.is_settled(false));
    assert_eq!((world.heard(ana).len(), world.heard(bob)), (2, events(1..=1)));
    world.shard.resume();
    world.run();
    assert!(world.heard(ana).contains(&"sent 2".into()) && world.heard(bob) == events(2..=2));
    world.assert_clean_exit();
}

#[test]
fn state_that_is_damaged_or_does_not_fit_is_refused_without_a_panic() {
    let mut old = World::new();
    let ana = old.greet(wire::Hello { token: token(json!({"sub": "ana", "subscribe": ["*"]})), ..Default::default() });
    old.say(ana, Up::Subscribe(wire::Subscribe { conversation: "channel:news".into(), after: None }));
    old.post("ana", 3);
    old.shard.hold();
    let bytes = old.shard.pack().next().unwrap().1.encode_to_vec();

    let mut full = World::with(|rules| rules.room.sessions = 0);
    assert_eq!(full.shard.unpack(Packed::decode(&bytes[..]).unwrap()), Err(UnpackError::Full));
    let (mut rng, mut outcomes) = (fastrand::Rng::with_seed(1), [0, 0]);
    for _ in 0..3000 {
        let (mut damaged, mut new) = (bytes.clone(), World::new());
        damaged[rng.usize(..bytes.len())] = rng.u8(..);
        let is_taken = Packed::decode(&damaged[..]).is_ok_and(|packed| new.shard.unpack(packed).is_ok());
        if is_taken {
            new.shard.begin_turn(new.now);
            new.shard.end_turn();
        }
        outcomes[usize::from(is_taken)] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 100), "{outcomes:?}");
}
