//! Delivery to devices: the replay, live traffic, acks and slow readers.

use ringgate_test_support::*;

use crate::MIB;

on_both!(
    a_replay_and_live_traffic_are_one_stream,
    a_message_that_races_a_login_arrives_with_no_more_traffic,
    one_devices_acks_take_nothing_from_another,
    a_new_user_who_returns_gets_what_came_meanwhile,
    a_reader_that_stops_costs_nothing_and_misses_nothing,
    a_million_messages_wait_on_disk,
    unacked_events_are_sent_again_and_then_the_reader_is_too_slow,
    signals_cross_shards_in_order,
);

on_mysql!(
    a_replay_and_live_traffic_are_one_stream,
    a_message_that_races_a_login_arrives_with_no_more_traffic,
    one_devices_acks_take_nothing_from_another,
    a_new_user_who_returns_gets_what_came_meanwhile,
    unacked_events_are_sent_again_and_then_the_reader_is_too_slow,
);

fn a_replay_and_live_traffic_are_one_stream(io: &str) {
    let gateway = Gateway::new(io).set("delivery.window", 16).started();
    let mut ana = gateway.log_in("ana", "");
    ana.send_many(1..=500, "user:bob", number);
    let mut bob = gateway.greet(hello("bob", ""));
    assert_eq!(bob.welcome().head, 500);
    (1..=16).for_each(|seq| _ = bob.event(seq));
    bob.assert_quiet();

    bob.say(ack(16));
    for seq in 17..=550 {
        if (100..150).contains(&seq) {
            ana.say(send(seq + 401, None, "user:bob", &number(seq + 401)));
        }
        assert_eq!(text_of(&bob.take_event(seq)), number(seq));
    }
    bob.assert_quiet();
}

fn a_message_that_races_a_login_arrives_with_no_more_traffic(io: &str) {
    let gateway = Gateway::new(io).started();
    let mut ana = gateway.log_in("ana", "");
    for cid in 1..=400 {
        let (mut bob, hello) = (gateway.connect(), hello(&format!("bob{cid}"), ""));
        ana.say(send(cid, None, &format!("user:bob{cid}"), "hi"));
        // The login is moved across the commit, a step at a time.
        std::thread::sleep(std::time::Duration::from_micros(cid * 3));
        bob.say(Up::Hello(hello));
        bob.welcome();
        assert_eq!(bob.event(1).id, ana.answer().unwrap().id);
        bob.assert_quiet();
    }
}

fn one_devices_acks_take_nothing_from_another(io: &str) {
    let mut gateway = Gateway::new(io).started();
    let (mut phone, _) = (gateway.log_in("bob", "phone"), gateway.log_in("bob", "tablet"));
    gateway.log_in("ana", "").send_many(1..=40, "user:bob", number);
    let on_the_phone: Vec<_> = (1..=40).map(|seq| phone.take_event(seq)).collect();
    phone.assert_quiet();
    gateway.stop();
    gateway.start();

    assert_eq!(gateway.greet(hello("bob", "phone")).welcome().cursor, 40);
    let mut tablet = gateway.greet(hello("bob", "tablet"));
    assert_eq!(tablet.welcome().cursor, 0);
    assert_eq!((1..=40).map(|seq| tablet.event(seq)).collect::<Vec<_>>(), on_the_phone);
}

fn a_new_user_who_returns_gets_what_came_meanwhile(io: &str) {
    let gateway = Gateway::new(io).started();
    let epoch = gateway.greet(hello("bob", "")).welcome().epoch;
    gateway.await_metric("ringgate_connections", 0);
    gateway.log_in("ana", "").send_many(1..=2, "user:bob", number);
    let mut bob = gateway.greet(wire::Hello { cursor: Some(0), epoch, ..live("bob", "") });
    assert!(!bob.welcome().reset);
    assert_eq!([1, 2].map(|seq| bob.event(seq).cid), [1, 2]);
    assert_eq!(bob.next(), Down::Synced(wire::Synced { seq: 2, prev_seq: 2 }));
}

