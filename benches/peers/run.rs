//! One workload on one fresh server, and what came of it.

use std::panic::{self, AssertUnwindSafe};
use std::thread::sleep;
use std::time::{Duration, Instant};

use ringgate_test_support::{Certificates, Load, PATIENCE};
use serde_json::Value;

use crate::servers::Server;
use crate::workloads::{Size, Workload};

/// A server that has lost messages would otherwise be waited for half a minute.
const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_RUN: Duration = Duration::from_mins(3);
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// The load generator counts as saturated when it uses more than this share of its core's time.
const BUSY_SHARE: f64 = 0.95;
const CLOSING_PATIENCE: Duration = Duration::from_secs(5);
/// The number of sockets that the host's other programs may open during a run.
const OTHER_SOCKETS: u64 = 100;

#[derive(serde::Serialize)]
pub struct Run {
    pub workload: &'static str,
    pub server: Server,
    arguments: String,
    /// What was lost or went wrong.
    pub fault: Option<String>,
    /// The load generator's CPU time until all clients were logged in. Its report tells only of the time after.
    login_cpu_s: Option<f64>,
    /// The load generator's JSON, or null.
    pub report: Value,
}

#[derive(Clone, Copy)]
pub enum Phase {
    LoggingIn,
    Idling,
    Sending,
}

/// The CPUs of the server and of the load generator. They are the same on a host with only one.
#[derive(Clone, Copy)]
pub struct Cpus {
    pub server: usize,
    pub load: usize,
}

impl Cpus {
    /// Chooses the two CPUs that are furthest apart, since neighbours may be threads of one core.
    pub fn choose() -> Self {
        let allowed = ringgate_ring::host::allowed_cpus().unwrap();
        Self { server: allowed[0], load: allowed[allowed.len() - 1] }
    }
}

impl Run {
    /// Runs a workload. It returns whatever happens to the server, so that one server's failure costs no other its
    /// figures.
    pub fn perform(workload: &Workload, server: Server, size: Size, cpus: Cpus) -> Self {
        let (arguments, sockets_before) = (workload.arguments(server, size), sockets());
        let mut run =
            Self { workload: workload.name, server, arguments, fault: None, login_cpu_s: None, report: Value::Null };
        if let Err(panic) = panic::catch_unwind(AssertUnwindSafe(|| run.drive(size, cpus, workload.is_pinned))) {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            run.fault = Some(message.and_then(|message| message.lines().next()).unwrap_or("it failed").into());
        }
        // The kernel closes a ring's sockets after its process is gone, which would take from the next run.
        let deadline = Instant::now() + CLOSING_PATIENCE;
        while size == Size::Full && sockets() > sockets_before + OTHER_SOCKETS && Instant::now() < deadline {
            sleep(LOOK_INTERVAL);
        }
        run
    }

    /// Returns a number from the report, or `None` unless all clients stayed: a server that has shed some has an easier
    /// job.
    pub fn number(&self, pointer: &str) -> Option<f64> {
        self.report.pointer(pointer)?.as_f64().filter(|_| self.report["connected"] == self.report["connections"])
    }

    /// Whether the load generator was the bottleneck in this phase.
    pub fn was_held_back(&self, phase: Phase) -> bool {
        match phase {
            Phase::LoggingIn => {
                self.login_cpu_s.zip(self.number("/login_s")).is_some_and(|(cpu_s, s)| cpu_s >= BUSY_SHARE * s)
            }
            Phase::Idling => false,
            Phase::Sending => self.report["generator"]["was_bottleneck"] == true,
        }
    }

    fn drive(&mut self, size: Size, cpus: Cpus, is_pinned: bool) {
        let tls = self.server.has_tls.then(|| Certificates::with_key("DNS:localhost", Certificates::P_256));
        let running = self.server.start(is_pinned.then_some(cpus.server), tls.as_ref());
        let timeout_s = if size == Size::Full { TIMEOUT } else { PATIENCE }.as_secs();
        let mut arguments = format!("{} --timeout {timeout_s}s --pid {}", self.arguments, running.pid());
        if let Some(certificates) = &tls {
            // The load generator trusts the certificate that its settings name.
            let [cert, key, settings] = ["server.pem", "server.key", "load.toml"].map(|name| certificates.path(name));
            std::fs::write(&settings, format!("tls.cert = {cert:?}\ntls.key = {key:?}\n")).unwrap();
            arguments += &format!(" --config {settings}");
        }
        let (mut load, started) =
            (Load::aim(running.address(), &running.folder(), cpus.load, &arguments), Instant::now());
        while load.is_running() {
            assert!(started.elapsed() < LONGEST_RUN, "the load did not end within {LONGEST_RUN:?}");
            if self.login_cpu_s.is_none() && load.output().contains("s running: ") {
                self.login_cpu_s = load.cpu().map(|cpu| cpu.as_secs_f64());
            }
            sleep(LOOK_INTERVAL);
        }
        let (code, mut report) = load.finish();
        if let Some(delivered) = report["delivered"].as_f64() {
            report["busiest_thread_us_each"] = (busiest_thread_us(running.pid()) / delivered).into();
        }
        // On a busy host, no step of a tiny search need keep its p99.
        let is_only_slow = size == Size::Tiny && report["capacity_per_s"] == 0;
        self.fault = (code != 0 && !is_only_slow).then(|| describe_fault(&report, &load.output()));
        self.report = report;
    }
}

/// Returns the servers that were run, in the order of the columns.
pub fn servers_of(runs: &[Run]) -> Vec<Server> {
    let mut servers: Vec<Server> = Vec::new();
    for run in runs {
        if !servers.contains(&run.server) {
            servers.push(run.server);
        }
    }
    servers.sort_by_key(|server| (server.kind as u8, *server != Server::RINGGATE_TLS, server.label()));
    servers
}

/// Returns the CPU time of the process's busiest thread that is not a shard.
fn busiest_thread_us(pid: u32) -> f64 {
    let cpu_ns = |thread: std::fs::DirEntry| {
        let read = |name| std::fs::read_to_string(thread.path().join(name)).ok();
        read("comm").filter(|name| !name.starts_with("shard-"))?;
        read("schedstat")?.split(' ').next()?.parse::<u64>().ok()
    };
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.filter_map(cpu_ns).max().unwrap_or(0) as f64 / 1000.0
}

fn describe_fault(report: &Value, output: &str) -> String {
    let counts = ["lost", "duplicated", "reordered", "errors"].into_iter();
    let counts = counts.filter(|name| report[name].as_u64() > Some(0)).map(|name| format!("{} {name}", report[name]));
    let mut parts: Vec<_> = counts.collect();
    if report["connected"] != report["connections"] {
        parts.push(format!("{} of {} connected", report["connected"], report["connections"]));
    }
    parts.extend(report["notes"].as_object().into_iter().flatten().map(|(what, times)| format!("{times} × {what}")));
    if parts.is_empty() {
        parts.extend(output.lines().filter(|line| !line.is_empty()).rev().take(3).map(str::to_owned));
        parts.reverse();
    }
    parts.join("; ")
}

/// Returns how many sockets the host has open.
fn sockets() -> u64 {
    let text = std::fs::read_to_string("/proc/net/sockstat").unwrap();
    text.split_whitespace().skip_while(|word| *word != "used").nth(1).unwrap().parse().unwrap()
}
