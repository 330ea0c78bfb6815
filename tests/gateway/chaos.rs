//! Direct and group chat, while the gateway, MariaDB and Redis are killed in turn. `tests/chaos` runs the long form.

use std::time::Duration;

use ringgate_test_support::*;

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn chat_loses_nothing_while_every_server_is_killed() {
    let (kills, connections, rate) =
        (setting("CHAOS_KILLS", 2), setting("CHAOS_CONNECTIONS", 200), setting("CHAOS_RATE", 200));
    let (mut mysql, mut redis) = (Mysql::new(&[]), Redis::new(""));
    let mut gateway =
        Gateway::on(mysql.url(&mysql.database())).set("store.redis", redis.url()).unset("store.timeout").started();
    let common = format!("chat --connections {connections} --duration 1h --timeout 3m");
    let mut loads = [format!("{common} --rate {rate}"), format!("{common} --rate {} --group-size 10", rate / 5)]
        .map(|arguments| Load::start(&gateway, &arguments));
    eventually("both are running", || loads.iter().all(|load| load.output().contains("s running: ")));

    let mut victims = ["the gateway", "MariaDB", "Redis"].repeat(kills as usize);
    fastrand::shuffle(&mut victims);
    let a_while = || std::thread::sleep(Duration::from_millis(fastrand::u64(..1500)));
    for victim in victims {
        // So that every kill hits a gateway at work.
        let stored = gateway.metric("ringgate_messages_stored_total");
        eventually("messages flow", || gateway.metric("ringgate_messages_stored_total") > stored + rate);
        a_while();
        println!("killing {victim}");
        match victim {
            "the gateway" => (gateway.kill(), a_while(), gateway.start()),
            "MariaDB" => (mysql.process.kill(), a_while(), mysql.start()),
            _ => (redis.process.kill(), a_while(), redis.start()),
        };
    }
    gateway.await_metric("ringgate_connections", 2 * connections);
    loads.iter().for_each(Load::interrupt);
    for load in &mut loads {
        let report = load.succeed();
        assert!(report["sent"].as_u64() > Some(0) && report["reconnects"].as_u64() >= Some(connections));
        load.output().lines().skip_while(|line| !line.starts_with("connected")).for_each(|line| println!("{line}"));
    }
}
