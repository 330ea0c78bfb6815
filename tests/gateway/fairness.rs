//! The limits on what one user may cost the others. The shard's and the ledger's own tests have the details.

use ringgate_test_support::*;

on_both_stores!(the_daily_limits_hold_across_a_restart_but_not_for_a_bot, a_removed_member_gets_no_more_signals);

fn the_daily_limits_hold_across_a_restart_but_not_for_a_bot(kind: &str) {
    let gateway = Gateway::new(kind).set("limits.stored_per_day", "100kB").set("limits.new_conversations_per_day", 2);
    let mut gateway = gateway.started();
    let mut ana = gateway.log_in("ana", "");
    ana.send(1, "user:a", &noise(60_000)).unwrap();
    ana.send(2, "user:b", "hi").unwrap();
    gateway.crash_and_restart();

    let mut ana = gateway.log_in("ana", "tablet");
    for (to, text, limit) in [("user:c", "hi".into(), "2 new conversations"), ("user:a", noise(60_000), "stored a day")]
    {
        ana.say(send(1, None, to, &text));
        let Down::Refused(wire::Refused { problem: Some(problem), .. }) = ana.next() else { panic!() };
        assert!(problem.code() == Code::RateLimited && problem.reason.contains(limit), "{problem}");
        assert!((3_600_000..86_400_000).contains(&problem.retry_after_ms));
    }
    ana.send(1, "user:a", "a short one fits").unwrap();

    let token = gateway.run(&["token", "ana", "--unlimited"]).1.trim().into();
    let mut bot = gateway.greet(wire::Hello { token, ..live("ana", "bot") }).synced();
    bot.send(1, "user:c", &noise(60_000)).unwrap();
}

fn a_removed_member_gets_no_more_signals(kind: &str) {
    let gateway = Gateway::new(kind).started();
    let [mut ana, mut bob, mut eve] = ["ana", "bob", "eve"].map(|user| gateway.log_in(user, ""));
    let next_signal = |peer: &mut Peer| loop {
        if let Down::Signal(signal) = peer.next() {
            break signal.body.unwrap().as_bytes().len();
        }
    };
    for _ in 0..30 {
        gateway.set_group("g", ["ana", "bob", "eve"]);
        ana.say(signal("group:g", &noise(20_000)));
        assert_eq!([&mut bob, &mut eve].map(next_signal), [20_000; 2]);
        gateway.set_group("g", ["ana", "bob"]);
        ana.say(signal("group:g", "secret"));
        assert_eq!(next_signal(&mut bob), 6);
    }
}
