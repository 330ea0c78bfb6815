//! MariaDB and Redis servers of the tests' own, each on a loopback address that no other socket uses.
//!
//! With `TEST_MYSQLD` set to the path of MySQL's `mysqld`, that is run in place of MariaDB. `TEST_REDIS_SERVER` does the
//! same for Redis, as with the path of `valkey-server`.

use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use mysql::prelude::Queryable;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::addresses::{free_address, free_address_on};
use super::eventually;

/// The servers' password. It has characters that mean something in a URL, to test their handling.
pub const PASSWORD: &str = "hunter2@:/?#";

/// A server's process. It can be killed and started again on the same address and files.
pub struct Process {
    pub address: SocketAddr,
    pub folder: TempDir,
    /// The program and its arguments.
    pub command: Vec<String>,
    child: Option<Child>,
}

pub struct Mysql {
    pub process: Process,
}

pub struct Redis {
    pub process: Process,
}

impl Process {
    pub fn new() -> Self {
        // The folder is not in the target folder, because the path of a Unix socket has to be short.
        Self { address: free_address(), folder: tempfile::tempdir().unwrap(), command: Vec::new(), child: None }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            _ = (child.kill(), child.wait());
        }
    }

    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    }

    pub fn start(&mut self, is_ready: impl Fn(&Self) -> bool) {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut command = program(&self.command[0]);
        command.args(&self.command[1..]).current_dir(self.folder.path());
        let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn();
        self.child = Some(child.unwrap_or_else(|error| panic!("{}: {error}; tests/run installs it", self.command[0])));
        let deadline = Instant::now() + Duration::from_secs(180);
        while !is_ready(self) {
            let is_running = self.child.as_mut().unwrap().try_wait().unwrap().is_none();
            let log = || fs::read_to_string(self.path("log")).unwrap();
            assert!(is_running && Instant::now() < deadline, "{} did not start:\n{}", self.command[0], log());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Kills the server when the test process ends, since one in a static is never dropped. A shell waits for its input
    /// to close, which that end does.
    fn end_with_the_tests(&self) {
        let (pid, script) = (self.pid().to_string(), r#"read -r _; kill -9 "$0"; rm -rf "$1""#);
        let mut watcher = Command::new("sh");
        watcher.args(["-c", script, &pid]).arg(self.folder.path()).stdout(Stdio::null()).stderr(Stdio::null());
        std::mem::forget(watcher.stdin(Stdio::piped()).spawn().unwrap());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Mysql {
    /// Returns the server that tests share. They may use a database on it, and do nothing else to it.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Mysql> = LazyLock::new(|| {
            let server = Mysql::new(&[]);
            server.process.end_with_the_tests();
            server
        });
        &SHARED
    }

    pub fn new(options: &[&str]) -> Self {
        let mut process = Process::new();
        let in_folder = |option: &str, name: &str| format!("--{option}={}", process.path(name).display());
        let user = nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap().name;
        let mut common = vec!["--no-defaults".into(), in_folder("datadir", "data"), in_folder("tmpdir", "")];
        common.extend([format!("--user={user}"), "--innodb-use-native-aio=0".into()]);
        let mysqld = std::env::var("TEST_MYSQLD").ok();
        let (installer, how) = match &mysqld {
            Some(mysqld) => (mysqld.as_str(), &["--initialize-insecure"][..]),
            None => (
                "mariadb-install-db",
                &["--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"][..],
            ),
        };
        succeed(program(installer).args(&common).args(how));

        let (host, port) = (process.address.ip(), process.address.port());
        let ours = [in_folder("socket", "socket"), format!("--bind-address={host}"), format!("--port={port}")];
        process.command = [mysqld.unwrap_or("mariadbd".into())].into_iter().chain(common).chain(ours).collect();
        let plain = ["--skip-name-resolve", "--loose-mysqlx=OFF", "--max-connections=500"];
        process.command.extend(plain.iter().chain(options).map(|option| option.to_string()));
        let mut server = Self { process };
        server.start();
        server.sql(&format!("CREATE USER app IDENTIFIED BY '{PASSWORD}'"));
        server
    }

    pub fn start(&mut self) {
        self.process.start(|process| connect_as_root(process).is_ok());
    }

    /// Makes an empty database, and returns its name. The user gets the rights that the manual asks for, and no more.
    pub fn database(&self) -> String {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("chat{}", COUNT.fetch_add(1, Relaxed));
        self.sql(&format!("CREATE DATABASE {name}; GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, INDEX, DROP ON {name}.* TO app"));
        name
    }

    pub fn url(&self, database: &str) -> String {
        url_at(self.process.address, database)
    }

    pub fn root(&self) -> mysql::Conn {
        connect_as_root(&self.process).unwrap()
    }

    /// Runs statements as root, and returns the first cell of each row.
    pub fn sql(&self, statements: &str) -> Vec<String> {
        let (mut root, mut cells) = (self.root(), Vec::new());
        let mut results = root.query_iter(statements).unwrap();
        while let Some(rows) = results.iter() {
            cells.extend(rows.map(|row| row.unwrap().get::<String, _>(0).unwrap()));
        }
        cells
    }

    /// Statements that replace a database's tables with these.
    pub fn dump(&self, database: &str) -> String {
        let mut command = program("mariadb-dump");
        command.args(["--no-defaults", "--user=root", "--skip-comments", "--hex-blob", database, "--socket"]);
        let dump = String::from_utf8(succeed(command.arg(self.process.path("socket")))).unwrap();
        // The first line is for the command-line client alone.
        dump.lines().filter(|line| !line.starts_with("/*M!999999")).collect::<Vec<_>>().join("\n").trim_end().into()
    }

    pub fn count(&self, table: &str) -> u64 {
        self.sql(&format!("SELECT COUNT(*) FROM {table}"))[0].parse().unwrap()
    }
}

impl Redis {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Redis> = LazyLock::new(|| {
            let server = Redis::new("");
            server.process.end_with_the_tests();
            server
        });
        &SHARED
    }

    /// Starts a server. `settings` are further lines of its configuration file, in which `$HOST` and `$PORT` stand
    /// for its address, and `$OTHER_PORT` for a free port.
    pub fn new(settings: &str) -> Self {
        Self::run(&[], &format!("save \"\"\nmasterauth \"{PASSWORD}\"\nrepl-diskless-sync-delay 0\n{settings}"))
    }

    /// Starts a sentinel that watches `master` under the name "main".
    pub fn sentinel(master: &Self) -> Self {
        let (host, port) = (master.process.address.ip(), master.process.address.port());
        let watch = format!("sentinel monitor main {host} {port} 1\nsentinel auth-pass main \"{PASSWORD}\"");
        let timing = "sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 3000";
        Self::run(&["--sentinel"], &format!("{watch}\n{timing}"))
    }

    pub fn start(&mut self) {
        self.process.start(|process| connect_to_redis(process).is_ok());
    }

    pub fn url(&self) -> String {
        format!("redis://:{PASSWORD}@{}/0", self.process.address)
    }

    pub fn command<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_command(words).unwrap()
    }

    pub fn try_command<T: redis::FromRedisValue>(&self, words: &[&str]) -> redis::RedisResult<T> {
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connect_to_redis(&self.process)?)
    }

    /// The replica gets all that there is now, and nothing more.
    pub(super) fn stop_replicating_to(&self, replica: &Self) {
        self.command::<u64>(&["WAIT", "1", "0"]);
        replica.command::<()>(&["CONFIG", "SET", "masterauth", "wrong"]);
        self.command::<()>(&["CLIENT", "KILL", "TYPE", "replica"]);
    }

    pub(super) fn await_promotion(&self) {
        // A sentinel ends all the replica's connections as it promotes it.
        eventually("the replica is promoted", || {
            self.try_command::<String>(&["INFO", "replication"]).is_ok_and(|info| info.contains("role:master"))
        });
    }

    fn run(arguments: &[&str], settings: &str) -> Self {
        let mut process = Process::new();
        let (host, port) = (process.address.ip(), process.address.port());
        let other_port = std::iter::repeat_with(|| free_address_on(host).port()).find(|&other| other != port).unwrap();
        let values =
            [("$PORT", port.to_string()), ("$OTHER_PORT", other_port.to_string()), ("$HOST", host.to_string())];
        let settings = values.iter().fold(settings.to_owned(), |text, (name, value)| text.replace(name, value));
        let server = std::env::var("TEST_REDIS_SERVER").unwrap_or("redis-server".into());
        let mut file = File::create(process.path("redis.conf")).unwrap();
        writeln!(file, "bind {host}\nport {port}\nunixsocket socket\nreplica-announce-ip {host}").unwrap();
        writeln!(file, "requirepass \"{PASSWORD}\"\n{settings}").unwrap();
        process.command =
            [server.as_str(), "./redis.conf"].iter().chain(arguments).map(|word| word.to_string()).collect();
        let mut server = Self { process };
        server.start();
        server
    }
}

