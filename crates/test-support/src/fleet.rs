//! etcd, `ringgate ipconfig`, and the servers of a whole fleet.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use super::{
    Gateway, Mysql, PASSWORD, PATIENCE, Process, Redis, escaped, eventually, free_address, pluck, program, succeed,
};

pub struct Etcd {
    pub process: Process,
    /// What `etcdctl` needs to reach it.
    pub access: Vec<String>,
}

pub struct Ipconfig {
    pub process: Process,
}

/// A master, its replica and a sentinel.
pub struct Replicated {
    pub master: Redis,
    pub replica: Redis,
    sentinel: Redis,
}

impl Etcd {
    pub fn new() -> Self {
        Self::with("http", &[], &[])
    }

    /// Starts etcd with `options`. `access` has the options that `etcdctl` needs to reach it.
    pub fn with(scheme: &str, options: &[String], access: &[String]) -> Self {
        let mut process = Process::new();
        let (clients, peers) = (format!("{scheme}://{}", process.address), format!("http://{}", free_address()));
        let common = format!(
            "etcd --data-dir data --listen-client-urls {clients} --advertise-client-urls {clients} \
             --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster default={peers} \
             --heartbeat-interval 20 --election-timeout 200 --bcrypt-cost 4"
        );
        process.command = common.split(' ').map(Into::into).chain(options.iter().cloned()).collect();
        let mut etcd = Self { process, access: [&[format!("--endpoints={clients}")], access].concat() };
        etcd.start();
        etcd
    }

    pub fn start(&mut self) {
        let access = &self.access;
        self.process.start(|process| {
            TcpStream::connect(process.address).is_ok()
                && program("etcdctl").args(access).args(["get", "x"]).output().unwrap().status.success()
        });
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.process.address)
    }

    /// Runs `etcdctl` with `words`, which are split at spaces, and returns its output.
    pub fn control(&self, words: &str) -> String {
        let mut command = program("etcdctl");
        String::from_utf8(succeed(command.args(&self.access).arg("--command-timeout=1m").args(words.split(' '))))
            .unwrap()
    }

    /// Forgets all history, as its automatic compaction does.
    pub fn compact(&self) {
        let answer: Value = serde_json::from_str(&self.control("put tick tock --write-out=json")).unwrap();
        self.control(&format!("compact {}", answer["header"]["revision"]));
    }
}

impl Ipconfig {
    /// Starts `ringgate ipconfig`. Each of `variables` is written `NAME=VALUE`.
    pub fn new(etcd_urls: &str, variables: &[String]) -> Self {
        let mut process = Process::new();
        let command = [crate::gateway_binary(), "ipconfig".into(), format!("--listen={}", process.address)];
        process.command =
            [&["env".into(), format!("RINGGATE_CLUSTER__ETCD={etcd_urls}")], variables, &command].concat();
        process.start(|process| TcpStream::connect(process.address).is_ok());
        Self { process }
    }

    pub fn url(&self) -> String {
        format!("http://{}/v1/gateways", self.process.address)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.process.path("log")).unwrap()
    }
}

impl Replicated {
    pub fn new() -> Self {
        let master = Redis::new("");
        let replica =
            Redis::new(&format!("replicaof {} {}", master.process.address.ip(), master.process.address.port()));
        eventually("it replicates", || {
            replica.command::<String>(&["INFO", "replication"]).contains("master_link_status:up")
        });
        let sentinel = Redis::sentinel(&master);
        eventually("the sentinel has seen it", || {
            sentinel.command::<Vec<Vec<String>>>(&["SENTINEL", "REPLICAS", "main"]).concat().contains(&"ok".into())
        });
        Self { master, replica, sentinel }
    }

    /// Returns the URL for `store.redis`. Its first sentinel is dead, so that a gateway has to try the next.
    pub fn url(&self) -> String {
        let (alive, password) = (self.sentinel.process.address, escaped(PASSWORD));
        format!("redis+sentinel://:{PASSWORD}@{}:1,{alive}/main?sentinel_password={password}", alive.ip())
    }

    /// The replica gets all that there is now, and nothing more. Promoting it works only for some seconds.
    pub fn stop_replicating(&self) {
        self.master.stop_replicating_to(&self.replica);
    }

    pub fn fail_over(&mut self) {
        self.master.process.kill();
        self.replica.await_promotion();
    }
}

impl Gateway {
    /// Makes a gateway on this database and the shared Redis, so that others can join it.
    pub fn sharing(mysql_url: String) -> Self {
        Self::on(mysql_url).set("store.redis", Redis::shared().url())
    }

    /// Makes a new database on the shared server, and `N` gateways on it that are not started yet.
    pub fn fleet<const N: usize>() -> (String, [Self; N]) {
        let database = Mysql::shared().database();
        let gateways = [(); N].map(|()| Self::sharing(Mysql::shared().url(&database)));
        (database, gateways)
    }
}

/// The head and the body of the answer on a client port. `line` is a method and a path.
pub fn ask_port(address: SocketAddr, line: &str, host: &str) -> (String, String) {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("{line} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    socket2::SockRef::from(&stream).set_linger(Some(std::time::Duration::ZERO)).unwrap();
    answer.split_once("\r\n\r\n").map(|(head, body)| (head.into(), body.into())).unwrap()
}

/// Returns the gateways that `address` lists, best first. There are none if it refuses.
pub fn listed_at(address: SocketAddr) -> Vec<SocketAddr> {
    let list: Value = serde_json::from_str(&ask_port(address, "GET /v1/gateways", "fleet").1).unwrap();
    pluck(list["gateways"].as_array().into_iter().flatten(), "/address")
        .iter()
        .map(|one| one.parse().unwrap())
        .collect()
}

pub fn lists<'a>(address: SocketAddr, gateways: impl IntoIterator<Item = &'a Gateway>) -> bool {
    BTreeSet::from_iter(listed_at(address)) == gateways.into_iter().map(|gateway| gateway.address).collect()
}

#[track_caller]
pub fn await_list<'a>(address: SocketAddr, gateways: impl IntoIterator<Item = &'a Gateway> + Clone) {
    eventually("the right gateways are listed", || lists(address, gateways.clone()));
}
