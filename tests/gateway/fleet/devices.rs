//! Presence, `REPLACED` and revocation across gateways, also while Redis fails.

use std::time::Duration;

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use serde_json::json;

use super::*;

#[test]
fn a_user_is_online_from_their_first_device_on_any_gateway_to_their_last() {
    let backend = Receiver::new();
    let [one, mut other] =
        started(Gateway::fleet().1.map(|gateway| gateway.set("hooks.events", backend.url("/events"))));
    let (mut phone, laptop) = (one.log_in("ana", "phone"), other.log_in("ana", "laptop"));
    let seen = one.fetch("/v1/users/ana/presence");
    assert!(
        seen["online"] == true && seen["devices"][0]["device"] == "laptop" && seen["devices"][1]["device"] == "phone"
    );
    assert_eq!(other.fetch("/v1/users/ana/presence"), seen);

    let moved = other.log_in("ana", "phone");
    assert_eq!(phone.goodbye().code(), Code::Replaced);
    drop(laptop);
    await_devices(&one, "ana", &["phone"]);
    drop(moved);
    let events = || {
        let batches = backend.calls("/events").into_iter().map(|call| call.json()["events"].take());
        batches.flat_map(|events| pluck(events.as_array().unwrap(), "/type")).collect::<Vec<_>>()
    };
    eventually("she has left", || events().len() >= 2);
    assert_eq!(events(), ["user.online", "user.offline"]);

    let _bob = other.log_in("bob", "");
    other.kill();
    await_devices(&one, "bob", &[]);
}

#[test]
fn a_user_is_not_reported_as_offline_while_a_login_is_under_way_elsewhere() {
    let (backend, redis) = (Receiver::new(), Redis::new(""));
    let member = |gateway: Gateway| gateway.set("hooks.events", backend.url("/events")).set("store.redis", redis.url());
    let [one, other] = started(Gateway::fleet().1.map(member));
    let events = |user: &str| {
        let calls = backend.calls("/events").into_iter();
        let all = calls.flat_map(|call| call.json()["events"].as_array().unwrap().clone());
        pluck(&all.filter(|event| event["user"] == user).collect::<Vec<_>>(), "/type")
    };
    let old = one.log_in("ana", "phone");
    eventually("she has come", || events("ana") == ["user.online"]);

    // Bob's route shows the other gateway's incarnation, under which ana gets a route that is not welcomed.
    let _bob = other.log_in("bob", "phone");
    await_devices(&one, "bob", &["phone"]);
    let key = |user: &str| redis.command::<Vec<String>>(&["KEYS", &format!("*:user:{user}")]).remove(0);
    let field = format!("{}9", redis.command::<Vec<String>>(&["HKEYS", &key("bob")])[0]);
    let ana_key = key("ana");
    redis.command::<()>(&["HSET", &ana_key, &field, ""]);
    drop(old);
    await_devices(&other, "ana", &[]);
    drop(one.log_in("cy", ""));
    eventually("later events have come", || events("cy").len() == 2);
    assert_eq!(events("ana"), ["user.online"]);
    redis.command::<()>(&["HDEL", &ana_key, &field]);
    eventually("the login has failed, so she has gone", || events("ana") == ["user.online", "user.offline"]);
}

#[test]
fn logins_that_race_or_are_refused_hide_no_coming_and_no_going() {
    let backend = Receiver::new();
    let hooked = |gateway: Gateway| gateway.set("hooks.events", backend.url("/events"));
    let [one, other] = started(Gateway::fleet().1.map(hooked));
    let count = |kind: &str| {
        let batches = backend.calls("/events").into_iter().map(|call| call.json()["events"].take());
        batches.flat_map(|events| pluck(events.as_array().unwrap(), "/type")).filter(|found| found == kind).count()
    };
    let pairs: Vec<_> =
        (0..40).map(|user| [&one, &other].map(|gateway| gateway.greet(live(&number(user), "")))).collect();
    eventually("all have come", || count("user.online") >= 40);
    drop(pairs);
    eventually("all have gone", || count("user.offline") >= 40);

    let before = count("user.offline");
    for user in (0..20).map(|user| format!("u{user}")) {
        let revoked = live(&user, "old");
        let peer = one.log_in(&user, "");
        one.call(&format!("POST /v1/users/{user}/revoke"), json!({}));
        assert_eq!([other.greet(revoked), peer].map(|mut peer| peer.goodbye().code()), [Code::Revoked; 2]);
    }
    eventually("these have gone too", || count("user.offline") >= before + 20);
}

