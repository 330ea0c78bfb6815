//! A `ringgate` process with a folder and a loopback address of its own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind::ConnectionRefused;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::faults::{self, Switches};
use super::{Mysql, eventually, own_host};

pub const API_KEY: &str = "a-key-for-the-tests-of-32-bytes-or-more";
pub const SECRET: &str = "a secret for the tests, of 32 bytes or more";

pub struct Gateway {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub switches: Switches,
    /// The program and its first arguments. Tests may put `prlimit` or the like in front.
    pub launcher: Vec<String>,
    variables: BTreeMap<String, String>,
    folder: TempDir,
    child: Option<Child>,
}

impl Gateway {
    /// Not started yet. It has three workers, so that connections move between shards, waits out a slow disk, and
    /// drains at once.
    ///
    /// `io` is that setting, or `mysql` for a new database on the shared MariaDB, with the shared Redis.
    pub fn new(io: &str) -> Self {
        if io == "mysql" {
            return Self::sharing(Mysql::shared().url(&Mysql::shared().database()));
        }
        ringgate_ring::host::raise_open_file_limit().unwrap();
        // The folder is on a real disk, and not in a temporary file system, so that syncs are real.
        let folder = tempfile::tempdir_in(crate::scratch_folder()).unwrap();
        let address = SocketAddr::new(own_host(), 0);
        let switches = Switches::create(&folder.path().join("switches"));
        let (launcher, variables) = (vec![crate::gateway_binary()], BTreeMap::new());
        let gateway = Self { address, admin: address, switches, launcher, variables, folder, child: None };
        gateway
            .set("io", io)
            .set("workers", "3")
            .set("auth.secret", SECRET)
            .set("auth.api_key", API_KEY)
            .set("store.timeout", "2m")
            .set("drain.duration", "0s")
    }

    pub fn on(mysql_url: String) -> Self {
        Self::new("auto").set("store.mysql", mysql_url)
    }

    pub fn set(self, key: &str, value: impl ToString) -> Self {
        self.variable(&variable_of(key), value)
    }

    pub fn setting(&self, key: &str) -> Option<String> {
        self.variables.get(&variable_of(key)).cloned()
    }

    pub fn unset(mut self, key: &str) -> Self {
        self.variables.remove(&variable_of(key));
        self
    }

    pub fn variable(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.insert(name.into(), value.to_string());
        self
    }

    /// Makes the switches and the `FAULT_` variables take effect.
    pub fn with_faults(self) -> Self {
        let switches = self.path("switches");
        self.variable("LD_PRELOAD", faults::LIBRARY.display()).variable("FAULT_SWITCHES", switches.display())
    }

    pub fn under(mut self, launcher: &[impl ToString]) -> Self {
        self.launcher.splice(0..0, launcher.iter().map(ToString::to_string));
        self
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    /// Returns once it is ready. Later starts use the same ports.
    pub fn start(&mut self) {
        assert!(self.try_start(), "the gateway did not start");
    }

    /// Starts the gateway, and returns true once it is ready, or false if it exits instead.
    pub fn try_start(&mut self) -> bool {
        assert!(self.child.is_none());
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let banner = File::create(self.path("banner")).unwrap();
        self.child = Some(self.command(&["serve"]).stdout(banner).stderr(log).spawn().unwrap());
        eventually("the gateway is ready", || {
            self.child.take_if(|child| child.try_wait().unwrap().is_some());
            self.child.is_none() || self.banner().contains("ringgate listen")
        });
        if self.child.is_none() {
            return false;
        }
        let banner = self.banner();
        let after = |label| banner.split_whitespace().skip_while(|word| *word != label).nth(1).unwrap();
        self.address = after("clients").parse().unwrap();
        self.admin = after("admin").rsplit('/').next().unwrap().parse().unwrap();
        true
    }

    /// Makes `child` the gateway's process, and returns the process that it had before.
    pub(super) fn adopt(&mut self, child: Child) -> Child {
        self.child.replace(child).unwrap()
    }

    /// `ringgate` with these arguments, in the gateway's folder and with its settings.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.beside(&self.launcher[0]);
        command.args(&self.launcher[1..]).args(arguments);
        command
    }

