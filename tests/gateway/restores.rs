//! A store that is put back from a copy, together with all that the gateway could have noticed it by.

use std::fs;

use ringgate_test_support::*;

on_both_stores!(a_cursor_from_a_lost_history_is_reset);

/// Copies the stopped gateway's store, and returns what puts the copy back.
fn snapshot(gateway: &Gateway) -> Box<dyn Fn(&Gateway)> {
    let Some(url) = gateway.setting("store.mysql") else {
        gateway.copy("ringgate-data", "copy");
        return Box::new(|gateway| gateway.copy("copy", "ringgate-data"));
    };
    let database = url.rsplit_once('/').unwrap().1.to_owned();
    let dump = Mysql::shared().dump(&database);
    Box::new(move |gateway| {
        Mysql::shared().sql(&format!("USE {database}; {dump}"));
        fs::remove_dir_all(gateway.path("ringgate-data")).unwrap();
    })
}

fn a_cursor_from_a_lost_history_is_reset(store: &str) {
    let mut gateway = Gateway::new(store).started();
    gateway.log_in("ana", "").send_many(1..=2, "user:bob", number);
    gateway.stop();
    let restore = snapshot(&gateway);
    gateway.start();
    gateway.log_in("ana", "").send_many(3..=5, "user:bob", |_| "lost".into());
    let held = gateway.events("bob");
    let mark_at = |seq: u64| held[seq as usize - 1]["mark"].as_u64().unwrap() as u32;
    let welcome = gateway.greet(live("bob", "tab")).welcome();
    assert_eq!((welcome.cursor, welcome.mark), (5, mark_at(5)));
    gateway.stop();

    restore(&gateway);
    gateway.start();
    gateway.log_in("ana", "").send_many(3..=6, "user:bob", number);
    let come_back = |seq: u64| {
        let (cursor, mark, epoch) = (Some(seq), mark_at(seq), welcome.epoch.clone());
        gateway.greet(wire::Hello { cursor, mark, epoch, ..hello("bob", "tab") })
    };
    let welcome = come_back(2).welcome();
    assert_eq!((welcome.reset, welcome.cursor), (false, 2));
    let mut bob = come_back(5);
    assert!(bob.welcome().reset);
    (1..=6).for_each(|seq| assert_eq!(text_of(&bob.event(seq)), number(seq)));
    gateway.await_metric("ringgate_history_resets_total", 1);
    gateway.await_log("its cursor comes from another history");

    for (seq, reset, count) in [(2, false, 4), (5, true, 6)] {
        let page = gateway.fetch(&format!("/v1/users/bob/inbox?after={seq}&mark={}", mark_at(seq)));
        assert_eq!((page["reset"].as_bool(), page["events"].as_array().unwrap().len()), (Some(reset), count));
    }
}
