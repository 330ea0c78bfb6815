//! Three gateways on MariaDB, Redis and etcd.

use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{SIGSTOP, SIGTERM};
use ringgate_test_support::*;

use crate::common::{await_phase, gateway, print_table};
use crate::size::assert_target;
use crate::stores::tuned_mysql;

const CROWD: u64 = 30_000;
/// The most gateways in a list.
const LISTED: usize = 8;
const WATCH: Duration = Duration::from_secs(20);

struct Fleet {
    gateways: Vec<Gateway>,
    ipconfig: Ipconfig,
    etcd: Etcd,
    redis: Redis,
    mysql: Mysql,
    database: String,
}

impl Fleet {
    fn start(capacities: &[u64]) -> Self {
        let (mysql, redis, etcd) = (tuned_mysql(), Redis::new(""), Etcd::new());
        let (database, ipconfig) = (mysql.database(), Ipconfig::new(&etcd.url(), &[]));
        let member = |&capacity: &u64| {
            let gateway = gateway(capacity).set("store.mysql", mysql.url(&database)).set("store.redis", redis.url());
            gateway.set("cluster.etcd", etcd.url()).unset("drain.duration").started()
        };
        let gateways: Vec<_> = capacities.iter().map(member).collect();
        eventually("the list is whole", || listed_at(ipconfig.process.address).len() == gateways.len().min(LISTED));
        Self { gateways, ipconfig, etcd, redis, mysql, database }
    }

    fn load(&self, arguments: &str) -> Load {
        let load = Load::start(&self.gateways[0], &format!("{arguments} --discover {}", self.ipconfig.url()));
        await_phase(&load, "running");
        load
    }

    /// Seconds of CPU so far: of the gateways, their reading of each other's commits, MariaDB, Redis and etcd.
    fn cpu_seconds(&self) -> [f64; 5] {
        let of_gateways = self.gateways.iter().map(|gateway| gateway.metrics()["process_cpu_seconds_total"]).sum();
        let catching_up = self.gateways.iter().map(|gateway| gateway.thread_cpu_ns("catch-up") as f64 / 1e9).sum();
        let [mysql, redis, etcd] =
            [&self.mysql.process, &self.redis.process, &self.etcd.process].map(Process::cpu_seconds);
        [of_gateways, catching_up, mysql, redis, etcd]
    }

    fn print_cost(&self, scenario: &str, rate: u32) {
        let mut load = self.load(&format!("{scenario} --connections 9000 --rate {rate} --duration 30s"));
        sleep(Duration::from_secs(5));
        let before = self.cpu_seconds();
        sleep(WATCH);
        let (after, count) = (self.cpu_seconds(), f64::from(rate) * WATCH.as_secs_f64());
        let [gateways, catching_up, mysql, redis, etcd] =
            std::array::from_fn(|at| (after[at] - before[at]) * 1e6 / count);
        let latency = load.succeed()["latency_us"].take();
        println!(
            "{scenario} at {rate}/s on {}: µs each: gateways {gateways:.0} (catching up {catching_up:.1}), MariaDB {mysql:.0}, \
             Redis {redis:.1}, etcd {etcd:.1}; latency in µs {latency}",
            self.gateways.len()
        );
    }

    fn redis_bytes(&self) -> u64 {
        self.redis.command::<redis::InfoDict>(&["INFO", "memory"]).get("used_memory").unwrap()
    }
}

pub fn balance() {
    let capacities = [CROWD / 2, CROWD / 2, CROWD];
    let mut fleet = Fleet::start(&capacities);
    let (empty_bytes, rate) = (fleet.redis_bytes(), CROWD / 4);
    let mut load = fleet.load(&format!("hold --connections {CROWD} --connect-rate {rate} --duration 2s"));
    println!("a route takes {} B in Redis", (fleet.redis_bytes() - empty_bytes) / CROWD);
    let report = print_table(&mut load);
    assert_target(report["login_s"].as_f64() <= Some(5.0), "all arrive within five seconds");
    for (gateway, capacity) in fleet.gateways.iter().zip(capacities) {
        let held = report["gateways"][gateway.address.to_string()].as_f64().unwrap();
        let off = held / (CROWD * capacity / capacities.iter().sum::<u64>()) as f64 - 1.0;
        println!("the gateway for {capacity} holds {held}, {:+.1}% off its share", off * 100.0);
        assert_target(off.abs() <= 0.15, "each within 15% of its share");
    }

    let _clients = fleet.load("hold --connections 3000 --duration 1m");
    let ports = [fleet.ipconfig.process.address, fleet.gateways[0].address];
    let time_to_leave = |address| {
        let started = Instant::now();
        eventually("it has left", || ports.iter().all(|port| !listed_at(*port).contains(&address)));
        started.elapsed()
    };
    fleet.gateways[1].signal(SIGTERM);
    let draining = time_to_leave(fleet.gateways[1].address);
    fleet.gateways[2].kill();
    let killed = time_to_leave(fleet.gateways[2].address);
    println!("a draining gateway leaves the others' lists in {draining:.0?}, and a killed one in {killed:.1?}");
    assert_target(draining.as_secs() < 1 && killed.as_secs() < 10, "gone within 1 s and 10 s");
    fleet.gateways[1].kill();
}

pub fn cost() {
    for count in [1, 3, 12] {
        let fleet = Fleet::start(&vec![10_000; count]);
        fleet.print_cost("chat", 3000);
        let sizes = format!(
            "ANALYZE TABLE {0}.im_message_send, {0}.im_message_receive;
             SELECT SUM(data_length + index_length) FROM information_schema.tables
             WHERE table_schema = '{0}' AND table_name LIKE 'im_message_%'",
            fleet.database
        );
        let bytes: u64 = fleet.mysql.sql(&sizes).last().unwrap().parse().unwrap();
        let messages = fleet.mysql.count(&format!("{}.im_message_send", fleet.database));
        println!(
            "a message takes {} B in MariaDB, and {} B in Redis",
            bytes / messages,
            fleet.redis_bytes() / messages
        );
        if count == 3 {
            fleet.print_cost("signal", 10_000);
            let mut load = fleet.load("chat --connections 9000 --rate 1000 --duration 20s");
            fleet.redis.process.signal(SIGSTOP);
            let latency = load.succeed()["latency_us"].take();
            println!("chat at 1000/s with Redis frozen: latency in µs {latency}");
            assert_target(latency["max"].as_u64() < Some(3_000_000), "every message within 3 s without Redis");
        }
    }
}
