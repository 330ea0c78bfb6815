use ringgate_protocol::Seq;

use super::*;
use crate::ledger::Notification;
use crate::ledger::memory::{EPOCH, id};
use crate::ledger::{DeviceKey, Holder, LoginNumber, Read};

fn member() -> World {
    World::with(|config| config.may_have_peers = true)
}

fn tell(world: &mut World, cluster_event: ClusterEvent) {
    world.shard.handle_cluster_event(cluster_event);
    world.run();
}

fn route_updates(world: &mut World) -> Vec<RouteUpdate> {
    std::mem::take(&mut world.shard.cx.effects.route_updates)
}

#[test]
fn news_of_another_epoch_moves_no_head() {
    let mut world = member();
    let ana = world.log_in("ana", "");
    tell(
        &mut world,
        ClusterEvent::Committed(
            Epoch(EPOCH.0 + 1),
            Outcome::Notification(Notification::Advanced { user: id("ana"), head: Seq(5) }),
        ),
    );
    world.deliver("ana", 1);
    assert_eq!(world.heard(ana), events(1..=1));
}

#[test]
fn a_revocation_that_is_heard_during_a_login_counts_though_the_read_has_missed_it() {
    let mut world = member();
    let revoked = ClusterEvent::Committed(
        EPOCH,
        Outcome::Notification(Notification::Revoked { holder: Holder::new(id("ana"), None), through_s: UNIX_S }),
    );
    world.stall_reads = true;
    let [old, new] = [("old", UNIX_S), ("new", UNIX_S + 1)].map(|(device, iat)| {
        world.greet(wire::Hello {
            token: token(json!({"sub": "ana", "iat": iat})),
            device: device.into(),
            ..Default::default()
        })
    });
    tell(&mut world, revoked.clone());
    world.stall_reads = false;
    world.run();
    assert!(world.heard(old) == ["goodbye REVOKED"] && world.heard(new)[0] == "welcome");
    tell(&mut world, revoked);
    assert!(world.heard(new).is_empty());
}

fn logged_in(device: &str, number: u64) -> ClusterEvent {
    let (device, number) = (DeviceKey { user: id("ana"), device: id(device) }, LoginNumber(number));
    ClusterEvent::Committed(EPOCH, Outcome::Notification(Notification::LoggedIn { device, number }))
}

#[test]
fn only_a_login_of_the_same_device_with_a_higher_number_replaces_a_session() {
    let mut world = member();
    let ana = world.log_in("ana", "phone");
    let number = world.memory.store_ms;
    for event in [logged_in("phone", number - 1), logged_in("phone", number), logged_in("desk", number + 1)] {
        tell(&mut world, event);
        assert!(world.heard(ana).is_empty());
    }
    tell(&mut world, logged_in("phone", number + 1));
    assert_eq!(world.heard(ana), ["goodbye REPLACED"]);
}

#[test]
fn a_login_that_is_heard_of_before_ones_own_number_is_judged_when_that_comes() {
    for (number, first) in [(1, "welcome"), (u64::MAX - 1, "goodbye REPLACED")] {
        let mut world = member();
        world.stall_writes = true;
        let ana = world.greet(hello("ana", "phone"));
        tell(&mut world, logged_in("phone", number));
        assert!(world.heard(ana).is_empty());
        world.stall_writes = false;
        world.run();
        assert_eq!(world.heard(ana)[0], first);
    }
}

#[test]
fn the_store_refuses_an_attempt_whose_successor_has_logged_in_on_another_gateway() {
    let mut worlds = [member(), member()];
    worlds[0].greet(wire::Hello { run: 7, attempt: 2, ..hello("ana", "") });
    for (run, attempt, first) in [(7, 1, "goodbye UNAVAILABLE"), (7, 3, "welcome"), (8, 1, "welcome")] {
        worlds[1].memory = worlds[0].memory.clone();
        let ana = worlds[1].greet(wire::Hello { run, attempt, ..hello("ana", "") });
        assert_eq!(worlds[1].heard(ana)[0], first);
    }
}

#[test]
fn a_login_whose_client_leaves_while_the_store_is_read_takes_no_number() {
    let mut world = member();
    (world.stall_reads, world.stall_writes) = (true, true);
    let ana = world.greet(hello("ana", ""));
    world.hang_up(ana);
    world.stall_reads = false;
    world.run();
    assert!(world.writes.is_empty() && world.is_closed(ana));
}

#[test]
fn a_login_that_has_been_overtaken_while_it_waited_replaces_nobody() {
    let [mut slow, mut quick] = [member(), member()];
    slow.stall_writes = true;
    let overtaken = slow.greet(wire::Hello { run: 7, ..hello("ana", "") });
    [&mut slow, &mut quick].into_iter().for_each(|world| world.advance(500));
    quick.greet(wire::Hello { run: 8, ..hello("ana", "") });
    (slow.memory, slow.stall_writes) = (quick.memory.clone(), false);
    slow.run();
    assert_eq!(slow.heard(overtaken), ["goodbye UNAVAILABLE"]);
}

#[test]
fn a_revocation_that_is_heard_while_a_login_waits_for_its_number_counts() {
    let mut world = member();
    world.stall_writes = true;
    let ana = world.greet(hello("ana", ""));
    let revoked = Notification::Revoked { holder: Holder::new(id("ana"), None), through_s: UNIX_S };
    tell(&mut world, ClusterEvent::Committed(EPOCH, Outcome::Notification(revoked)));
    world.stall_writes = false;
    world.run();
    assert_eq!(world.heard(ana), ["goodbye REVOKED"]);
}

#[test]
fn a_crowd_of_logins_has_a_bounded_number_of_writes_with_the_store() {
    let mut world = member();
    world.stall_writes = true;
    let peers: Vec<_> = (0..300).map(|number| world.greet(hello(&format!("u{number}"), ""))).collect();
    assert_eq!(world.writes.len(), 128);
    world.stall_writes = false;
    world.run();
    assert!(peers.into_iter().all(|peer| world.heard(peer)[0] == "welcome"));
}

#[test]
fn a_resync_names_every_session_a_few_at_a_time() {
    let mut world = member();
    (0..600).for_each(|number| _ = world.log_in(&format!("u{number}"), ""));
    route_updates(&mut world);
    let (mut next, mut counts) = (Some(RouteResync { number: 0, from: 0 }), Vec::new());
    while let Some(resync) = next {
        tell(&mut world, ClusterEvent::Resync(resync));
        let updates = route_updates(&mut world);
        counts.push(
            updates.iter().filter(|one| matches!(one, RouteUpdate::Present(Route { is_welcomed: true, .. }))).count(),
        );
        next =
            updates.iter().find_map(|one| if let RouteUpdate::ResyncedUpTo(next) = one { Some(*next) } else { None });
    }
    assert!(counts.iter().sum::<usize>() == 600 && counts.len() == 3, "{counts:?}");
}

#[test]
fn logins_that_wait_for_their_routes_hold_up_no_page() {
    let mut world = member();
    world.log_in("ana", "");
    world.stall_reads = true;
    (0..300).for_each(|number| _ = world.greet(hello(&format!("u{number}"), "")));
    tell(
        &mut world,
        ClusterEvent::Committed(EPOCH, Outcome::Notification(Notification::Advanced { user: id("ana"), head: Seq(5) })),
    );
    assert!(matches!(world.reads.last(), Some(Read::Page { .. })) && world.reads.len() < 300);
}
