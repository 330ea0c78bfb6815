//! The standard `process_` series, read from `/proc` at each scrape. One that cannot be read is left out.

use std::{fmt, fs};

use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{SysconfVar, sysconf};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

#[derive(Debug)]
pub struct Process;

impl Collector for Process {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let stat = fs::read_to_string("/proc/self/stat").unwrap_or_default();
        // Numbered as in proc_pid_stat(5). The second field is the command's name, which may hold anything.
        let field = |number: usize| stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse::<u64>().ok();
        let seconds = |ticks: u64| Some(ticks as f64 / system_value(SysconfVar::CLK_TCK)? as f64);
        let mut emit = |name, help, metric: &dyn EncodeMetric| {
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
        };

        if let Some(cpu) = field(14).zip(field(15)).and_then(|(user, system)| seconds(user + system)) {
            emit("process_cpu_seconds", "User and system CPU time spent.", &ConstCounter::new(cpu))?;
        }
        let resident = field(24).zip(system_value(SysconfVar::PAGE_SIZE)).map(|(pages, bytes)| pages * bytes);
        let started = boot_time_s().zip(field(22).and_then(seconds)).map(|(boot, since)| boot + since as u64);
        let max_fds = getrlimit(Resource::RLIMIT_NOFILE).ok().map(|(soft, _)| soft);
        let gauges = [
            ("process_resident_memory_bytes", "Resident memory.", resident),
            ("process_virtual_memory_bytes", "Virtual memory.", field(23)),
            ("process_threads", "Threads.", field(20)),
            ("process_start_time_seconds", "When the process started, in Unix time.", started),
            ("process_open_fds", "Open descriptors, without those in ring file tables.", open_descriptors()),
            ("process_max_fds", "The open-file limit.", max_fds),
        ];
        gauges.into_iter().try_for_each(|(name, help, value)| {
            value.map_or(Ok(()), |value| emit(name, help, &ConstGauge::new(value as i64)))
        })
    }
}

fn system_value(name: SysconfVar) -> Option<u64> {
    sysconf(name).ok()??.try_into().ok()
}

fn boot_time_s() -> Option<u64> {
    ringgate_ring::host::numbers_in("/proc/stat", "btime ").pop()
}

/// Since Linux 6.2 the folder's size is the count. Before, the only way is to list it.
fn open_descriptors() -> Option<u64> {
    match fs::metadata("/proc/self/fd").ok()?.len() {
        0 => Some(fs::read_dir("/proc/self/fd").ok()?.count() as u64),
        count => Some(count),
    }
}
