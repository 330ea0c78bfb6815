//! A run's results, as a table and as JSON. The JSON's names are a promise to scripts.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::plan::Plan;
use crate::tally::{Count, Measures, Totals};
use crate::transport::Transport;

#[derive(Serialize)]
pub struct Report {
    scenario: &'static str,
    transport: Transport,
    pub ok: bool,
    connections: u64,
    group_size: Option<u32>,
    connected: u64,
    reconnects: u64,
    login_s: f64,
    duration_s: f64,
    delivered_per_s: u64,
    sent: u64,
    acked: u64,
    delivered: u64,
    lost: u64,
    missed: Option<u64>,
    duplicated: u64,
    reordered: u64,
    errors: u64,
    latency_us: Percentiles,
    single_latency_us: Option<Percentiles>,
    ack_latency_us: Percentiles,
    login_latency_us: Percentiles,
    notes: BTreeMap<String, u64>,
}

/// How long each phase took.
#[derive(Default)]
pub struct Times {
    pub login: Duration,
    pub send: Duration,
    pub settle: Duration,
}

#[derive(Serialize)]
struct Percentiles {
    p50: u64,
    p99: u64,
    p999: u64,
    max: u64,
}

impl Report {
    pub fn new(plan: &Plan, totals: &Totals, connected: u64, measures: Measures, times: Times) -> Self {
        let (connections, lost) = (plan.connections.into(), totals.missing());
        let (duplicated, reordered) = (totals.get(Count::Duplicated), totals.get(Count::Reordered));
        let errors = [Count::Refused, Count::Stopped, Count::Faults].map(|count| totals.get(count)).iter().sum::<u64>()
            + totals.not_yet(Count::Acked)
            + totals.not_joined(plan);
        Self {
            scenario: plan.scenario.name(),
            transport: plan.route.transport,
            ok: connected == connections && lost + duplicated + reordered + errors == 0,
            connections,
            group_size: plan.groups.map(|groups| groups.size),
            connected,
            reconnects: totals.get(Count::Welcomes) - totals.get(Count::LoggedIn),
            login_s: times.login.as_millis() as f64 / 1000.0,
            duration_s: times.send.as_millis() as f64 / 1000.0,
            delivered_per_s: (totals.get(Count::Delivered) as f64 / (times.send + times.settle).as_secs_f64()).round()
                as u64,
            sent: totals.get(Count::Sent),
            acked: totals.get(Count::Acked),
            delivered: totals.get(Count::Delivered),
            lost,
            missed: plan.is_broadcast().then(|| totals.missed(plan)),
            duplicated,
            reordered,
            errors,
            latency_us: Percentiles::of(&measures.delivery),
            single_latency_us: plan.is_broadcast().then(|| Percentiles::of(&measures.single_delivery)),
            ack_latency_us: Percentiles::of(&measures.ack),
            login_latency_us: Percentiles::of(&measures.login),
            notes: measures.notes,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { connected, connections, login_s, reconnects, sent, duration_s, acked, delivered, .. } = self;
        let Self { delivered_per_s, lost, duplicated, reordered, errors, .. } = self;
        writeln!(
            f,
            "connected   {connected} of {connections} over {}; logging in took {login_s:.1} s; {reconnects} reconnects",
            self.transport
        )?;
        if let Some(size) = self.group_size {
            writeln!(f, "groups      of {size}; a message is delivered when its last member has it")?;
        }
        if let Some(missed) = self.missed {
            writeln!(f, "channel     {missed} missed by single subscribers; a post is delivered when the last has it")?;
        }
        writeln!(f, "messages    {sent} sent in {duration_s:.1} s, {acked} acked, {delivered} delivered")?;
        writeln!(f, "rate        {delivered_per_s} delivered a second, up to the last one")?;
        writeln!(f, "faults      {lost} lost, {duplicated} duplicated, {reordered} reordered, {errors} errors")?;
        writeln!(f, "latency, ms {:>10}{:>10}{:>10}{:>10}", "p50", "p99", "p99.9", "max")?;
        let rows = [("login", &self.login_latency_us), ("ack", &self.ack_latency_us), ("delivery", &self.latency_us)];
        let rows = rows.into_iter().chain(self.single_latency_us.iter().map(|row| ("single", row)));
        for (name, Percentiles { p50, p99, p999, max }) in rows.filter(|(_, row)| row.max > 0) {
            let [p50, p99, p999, max] = [p50, p99, p999, max].map(|&us| us as f64 / 1000.0);
            writeln!(f, "  {name:<10}{p50:>10.2}{p99:>10.2}{p999:>10.2}{max:>10.2}")?;
        }
        for (what, times) in &self.notes {
            writeln!(f, "note        {times} x {}", what.replace(char::is_control, " "))?;
        }
        write!(f, "result      {}", if self.ok { "ok" } else { "FAILED" })
    }
}

impl Percentiles {
    fn of(times: &Histogram<u64>) -> Self {
        let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|quantile| times.value_at_quantile(quantile));
        Self { p50, p99, p999, max: times.max() }
    }
}