fn a_reader_that_stops_costs_nothing_and_misses_nothing(io: &str) {
    const COUNT: u64 = 6400;
    let text = |cid: u64| format!("{cid:08}").repeat(8192);
    let gateway = Gateway::new(io).set("limits.rate", 0).set("delivery.resend_after", "1h").started();
    let [mut ana, mut bob, mut cy] = ["ana", "bob", "cy"].map(|user| gateway.log_in(user, ""));
    for round in 0..16 {
        ana.send_many(round * 400 + 1..=round * 400 + 400, "user:bob", text);
        cy.send(round + 1, "user:dee", "others go on").unwrap();
        assert!(gateway.metric("ringgate_buffered_bytes") < 2 * MIB);
    }
    // 400 MiB are waiting. The store may keep two memtables.
    eventually("memory is flat", || gateway.resident_bytes() < 320 * MIB);

    bob.say(ping());
    let (mut seq, mut before_the_pong) = (0, None);
    while seq < COUNT {
        match bob.next() {
            Down::Pong(_) => before_the_pong = Some(seq),
            Down::Event(wire::Event { seq: next, kind: Some(wire::event::Kind::Message(message)), .. }) => {
                seq += 1;
                assert!(next == seq && text_of(&message) == text(seq));
                // Without the pong no ack is sent, so it has to come within the first window.
                before_the_pong.inspect(|_| bob.say(ack(seq)));
            }
            other => panic!("{other:?}"),
        }
    }
    assert!(before_the_pong.unwrap() < 128, "the pong waited behind {before_the_pong:?} events");
}

fn a_million_messages_wait_on_disk(io: &str) {
    let mut gateway = Gateway::new(io).set("limits.rate", 0).set("delivery.resend_after", "1h").started();
    let mut ana = gateway.log_in("ana", "");
    let text = |cid: u64| format!("{cid:0128}");
    for first in (1..1_000_000).step_by(100_000) {
        ana.send_many(first..=first + 99_999, "user:bob", text);
        // The store's cache and memtables have fixed sizes. The records come to more than twice this.
        assert!(gateway.resident_bytes() < 400 * MIB, "{} bytes at message {first}", gateway.resident_bytes());
    }
    gateway.crash_and_restart();
    assert!(gateway.resident_bytes() < 200 * MIB);

    for cursor in [0, 999_990] {
        let mut bob = gateway.greet(wire::Hello { cursor: Some(cursor), ..hello("bob", "") });
        assert_eq!(bob.welcome().head, 1_000_000);
        (cursor + 1..=cursor + 10).for_each(|seq| assert_eq!(text_of(&bob.event(seq)), text(seq)));
    }
}

fn unacked_events_are_sent_again_and_then_the_reader_is_too_slow(io: &str) {
    let gateway = Gateway::new(io).set("delivery.resend_after", "300ms").started();
    let mut bob = gateway.log_in("bob", "");
    assert_eq!(gateway.run(&["send", "--as", "ana", "--to", "user:bob", "hi"]).0, 0);
    (0..4).for_each(|_| _ = bob.event(1));
    assert_eq!(bob.goodbye().code(), Code::SlowReader);
}

fn signals_cross_shards_in_order(io: &str) {
    let gateway = Gateway::new(io).started();
    let (mut ana, mut listeners) = (gateway.log_in("ana", ""), gateway.log_in_many("u", 20));
    ana.say_all((0..2000).map(|index| signal(&format!("user:u{}", index % 20), &number(index / 20))));
    for listener in &mut listeners {
        for index in 0..100 {
            let Down::Signal(signal) = listener.next() else { panic!("expected a signal") };
            assert_eq!((signal.from.as_str(), signal.body.unwrap().as_bytes()), ("ana", number(index).as_bytes()));
        }
    }
    gateway.await_metric("ringgate_signals_sent_total", 2000);
    assert_eq!((gateway.metric("ringgate_signals_dropped_total"), gateway.inbox("u0").len()), (0, 0));
}
