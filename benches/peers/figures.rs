//! The figures that are read from the runs, and their medians over repeats.

use crate::run::{Phase, Run};
use crate::servers::Server;
use crate::workloads::{self, Workload};

pub struct Figure {
    /// Figures with one title are comparable, and differ in `variant`.
    pub title: &'static str,
    pub variant: Option<&'static str>,
    pub workload: &'static Workload,
    /// The JSON pointer to the figure in the load generator's report.
    pub pointer: &'static str,
    pub unit: Unit,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Bytes,
    Microseconds,
    PerSecond,
}

/// One figure of one server.
pub struct Cell {
    /// The value of each run, in rising order. It is empty if every run failed.
    values: Vec<f64>,
    /// The load generator was the bottleneck in a run, so the server may be better than this.
    pub was_held_back: bool,
    pub has_faults: bool,
}

pub const ALL: [&Figure; 13] = [
    &MEMORY,
    &MEMORY_WS,
    &LOGINS,
    &CPU,
    &P99,
    &HIGHEST,
    &PIPELINED,
    &FAN_OUT,
    &FAN_OUT_STORED,
    &STORED,
    &STORED_WITH_CONSUMERS,
    &BUSIEST_THREAD,
    &QUIET,
];

pub const MEMORY: Figure =
    Figure::new("A. Memory for an idle connection", &workloads::IDLE, "/server/bytes_per_connection", Unit::Bytes)
        .during(Phase::Idling);
pub const MEMORY_WS: Figure = MEMORY.variant("WebSocket", &workloads::IDLE_WS);
pub const LOGINS: Figure =
    Figure::new("A. Logins", &workloads::IDLE, "/logins_per_s", Unit::PerSecond).during(Phase::LoggingIn);
pub const CPU: Figure =
    Figure::new("B. CPU for a signal, at 20,000/s", &workloads::PACED, "/server/cpu_us_each", Unit::Microseconds);
pub const P99: Figure =
    Figure::new("B. Latency at p99, at 20,000/s", &workloads::PACED, "/latency_us/p99", Unit::Microseconds);
pub const HIGHEST: Figure =
    Figure::new("B. Highest rate within 20 ms at p99", &workloads::HIGHEST, "/capacity_per_s", Unit::PerSecond);
pub const PIPELINED: Figure =
    Figure::new("C. Pipelined signals", &workloads::PIPELINED, "/delivered_per_s", Unit::PerSecond);
pub const FAN_OUT: Figure =
    Figure::new("D. Deliveries to subscribers", &workloads::FAN_OUT, "/deliveries_per_s", Unit::PerSecond);
pub const FAN_OUT_STORED: Figure = FAN_OUT.variant("stored", &workloads::FAN_OUT_STORED);
pub const STORED: Figure =
    Figure::new("E. Stored, acked and delivered", &workloads::STORED, "/delivered_per_s", Unit::PerSecond);
pub const STORED_WITH_CONSUMERS: Figure = STORED.variant("a consumer per user", &workloads::STORED_WITH_CONSUMERS);
pub const BUSIEST_THREAD: Figure = Figure::new(
    "E. Busiest store thread, a message",
    &workloads::THREADS,
    "/busiest_thread_us_each",
    Unit::Microseconds,
);
pub const QUIET: Figure =
    Figure::new("E. A lone message, at p50", &workloads::QUIET, "/latency_us/p50", Unit::Microseconds);

impl Figure {
    const fn new(title: &'static str, workload: &'static Workload, pointer: &'static str, unit: Unit) -> Self {
        Self { title, variant: None, workload, pointer, unit, phase: Phase::Sending }
    }

    const fn during(self, phase: Phase) -> Self {
        Self { phase, ..self }
    }

    const fn variant(self, name: &'static str, workload: &'static Workload) -> Self {
        Self { variant: Some(name), workload, ..self }
    }

    /// `text`, followed by the variant if there is one.
    pub fn qualify(&self, text: &str) -> String {
        self.variant.map_or_else(|| text.into(), |variant| format!("{text}, {variant}"))
    }

    /// Collects this figure from a server's runs. Returns `None` if the server was not run.
    pub fn cell(&self, server: Server, runs: &[Run]) -> Option<Cell> {
        let runs: Vec<_> =
            runs.iter().filter(|run| run.workload == self.workload.name && run.server == server).collect();
        let mut values: Vec<_> = runs.iter().filter_map(|run| run.number(self.pointer)).collect();
        values.sort_by(f64::total_cmp);
        (!runs.is_empty()).then(|| Cell {
            values,
            was_held_back: runs.iter().any(|run| run.was_held_back(self.phase)),
            has_faults: runs.iter().any(|run| run.fault.is_some()),
        })
    }
}

impl Unit {
    pub fn more_is_better(self) -> bool {
        self == Self::PerSecond
    }

    pub fn show(self, value: f64) -> String {
        let suffix = match self {
            Self::Bytes => " B",
            Self::Microseconds => " µs",
            Self::PerSecond => "/s",
        };
        three_digits(value) + suffix
    }
}

impl Cell {
    pub const HELD_BACK: &str = "†";
    pub const FAULTS: &str = "‡";

    pub fn median(&self) -> Option<f64> {
        let last = self.values.len().checked_sub(1)?;
        Some(self.values[last / 2].midpoint(self.values[last.div_ceil(2)]))
    }

    /// Returns the least and the greatest value, or `None` without repeats.
    pub fn range(&self) -> Option<(f64, f64)> {
        match self.values[..] {
            [least, .., most] => Some((least, most)),
            _ => None,
        }
    }

    pub fn marks(&self) -> String {
        marks(self.was_held_back, self.has_faults)
    }

    /// The median with its marks.
    pub fn show(&self, unit: Unit) -> String {
        self.median().map_or_else(|| "failed".into(), |median| unit.show(median)) + &self.marks()
    }
}

pub fn marks(was_held_back: bool, has_faults: bool) -> String {
    let marks = [(was_held_back, Cell::HELD_BACK), (has_faults, Cell::FAULTS)];
    marks.iter().filter(|(applies, _)| *applies).flat_map(|(_, mark)| [" ", mark]).collect()
}

/// Formats a value with three significant digits, since more would be noise. Thousands are set apart by commas.
pub fn three_digits(value: f64) -> String {
    if value < 99.95 {
        return format!("{value:.*}", if value < 9.995 { 2 } else { 1 });
    }
    let step = 10_f64.powi((value.log10() as i32 - 2).max(0));
    let mut text = format!("{:.0}", (value / step).round() * step);
    for place in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(place, ',');
    }
    text
}
