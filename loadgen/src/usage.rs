//! The CPU time and the memory of a process on this host.

use std::time::{Duration, Instant};

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use ringgate_config::values;
use ringgate_ring::host::numbers_in;

#[derive(Clone, Copy)]
pub struct Process(Pid);

/// Measures a process's CPU time from the moment at which the meter is made.
pub struct Meter {
    started: Instant,
    own_cpu: Option<Duration>,
    server: Option<(Process, Duration)>,
}

impl Meter {
    pub fn start(server: Option<Process>) -> Self {
        let server = server.and_then(|server| Some((server, server.cpu()?)));
        Self { started: Instant::now(), own_cpu: Process(Pid::this()).cpu(), server }
    }

    pub fn own_cores(&self) -> f64 {
        let used = Process(Pid::this()).cpu().zip(self.own_cpu).map_or(Duration::ZERO, |(now, then)| now - then);
        used.div_duration_f64(self.started.elapsed())
    }

    pub fn server_cpu(&self) -> Option<Duration> {
        self.server.and_then(|(server, then)| server.cpu()?.checked_sub(then))
    }
}

impl Process {
    pub fn parse(text: &str) -> Result<Self, String> {
        let process = Self(Pid::from_raw(values::number(1..=i32::MAX)(text)?));
        let is_there = process.cpu().is_some() && process.resident_bytes().is_some();
        if is_there { Ok(process) } else { Err("no such process runs on this host".into()) }
    }

    /// Returns the CPU time of all the process's threads, in the kernel too, or `None` once it has ended.
    fn cpu(self) -> Option<Duration> {
        // The process's CPU clock is used, because the counts in /proc are only in ticks of 10 ms.
        clock_getcpuclockid(self.0).and_then(|clock| clock.now()).ok().map(Duration::from)
    }

    pub fn resident_bytes(self) -> Option<u64> {
        numbers_in(&format!("/proc/{}/status", self.0), "VmRSS:").first().map(|kib| kib * 1024)
    }
}
