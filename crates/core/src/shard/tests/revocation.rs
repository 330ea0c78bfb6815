use super::*;
use crate::ledger::Notification;
use crate::ledger::memory::{command, id};
use crate::ledger::{Command, Epoch, Holder};

fn revoke(world: &mut World, device: Option<&str>) {
    world.backend(command(Command::Revoke(Holder::new(id("ana"), device.map(id)))));
}

fn try_token(world: &mut World, device: &str, claims: serde_json::Value) -> (Peer, String) {
    let peer = world.greet(wire::Hello { token: token(claims), device: device.into(), ..Default::default() });
    (peer, world.heard(peer).remove(0))
}

#[test]
fn tokens_up_to_that_second_or_without_iat_are_revoked() {
    let mut world = World::new();
    let (phone, bob) = (world.log_in("ana", "phone"), world.log_in("bob", "phone"));
    revoke(&mut world, None);
    assert_eq!((world.heard(phone), world.heard(bob)), (vec!["goodbye REVOKED".to_owned()], vec![]));
    for (iat, answer) in [
        (json!(null), "goodbye REVOKED"),
        (json!(UNIX_S * 1000), "goodbye REVOKED"),
        (json!(UNIX_S as f64 + 0.9), "goodbye REVOKED"),
        (json!(UNIX_S + 1), "welcome"),
    ] {
        assert_eq!(try_token(&mut world, "phone", json!({"sub": "ana", "iat": iat})).1, answer);
    }
    world.assert_clean_exit();
}

#[test]
fn a_revoked_device_stays_out_and_the_others_stay_in_until_they_need_a_new_token() {
    let mut world = World::new();
    let (phone, tablet) = (world.log_in("ana", "phone"), world.log_in("ana", "tablet"));
    revoke(&mut world, Some("phone"));
    assert_eq!((world.heard(phone), world.heard(tablet)), (vec!["goodbye REVOKED".to_owned()], vec![]));
    assert_eq!(try_token(&mut world, "phone", json!({"sub": "ana", "device": "phone"})).1, "goodbye REVOKED");
    assert_eq!(try_token(&mut world, "phone", json!({"sub": "ana"})).1, "goodbye REVOKED");
    assert_eq!(try_token(&mut world, "watch", json!({"sub": "ana", "device": "watch"})).1, "welcome");

    let renamed = world.greet(hello("ana", "the phone under another name"));
    let goodbye = world.frames(renamed).remove(0).kind;
    assert!(matches!(goodbye, Some(Down::Goodbye(problem)) if problem.advice() == wire::Advice::NewToken));
    for (request, claims) in (1..).zip([json!({"sub": "ana"}), json!({"sub": "ana", "iat": UNIX_S + 1})]) {
        world.ask(tablet, request, Up::Refresh(wire::Refresh { token: token(claims) }));
    }
    assert_eq!(world.heard(tablet), ["#1 failed BAD_TOKEN", "#2 done"]);
    assert_eq!(try_token(&mut world, "phone", json!({"sub": "ana", "iat": UNIX_S + 1})).1, "welcome");
}

#[test]
fn a_revocation_dated_tomorrow_is_put_right_by_repeating_it_and_a_slower_clock_takes_none_back() {
    for device in [None, Some("phone")] {
        let mut world = World::new();
        for step_ms in [86_400_000, 30_000, 0] {
            world.now.unix_ms = UNIX_S * 1000 + step_ms;
            revoke(&mut world, device);
        }
        assert_eq!(try_token(&mut world, "phone", json!({"sub": "ana", "iat": UNIX_S + 30})).1, "goodbye REVOKED");
        assert_eq!(try_token(&mut world, "phone", json!({"sub": "ana", "iat": UNIX_S + 31})).1, "welcome");
    }
}

#[test]
fn a_revoked_token_neither_replaces_a_session_nor_refreshes_one() {
    let mut world = World::new();
    revoke(&mut world, None);
    let (phone, _) = try_token(&mut world, "phone", json!({"sub": "ana", "iat": UNIX_S + 1}));
    assert_eq!(try_token(&mut world, "phone", json!({"sub": "ana"})).1, "goodbye REVOKED");
    world.ask(phone, 1, Up::Refresh(wire::Refresh { token: token(json!({"sub": "ana"})) }));
    assert_eq!(world.heard(phone), ["#1 failed REVOKED"]);
}

#[test]
fn a_revocation_between_a_logins_read_and_its_welcome_is_not_missed() {
    let mut world = World::new();
    world.stall_reads = true;
    let phone = world.greet(hello("ana", "phone"));
    let login_state = world.memory.read(world.reads.remove(0));
    revoke(&mut world, None);
    world.outcomes.push(login_state);
    world.run();
    assert_eq!(world.heard(phone), ["goodbye REVOKED"]);
    world.assert_clean_exit();
}

#[test]
fn a_new_epoch_ends_every_session_and_saves_none_of_their_cursors() {
    let mut world = World::new();
    let phone = world.log_in("ana", "phone");
    world.deliver("ana", 1);
    world.say(phone, ack(1));
    world.outcomes.push(Outcome::Notification(Notification::NewEpoch(Epoch(2))));
    world.advance(2 * SECOND);
    assert_eq!(world.heard(phone), ["event 1", "goodbye UNAVAILABLE"]);
    assert!(world.memory.cursors.is_empty());
    let late = world.greet(hello("ana", "phone"));
    assert_eq!(world.heard(late), ["goodbye UNAVAILABLE"], "this login state is of the old epoch");
    world.assert_clean_exit();
}
