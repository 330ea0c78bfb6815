use ringgate_protocol::Seq;

use super::*;
use crate::ledger::Notification;
use crate::ledger::memory::{EPOCH, id};
use crate::ledger::{Holder, Read};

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

#[test]
fn a_takeover_ends_only_the_login_that_it_names_and_only_if_that_is_the_older() {
    let since_ms = UNIX_S * 1000;
    let cases = [
        (0, (7, 1), None, false),
        (1, (0, 0), None, false),
        (0, (0, 0), None, true),
        (0, (7, 3), Some(since_ms - 1), true),
        (0, (0, 0), Some(since_ms + 1), true),
        (0, (0, 0), Some(since_ms - 1), false),
    ];
    for (index, (off_by, (run, number), since_unix_ms, ends)) in cases.into_iter().enumerate() {
        let mut world = member();
        let ana = world.greet(wire::Hello { run: 7, attempt: 2, ..hello("ana", "") });
        let RouteUpdate::Arrived(Route { user, serial, .. }) = route_updates(&mut world).remove(0) else { panic!() };
        world.frames(ana);
        let (by, attempt) = (LoginId { incarnation: 3, serial: 4 }, Attempt { run, number });
        tell(
            &mut world,
            ClusterEvent::Takeover(Takeover { user, serial: serial + off_by, by, attempt, since_unix_ms }),
        );
        assert_eq!(world.heard(ana) == ["goodbye REPLACED"], ends, "case {index}");
        let contests = matches!(route_updates(&mut world)[..], [RouteUpdate::Contested(_, whom)] if whom == by);
        assert_eq!(contests, [0, 5].contains(&index), "case {index}");
    }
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
            updates.iter().filter(|one| matches!(one, RouteUpdate::Resynced(Route { is_welcomed: true, .. }))).count(),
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
