//! A run's results, as JSON, as a table and as a page. The JSON's names are a promise to scripts.

mod page;
mod plots;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::counters::Count;
use crate::outcome::{self, Memory, Outcome, Saturation};
use crate::plan::{Plan, Scenario};
use crate::protocol::Protocol;
use crate::transport::Transport;

#[derive(Serialize)]
pub struct Report {
    scenario: &'static str,
    protocol: Protocol,
    transport: Transport,
    signals: bool,
    pub ok: bool,
    interrupted: bool,
    connections: u64,
    group_size: Option<u32>,
    connected: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    gateways: Option<BTreeMap<String, u64>>,
    reconnects: u64,
    login_s: f64,
    logins_per_s: u64,
    storm_s: Option<f64>,
    duration_s: f64,
    delivered_per_s: u64,
    deliveries_per_s: Option<u64>,
    capacity_per_s: Option<u64>,
    capacity_at_least_per_s: Option<u64>,
    p99_limit_us: Option<u64>,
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
    steps: Option<Vec<Step>>,
    server: Option<Server>,
    generator: Generator,
    notes: BTreeMap<String, u64>,
}

#[derive(Serialize)]
struct Percentiles {
    p50: u64,
    p99: u64,
    p999: u64,
    max: u64,
}

#[derive(Serialize)]
struct Step {
    rate: u64,
    ok: bool,
    sent: u64,
    delivered: u64,
    p99_us: u64,
}

/// What the server's process used. A figure is `None` if the process ended before it could be read.
#[derive(Serialize)]
struct Server {
    cpu_s: Option<f64>,
    cpu_us_each: Option<f64>,
    cores: Option<f64>,
    login_cpu_s: Option<f64>,
    resident_before_bytes: u64,
    resident_bytes: Option<u64>,
    resident_most_bytes: u64,
    bytes_per_connection: Option<u64>,
}

#[derive(Serialize)]
struct Generator {
    cores: f64,
    login_cores: f64,
    was_bottleneck: bool,
    #[serde(skip)]
    strain: Option<Saturation>,
}

/// The one word that the table ends with and the page begins with.
#[derive(Clone, Copy)]
enum Conclusion {
    Ok,
    /// The run met no fault, and was ended before it had its answer.
    Interrupted,
    Failed,
}

impl Report {
    pub fn new(plan: &Plan, outcome: &Outcome) -> Self {
        let Outcome { totals, measures, login, interval, steps, .. } = outcome;
        let (connections, lost) = (plan.connections.into(), totals.missing(plan));
        let (duplicated, reordered) = (totals.get(Count::Duplicated), totals.get(Count::Reordered));
        let errors = [Count::Refused, Count::Stopped, Count::Faults].map(|count| totals.get(count)).iter().sum::<u64>()
            + totals.only_unanswered(plan);
        let is_capacity = matches!(plan.scenario, Scenario::Capacity { .. });
        let best_rate = steps.iter().rfind(|step| step.passed).map_or(0, |step| step.rate);
        let capacity_per_s = outcome.is_search_complete.then_some(best_rate);
        let strain = outcome.strain(plan);
        Self {
            scenario: plan.scenario.name(),
            protocol: plan.route.protocol,
            transport: plan.route.transport,
            signals: plan.has_signals,
            ok: outcome.connected == connections
                && lost + duplicated + reordered + errors == 0
                && (!is_capacity || capacity_per_s > Some(0)),
            interrupted: outcome.is_interrupted,
            connections,
            group_size: plan.groups.map(|groups| groups.size),
            connected: outcome.connected,
            gateways: outcome.gateways.clone(),
            reconnects: totals.get(Count::Welcomes).saturating_sub(totals.get(Count::LoggedIn)),
            login_s: seconds(login.took),
            logins_per_s: (totals.ready(plan) as f64 / login.took.as_secs_f64()).round() as u64,
            storm_s: outcome.storm.map(seconds),
            duration_s: seconds(interval.sending),
            delivered_per_s: interval.per_s(Count::Delivered),
            deliveries_per_s: plan.is_broadcast().then(|| interval.per_s(Count::Arrivals)),
            capacity_per_s,
            capacity_at_least_per_s: is_capacity.then_some(best_rate),
            p99_limit_us: match plan.scenario {
                Scenario::Capacity { p99 } => Some(p99.as_micros() as u64),
                _ => None,
            },
            sent: totals.get(Count::Sent),
            acked: totals.get(Count::Acked),
            delivered: totals.get(Count::Delivered),
            lost,
            missed: plan.is_broadcast().then(|| totals.missed(plan)),
            duplicated,
            reordered,
            errors,
            latency_us: Percentiles::of(&interval.measures.delivery),
            single_latency_us: plan.is_broadcast().then(|| Percentiles::of(&interval.measures.single_delivery)),
            ack_latency_us: Percentiles::of(&interval.measures.ack),
            login_latency_us: Percentiles::of(&measures.login),
            steps: is_capacity.then(|| steps.iter().map(Step::of).collect()),
            server: outcome.memory.map(|memory| Server::of(memory, outcome, connections)),
            generator: Generator {
                cores: rounded(interval.own_cores),
                login_cores: rounded(login.own_cores),
                was_bottleneck: strain.is_some(),
                strain,
            },
            notes: measures.notes.clone(),
        }
    }

    fn faults(&self) -> u64 {
        self.lost + self.duplicated + self.reordered + self.errors
    }

    fn conclusion(&self) -> Conclusion {
        if self.ok {
            Conclusion::Ok
        } else if self.interrupted && self.faults() == 0 {
            Conclusion::Interrupted
        } else {
            Conclusion::Failed
        }
    }
}

impl Conclusion {
    fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Interrupted => "INTERRUPTED",
            Self::Failed => "FAILED",
        }
    }
}

impl Percentiles {
    fn of(times: &Histogram<u64>) -> Self {
        let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|quantile| times.value_at_quantile(quantile));
        Self { p50, p99, p999, max: times.max() }
    }
}

impl Step {
    fn of(step: &outcome::Step) -> Self {
        let [sent, delivered] = [Count::Sent, Count::Delivered].map(|count| step.totals.get(count));
        Self { rate: step.rate, ok: step.passed, sent, delivered, p99_us: step.p99_us }
    }
}

impl Server {
    fn of(memory: Memory, Outcome { login, interval, .. }: &Outcome, connections: u64) -> Self {
        let cpu_over = |whole: f64| interval.server_cpu.filter(|_| whole > 0.0).map(|cpu| cpu.as_secs_f64() / whole);
        Self {
            cpu_s: interval.server_cpu.map(seconds),
            cpu_us_each: cpu_over(interval.totals.get(Count::Delivered) as f64).map(|each_s| rounded(each_s * 1e6)),
            cores: cpu_over(interval.whole.as_secs_f64()).map(rounded),
            login_cpu_s: login.server_cpu.map(seconds),
            resident_before_bytes: memory.before,
            resident_bytes: memory.at_end,
            resident_most_bytes: memory.most,
            bytes_per_connection: memory.at_end.map(|bytes| bytes.saturating_sub(memory.before) / connections),
        }
    }
}

fn seconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e6
}

fn rounded(number: f64) -> f64 {
    (number * 1000.0).round() / 1000.0
}
