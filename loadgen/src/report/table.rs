//! The results in words and columns.

use std::fmt;

use bytesize::ByteSize;

use super::{Percentiles, Report, Server, Step};
use crate::outcome::Saturation;
use crate::protocol::Protocol;

pub const LATENCY_COLUMNS: [&str; 4] = ["p50", "p99", "p99.9", "max"];
pub const STEP_COLUMNS: [&str; 4] = ["sent", "delivered", "p99, ms", "result"];

/// A name, and a cell for each column.
pub type Row = (String, [String; 4]);

impl Report {
    /// Returns the lines of the summary, each with its label.
    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        let Self { connected, connections, transport, login_s, logins_per_s, reconnects, .. } = self;
        let Self { sent, duration_s, acked, delivered, delivered_per_s, lost, duplicated, reordered, errors, .. } =
            self;
        let connected = format!(
            "{connected} of {connections} over {transport}; logging in took {login_s:.2} s, at {logins_per_s} a \
             second; {reconnects} reconnects"
        );
        let storm = |took: f64| {
            format!("all back and caught up in {took:.2} s, {:.2} times as long as logging in", took / login_s)
        };
        let groups = |size| format!("of {size}; a message is delivered when its last member has it");
        let channel =
            |missed| format!("{missed} missed by single subscribers; a post is delivered when the last has it");
        let during = self.steps.as_ref().map_or(format!("{duration_s:.1} s"), |steps| format!("{} steps", steps.len()));
        let messages = match self.signals && *sent > 0 {
            true => ("signals", Some(format!("{sent} sent in {during}, {delivered} delivered"))),
            false => ("messages", Some(format!("{sent} sent in {during}, {acked} acked, {delivered} delivered"))),
        };
        let singly = self.deliveries_per_s.map(|rate| format!("; {rate} single deliveries")).unwrap_or_default();
        let rate = match self.capacity_at_least_per_s {
            Some(0) => {
                let text = self.qualified("no step passed", "no step had passed");
                ("capacity", Some(format!("{text}; the latencies below are the last one's")))
            }
            Some(rate) => {
                let text = self.qualified(&rate.to_string(), &format!("at least {rate}"));
                ("capacity", Some(format!("{text} a second; the latencies and CPU below are that step's")))
            }
            None => ("rate", Some(format!("{delivered_per_s} delivered a second, up to the last one{singly}"))),
        };
        let criterion =
            |us| format!("a step passes if all its messages are delivered, with a p99 within {} (--p99)", limit(us));
        let may_be_limited = self.signals && *lost > 0 && self.protocol == Protocol::Ringgate;
        let held = self.gateways.iter().flatten().map(|(address, count)| format!("{count} on {address}"));
        let held = Some(Vec::from_iter(held).join(", ")).filter(|held| !held.is_empty());
        let facts = [
            ("connected", Some(connected)),
            ("gateways", held),
            ("storm", self.storm_s.map(storm)),
            ("groups", self.group_size.map(groups)),
            ("channel", self.missed.map(channel)),
            messages,
            rate,
            ("criterion", self.p99_limit_us.map(criterion)),
            ("interrupted", self.interrupted.then(|| "the figures are those of the run so far".into())),
            ("faults", Some(format!("{lost} lost, {duplicated} duplicated, {reordered} reordered, {errors} errors"))),
            (
                "",
                may_be_limited
                    .then(|| "a gateway drops signals beyond limits.rate or limits.body, and to slow readers".into()),
            ),
            ("server CPU", self.server.as_ref().and_then(Server::cpu)),
            ("server RAM", self.server.as_ref().map(Server::memory)),
            ("bottleneck", self.generator.strain.map(bottleneck)),
        ];
        facts.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
    }

    /// Returns `found` if the search for the capacity came to its end, and otherwise `bound` behind the reason.
    pub(super) fn qualified(&self, found: &str, bound: &str) -> String {
        match self.capacity_per_s {
            Some(_) => found.into(),
            None if self.interrupted => format!("Interrupted: {bound}"),
            None => format!("Unfinished: {bound}"),
        }
    }

    /// Returns the rows of the latency table, in milliseconds.
    pub(super) fn latency_rows(&self) -> Vec<Row> {
        let rows = [("login", &self.login_latency_us), ("ack", &self.ack_latency_us), ("delivery", &self.latency_us)];
        let rows = rows.into_iter().chain(self.single_latency_us.iter().map(|row| ("single", row)));
        let cells = |&Percentiles { p50, p99, p999, max }| [p50, p99, p999, max].map(milliseconds);
        rows.filter(|(_, row)| row.max > 0).map(|(name, row)| (name.into(), cells(row))).collect()
    }

    pub(super) fn step_rows(&self) -> Vec<Row> {
        let row = |Step { rate, ok, sent, delivered, p99_us }: &Step| {
            let result = if *ok { "passed" } else { "failed" };
            (rate.to_string(), [sent.to_string(), delivered.to_string(), milliseconds(*p99_us), result.into()])
        };
        self.steps.iter().flatten().map(row).collect()
    }

    pub(super) fn note_lines(&self) -> impl Iterator<Item = String> {
        self.notes.iter().map(|(what, times)| format!("{times} x {}", what.replace(char::is_control, " ")))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.facts().iter().try_for_each(|(label, text)| writeln!(f, "{label:<12}{text}"))?;
        write_columns(f, "latency, ms", LATENCY_COLUMNS, &self.latency_rows())?;
        if self.steps.is_some() {
            write_columns(f, "step, per s", STEP_COLUMNS, &self.step_rows())?;
        }
        self.note_lines().try_for_each(|note| writeln!(f, "note        {note}"))?;
        write!(f, "result      {}", self.conclusion().word())
    }
}

impl Server {
    fn cpu(&self) -> Option<String> {
        let each = self.cpu_us_each.map(|us| format!(", {us:.2} µs for each delivered")).unwrap_or_default();
        Some(format!(
            "{:.2} s, {:.2} cores{each}; logging in cost {:.2} s more",
            self.cpu_s?, self.cores?, self.login_cpu_s?
        ))
    }

    fn memory(&self) -> String {
        let [before, most] = [self.resident_before_bytes, self.resident_most_bytes].map(ByteSize);
        match self.resident_bytes.map(ByteSize).zip(self.bytes_per_connection) {
            Some((end, each)) => format!("{before} before, {most} at most, {end} at the end: {each} B a connection"),
            None => format!("{before} before, {most} at most; then the process ended"),
        }
    }
}

fn bottleneck(strain: Saturation) -> String {
    let sign = match strain {
        Saturation::Busy { cores } => format!("its threads were nearly always busy ({cores:.2} cores)"),
        Saturation::Late => "over 1% of its sends began late".into(),
    };
    format!("the load generator itself: {sign}, so the server may do better")
}

fn write_columns(f: &mut fmt::Formatter<'_>, title: &str, [a, b, c, d]: [&str; 4], rows: &[Row]) -> fmt::Result {
    writeln!(f, "{title:<12}{a:>10}{b:>10}{c:>10}{d:>10}")?;
    rows.iter().try_for_each(|(name, [a, b, c, d])| writeln!(f, "  {name:<10}{a:>10}{b:>10}{c:>10}{d:>10}"))
}

/// Formats a time that the user gave, without rounding it.
pub fn limit(us: u64) -> String {
    format!("{} ms", us as f64 / 1000.0)
}

pub fn milliseconds(us: u64) -> String {
    format!("{:.2}", us as f64 / 1000.0)
}
