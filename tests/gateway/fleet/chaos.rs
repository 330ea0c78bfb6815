//! Chat, delayed messages and ids on three gateways, through every kind of failure. `tests/fleet` runs the long form.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::*;
use crate::chaos::setting;

const KINDS: [&str; 3] = ["snowflake", "segment/orders", "sequence/ana"];

enum FleetRedis {
    Replicated(Box<Replicated>),
    Cluster(RedisCluster),
}

impl FleetRedis {
    fn url(&self) -> String {
        match self {
            Self::Replicated(redis) => redis.url(),
            Self::Cluster(cluster) => cluster.url(),
        }
    }

    /// Leaves a replica a second behind its master.
    fn fall_behind(&self) {
        match self {
            Self::Replicated(redis) => redis.stop_replicating(),
            Self::Cluster(cluster) => cluster.stop_replicating(),
        }
        sleep(Duration::from_secs(1));
    }

    fn fail_over(&mut self) {
        match self {
            Self::Replicated(redis) => redis.fail_over(),
            Self::Cluster(cluster) => cluster.fail_over(),
        }
    }
}

/// What the backend has been given.
#[derive(Default)]
struct Work {
    delayed: u64,
    ids: [Vec<u64>; KINDS.len()],
}

#[test]
fn three_gateways_lose_and_repeat_nothing_through_a_kill_a_rolling_restart_a_failover_and_an_outage() {
    let (connections, rate, drain_s, outage_s) = (
        setting("FLEET_CONNECTIONS", 300),
        setting("FLEET_RATE", 100),
        setting("FLEET_DRAIN_SECONDS", 1),
        setting("FLEET_OUTAGE_SECONDS", 7),
    );
    let (mysql, mut etcd) = (Mysql::new(&["--innodb-buffer-pool-size=2G"]), Etcd::new());
    let mut redis = match setting("FLEET_REDIS_CLUSTER", 0) {
        0 => FleetRedis::Replicated(Replicated::new().into()),
        _ => FleetRedis::Cluster(RedisCluster::new("")),
    };
    let (database, ipconfig) = (mysql.database(), Ipconfig::new(&etcd.url(), &[]));
    let member = |()| {
        let gateway = Gateway::on(mysql.url(&database)).set("store.redis", redis.url()).set("cluster.etcd", etcd.url());
        let gateway = gateway.set("max_connections", connections + 1).set("drain.duration", format!("{drain_s}s"));
        gateway.unset("workers").unset("store.timeout")
    };
    let mut gateways = started([(); 3].map(member));
    await_list(ipconfig.process.address, &gateways);
    let arguments = format!("chat --connections {connections} --rate {rate} --duration 1h --timeout 3m");
    let mut load = Load::start(&gateways[0], &format!("{arguments} --discover {}", ipconfig.url()));
    eventually("it is running", || load.output().contains("s running: "));

    let (began, admins, is_done) = (Instant::now(), gateways.each_ref().map(|one| one.admin), AtomicBool::new(false));
    let settle = |after: &str, gateways: &[Gateway]| {
        let sum = |series| gateways.iter().map(|gateway| gateway.metric(series)).sum::<u64>();
        eventually("all are connected", || sum("ringgate_connections") == connections);
        let stored = sum("ringgate_messages_stored_total");
        eventually("messages flow", || sum("ringgate_messages_stored_total") > stored + rate);
        let held = gateways.iter().map(|gateway| gateway.metric("ringgate_connections"));
        println!("{:>4} s  {after}: {:?}", began.elapsed().as_secs(), held.collect::<Vec<_>>());
    };
    let work = std::thread::scope(|scope| {
        let backend = scope.spawn(|| work_until(&is_done, admins));
        let finish = OnDrop(|| is_done.store(true, SeqCst));
        settle("connected", &gateways);

        gateways[0].kill();
        settle("one killed", &gateways[1..]);
        gateways[0].start();
        for index in [1, 2, 0] {
            await_list(ipconfig.process.address, &gateways);
            gateways[index].stop();
            gateways[index].start();
            settle("one restarted", &gateways);
        }

        if let FleetRedis::Cluster(cluster) = &redis {
            cluster.move_slots(&Vec::from_iter(6000..6200), 1, 2, || settle("200 slots are moving", &gateways));
        }
        redis.fall_behind();
        let resets = gateways.each_ref().map(|gateway| gateway.metric(RESETS));
        redis.fail_over();
        eventually("all have new terms", || {
            gateways.iter().zip(resets).all(|(one, before)| one.metric(RESETS) > before)
        });
        settle("Redis failed over", &gateways);

        await_list(ipconfig.process.address, &gateways);
        etcd.process.kill();
        sleep(Duration::from_secs(outage_s));
        settle("without etcd", &gateways);
        etcd.start();
        gateways.iter().for_each(|gateway| gateway.await_metric("ringgate_etcd_up", 1));
        await_list(ipconfig.process.address, &gateways);
        drop(finish);
        backend.join().unwrap()
    });

    load.interrupt();
    load.finish();
    load.output().lines().skip_while(|line| !line.starts_with("connected")).for_each(|line| println!("{line}"));
    assert!(load.succeed()["reconnects"].as_u64() >= Some(connections));
    eventually("no delayed message waits", || gateways[0].fetch("/v1/tasks?state=waiting")["tasks"] == json!([]));
    let mut texts = pluck(&gateways[1].events("later"), "/message/text");
    texts.sort_by_key(|text| text.parse::<u64>().unwrap());
    assert_eq!(texts, (0..work.delayed).map(number).collect::<Vec<_>>());
    let stored = mysql.sql(&format!("SELECT msg_id FROM {database}.im_message_send"));
    let snowflakes: Vec<_> = stored.iter().map(|id| id.parse().unwrap()).chain(work.ids[0].iter().copied()).collect();
    assert!([&snowflakes, &work.ids[1]].iter().all(|ids| BTreeSet::from_iter(*ids).len() == ids.len()));
    assert!(work.delayed > 0 && work.ids[2].is_sorted_by(|one, next| one < next));
    println!(
        "delayed messages, each stored once: {}; ids of each kind, none twice: {}",
        work.delayed,
        work.ids[0].len()
    );
}

/// As a backend behind a load balancer does: any gateway, and another if that fails.
fn work_until(is_done: &AtomicBool, admins: [std::net::SocketAddr; 3]) -> Work {
    let insist = |line: &str, headers: &str, body: &str| {
        let (headers, mut answer) = (format!("Authorization: Bearer {API_KEY}\r\n{headers}"), None);
        eventually(&format!("{line} succeeds"), || {
            answer = try_http(admins[fastrand::usize(..admins.len())], line, &headers, body.as_bytes());
            answer.as_ref().is_some_and(|(status, _)| *status == 200)
        });
        serde_json::from_str::<Value>(&answer.unwrap().1).unwrap()
    };
    let mut work = Work::default();
    while !is_done.load(SeqCst) {
        let message = json!({"to": "user:later", "text": number(work.delayed), "delay_ms": fastrand::u64(1..4000)});
        insist("POST /v1/messages", &format!("Idempotency-Key: {}\r\n", work.delayed), &message.to_string());
        work.delayed += 1;
        for (kind, ids) in KINDS.iter().zip(&mut work.ids) {
            let answer = insist(&format!("POST /v1/ids/{kind}?count=100"), "", "");
            ids.extend(answer["ids"].as_array().unwrap().iter().map(digits));
        }
        sleep(Duration::from_millis(20));
    }
    work
}

/// So that a failure does not leave the backend's thread running.
struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