#[test]
fn a_slow_redis_is_named_and_no_longer_waited_for() {
    let redis = Redis::new("");
    let link = FaultyLink::to(redis.process.address);
    let [one, other] = pair_on(&redis.url().replace(&redis.process.address.to_string(), &link.address.to_string()));
    link.delay_replies(Duration::from_millis(600));
    eventually("it says so", || {
        one.log_in("cy", "");
        one.log().contains("logins do not wait for it")
    });
    let mut bob = one.log_in("bob", "");
    other.log_in("ana", "").send(1, "user:bob", "").unwrap();
    bob.event(1);
    link.delay_replies(Duration::ZERO);
    await_devices(&other, "bob", &["default"]);
}

#[test]
fn the_late_clean_up_of_an_old_login_leaves_the_new_one_online() {
    let [one, other] = started(Gateway::fleet().1);
    let mut old = one.log_in("bob", "phone");
    one.signal(SIGSTOP);
    eventually("it is stopped", || one.is_stopped());
    let mut new = other.log_in("bob", "phone");
    one.signal(SIGCONT);
    assert_eq!(old.goodbye().code(), Code::Replaced);
    let mut ana = one.log_in("ana", "");
    await_devices(&one, "bob", &["phone"]);
    ana.say(signal("user:bob", ""));
    expect_signal(&mut new, "ana", "user:bob");
}

/// The gateways' clocks disagree on which came first.
#[test]
fn of_two_logins_at_once_exactly_one_stays() {
    let gateways: [_; 2] = Gateway::fleet().1.map(Gateway::with_faults);
    gateways[0].switches.set(Switch::ClockStepSeconds, 1);
    let gateways = started(gateways);
    let pairs: Vec<_> =
        (0..100).map(|user| gateways.each_ref().map(|gateway| gateway.greet(live(&number(user), "")))).collect();
    assert_one_of_each_stays(&gateways, pairs);
}

/// An attempt that was given up, its successor and another client arrive together, each at another gateway.
#[test]
fn of_three_logins_on_three_gateways_exactly_one_stays_also_without_redis() {
    let gateways: [_; 3] =
        started(Gateway::fleet().1.map(|one| one.set("store.redis", format!("redis://{}", free_address()))));
    let log_in = |user: u64, (place, (run, attempt)): (usize, (u32, u32))| {
        gateways[(place + user as usize) % 3].greet(wire::Hello { run, attempt, ..live(&number(user), "") })
    };
    let triples = (0..100).map(|user| {
        let mut logins = [(7, 1), (7, 2), (9, 1)];
        fastrand::shuffle(&mut logins);
        std::array::from_fn::<_, 3, _>(|place| log_in(user, (place, logins[place])))
    });
    assert_one_of_each_stays(&gateways, triples.collect());

    let mut later = gateways[0].greet(wire::Hello { run: 7, attempt: 2, ..live("ana", "") }).synced();
    let mut given_up = gateways[1].greet(wire::Hello { run: 7, attempt: 1, ..live("ana", "") });
    assert_eq!(given_up.goodbye().code(), Code::Unavailable);
    later.assert_quiet();
}

