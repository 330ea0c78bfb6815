use super::*;
use crate::ledger::memory::{command, id};
use crate::ledger::{BanState, Command, NewBan, Notification};

fn change_ban(world: &mut World, is_banned: bool) {
    let ban = is_banned.then(|| NewBan { until_ms: None, only_sending: false, reason: String::new() });
    world.backend(command(Command::Ban { user: id("eve"), ban }));
}

#[test]
fn a_notice_that_comes_after_the_ban_was_lifted_ends_nobody() {
    let mut world = World::new();
    change_ban(&mut world, true);
    change_ban(&mut world, false);
    let online = world.log_in("eve", "phone");
    world.stall_reads = true;
    let joining = world.greet(hello("eve", "laptop"));
    let ban = BanState { version: 1, until_ms: u64::MAX, only_sending: false };
    world.outcomes.push(Outcome::Notification(Notification::Banned { user: id("eve"), ban }));
    world.stall_reads = false;
    world.run();
    assert_eq!((world.heard(online).len(), &*world.heard(joining)[0]), (0, "welcome"));
    world.assert_clean_exit();
}

#[test]
fn a_ban_that_overtakes_a_logins_read_refuses_it() {
    let mut world = World::new();
    world.stall_reads = true;
    let eve = world.greet(hello("eve", ""));
    let read_before = world.memory.read(world.reads.remove(0));
    change_ban(&mut world, true);
    world.outcomes.push(read_before);
    world.run();
    assert_eq!(world.heard(eve), ["goodbye FORBIDDEN"]);
    world.assert_clean_exit();
}

#[test]
fn a_banned_user_who_keeps_trying_is_refused_before_the_store_is_read() {
    let mut world = World::with(|config| (config.rate, config.burst) = (1, 1));
    change_ban(&mut world, true);
    let mut log_in = || {
        let eve = world.greet(hello("eve", ""));
        world.hang_up(eve);
        world.heard(eve).remove(0)
    };
    assert_eq!(log_in(), "goodbye FORBIDDEN");
    assert!((0..300).any(|_| log_in() == "goodbye RATE_LIMITED"));
}