    pub fn beside(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("RINGGATE_LISTEN", self.address.to_string()).env("RINGGATE_ADMIN", self.admin.to_string());
        command.envs(&self.variables);
        command
    }

    /// Runs a command to its end: the exit code, standard output and standard error.
    pub fn run(&self, arguments: &[&str]) -> (i32, String, String) {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn is_stopped(&self) -> bool {
        let mut threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        threads.all(|thread| {
            fs::read_to_string(thread.unwrap().path().join("stat")).is_ok_and(|stat| stat.contains(") T "))
        })
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the gateway exits", || self.child.as_mut().unwrap().try_wait().unwrap().is_some());
        self.child.take().unwrap().wait().unwrap()
    }

    /// Returns once its port is closed. The kernel ends a ring, and the listener in it, after the process.
    pub fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.wait();
        let is_refused = || TcpStream::connect(self.address).is_err_and(|error| error.kind() == ConnectionRefused);
        eventually("the killed gateway's port is closed", is_refused);
    }

    pub fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        assert_eq!(self.wait().code(), Some(0));
    }

    /// Kills the gateway and starts it again at once, as a supervisor would. The new process may find its port still
    /// held.
    pub fn crash_and_restart(&mut self) {
        self.signal(Signal::SIGKILL);
        self.wait();
        self.start();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces one of the gateway's folders with a copy of another.
    pub fn copy(&self, from: &str, to: &str) {
        _ = fs::remove_dir_all(self.path(to));
        assert!(Command::new("cp").arg("-a").args([self.path(from), self.path(to)]).status().unwrap().success());
    }

    pub fn banner(&self) -> String {
        fs::read_to_string(self.path("banner")).unwrap()
    }

    /// Returns the log so far. The gateway writes it from a thread of its own, so it lags until the gateway has exited.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let text = self.get("/metrics").1;
        let samples = text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
        samples.map(|(series, value)| (series.into(), value.parse().unwrap())).collect()
    }

    pub fn metric(&self, series: &str) -> u64 {
        self.metrics()[series] as u64
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str, value: u64) {
        eventually(&format!("{series} is {value}"), || self.metric(series) == value);
    }

    /// Returns the name and the CPU time in nanoseconds of each thread.
    pub fn threads(&self) -> Vec<(String, u64)> {
        let describe = |thread: fs::DirEntry| {
            let read = |name| fs::read_to_string(thread.path().join(name)).ok();
            Some((read("comm")?.trim().to_owned(), read("schedstat")?.split(' ').next()?.parse().ok()?))
        };
        fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten().filter_map(describe).collect()
    }

    pub fn thread_cpu_ns(&self, name: &str) -> u64 {
        self.threads().iter().find(|(of, _)| of == name).unwrap().1
    }

    /// Returns once the thread of this name has used `cpu_ms` more of processor time.
    pub fn await_work(&self, name: &str, cpu_ms: u64) {
        let before_ns = self.thread_cpu_ns(name);
        eventually(&format!("the {name} works"), || self.thread_cpu_ns(name) > before_ns + cpu_ms * 1_000_000);
    }

    pub fn resident_bytes(&self) -> u64 {
        self.metric("process_resident_memory_bytes")
    }

    /// How many turns its shards take in a second, over a second or more. One that spins takes many thousands.
    pub fn turns_a_second(&self) -> u64 {
        let (started, before) = (Instant::now(), self.metric("ringgate_loop_lag_seconds_count"));
        std::thread::sleep(Duration::from_secs(1));
        let turns = self.metric("ringgate_loop_lag_seconds_count") - before;
        (turns as f64 / started.elapsed().as_secs_f64()) as u64
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let exited = self.child.take().and_then(|mut child| {
            let exited = child.try_wait().unwrap();
            _ = (child.kill(), child.wait());
            exited
        });
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("--- the gateway's log\n{}", &log[log.floor_char_boundary(log.len().saturating_sub(4000))..]);
        } else {
            assert!(exited.is_none() && !log.contains("panicked"), "the gateway died: {exited:?}\n{log}");
        }
    }
}

fn variable_of(key: &str) -> String {
    format!("RINGGATE_{}", key.replace('.', "__").to_uppercase())
}