fn assert_one_of_each_stays<const N: usize>(gateways: &[Gateway], rivals: Vec<[Peer; N]>) {
    let series = ["REPLACED", "UNAVAILABLE"].map(|code| format!(r#"ringgate_goodbyes_total{{code="{code}"}}"#));
    let ended = || gateways.iter().flat_map(|one| series.iter().map(|series| one.metric(series))).sum::<u64>();
    eventually("the others are ended", || ended() >= (rivals.len() * (N - 1)) as u64);
    for peers in rivals {
        let answers = peers.map(|mut peer| {
            _ = std::io::Write::write_all(&mut peer.stream, &encode([ping()]));
            std::iter::from_fn(|| peer.try_next()).any(|frame| matches!(frame, Down::Pong(_)))
        });
        assert_eq!(answers.iter().filter(|&&stays| stays).count(), 1, "{answers:?}");
    }
}

#[test]
fn a_revocation_ends_connections_everywhere_but_no_later_login_and_a_revoked_token_replaces_nobody() {
    let redis = Redis::new("");
    let [one, other] = pair_on(&redis.url());
    let (old_token, mut phone) = (live("ana", "phone"), other.log_in("ana", "phone"));
    one.call("POST /v1/users/ana/revoke", json!({}));
    assert_eq!(phone.goodbye().code(), Code::Revoked);
    let revoked_s = unix_us() / 1_000_000;
    eventually("a new token is good", || unix_us() / 1_000_000 > revoked_s);
    let mut phone = other.log_in("ana", "phone");
    assert_eq!(one.greet(old_token).goodbye().code(), Code::Revoked);
    // Without her routes, a message can reach ana only through MySQL. It comes behind the revocation, which has then
    // arrived that way too.
    for key in redis.command::<Vec<String>>(&["KEYS", "*:user:ana"]) {
        redis.command::<()>(&["DEL", &key]);
    }
    one.log_in("bob", "").send(1, "user:ana", "").unwrap();
    phone.event(1);
    phone.assert_quiet();
}

#[test]
fn routes_come_back_after_redis_is_emptied_filled_and_restarted() {
    let mut redis = Redis::new("");
    let [one, other] = pair_on(&redis.url());
    let (mut ana, mut bob) = (subscriber(&one, "ana"), subscriber(&other, "bob"));
    let _crowd = other.log_in_many("u", 1000);
    let mut assert_routes = |resets: [u64; 2]| {
        eventually("both have new terms", || one.metric(RESETS) > resets[0] && other.metric(RESETS) > resets[1]);
        (0..1000).step_by(37).for_each(|user| await_devices(&one, &format!("u{user}"), &["default"]));
        await_devices(&one, "bob", &["default"]);
        for to in ["user:bob", "channel:news"] {
            ana.say(signal(to, ""));
            expect_signal(&mut bob, "ana", to);
        }
    };
    let resets = || [&one, &other].map(|gateway| gateway.metric(RESETS));
    let await_down = || [&one, &other].into_iter().for_each(|gateway| gateway.await_metric(ROUTES_UP, 0));

    let before = resets();
    redis.command::<()>(&["FLUSHALL"]);
    assert_routes(before);

    redis.command::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    await_down();
    let before = resets();
    redis.command::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    assert_routes(before);

    redis.process.kill();
    await_down();
    let before = resets();
    assert_eq!(devices_online(&one, "bob"), None);
    let mut older = [one.log_in("cy", ""), other.log_in("dee", "")];
    let mut newer = [other.log_in("cy", ""), one.log_in("dee", "")];
    older.iter_mut().for_each(|peer| assert_eq!(peer.goodbye().code(), Code::Replaced));
    redis.start();
    assert_routes(before);
    newer.iter_mut().for_each(Peer::assert_quiet);
}

#[test]
fn a_promoted_replica_that_is_behind_shows_nobody_who_has_left_and_replaces_nobody() {
    let mut redis = Replicated::new();
    let [one, other] = pair_on(&redis.url());
    let (left, mut moving) = (other.log_in("cy", ""), other.log_in("bob", ""));
    redis.stop_replicating();
    drop(left);
    let mut moved = one.log_in("bob", "");
    assert_eq!(moving.goodbye().code(), Code::Replaced);
    let mut ana = other.log_in("ana", "");
    redis.fail_over();

    await_devices(&one, "ana", &["default"]);
    assert_eq!(devices_online(&one, "cy"), Some(Vec::new()));
    await_devices(&other, "bob", &["default"]);
    ana.say(signal("user:bob", ""));
    expect_signal(&mut moved, "ana", "user:bob");
}