pub fn url_at(address: SocketAddr, database: &str) -> String {
    format!("mysql://app:{PASSWORD}@{address}/{database}")
}

/// Makes a command that also finds programs in /usr/sbin. Debian keeps servers there, and an ordinary user's path lacks
/// it.
pub fn program(name: impl AsRef<Path>) -> Command {
    let mut command = Command::new(name.as_ref());
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap())).stdin(Stdio::null());
    command
}

/// The words to put before a command, so that it and all its threads run on `cpu`.
pub fn on_cpu(cpu: Option<usize>) -> Vec<String> {
    cpu.map_or_else(Vec::new, |cpu| vec!["taskset".into(), "--cpu-list".into(), cpu.to_string()])
}

/// Runs a command that must succeed, and returns its standard output.
pub fn succeed(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; tests/run installs it"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn connect_as_root(process: &Process) -> mysql::Result<mysql::Conn> {
    mysql::Conn::new(mysql::OptsBuilder::new().socket(process.path("socket").to_str()).user(Some("root")))
}

fn connect_to_redis(process: &Process) -> redis::RedisResult<redis::Connection> {
    let mut connection =
        redis::Client::open(format!("unix://{}", process.path("socket").display()))?.get_connection()?;
    redis::cmd("AUTH").arg(PASSWORD).exec(&mut connection).map(|()| connection)
}
