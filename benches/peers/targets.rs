//! What ringgate is to reach. But for memory, each is a ratio to another server that was measured beside it.

use crate::figures::{self, Cell, Figure};
use crate::run::{Run, servers_of};
use crate::servers::{Kind, Server};

pub struct Target {
    pub server: Server,
    pub figure: &'static Figure,
    baseline: Baseline,
    /// The ratio of ringgate's figure to the baseline. It is a minimum where more is better, and otherwise a maximum.
    pub ratio: f64,
}

enum Baseline {
    Fixed(f64),
    /// The best figure of the servers of these kinds, without TLS.
    BestOf(&'static [Kind], &'static Figure),
}

pub struct Verdict {
    /// The baseline, with its figure.
    pub against: String,
    pub ratio: f64,
    pub outcome: &'static str,
    /// The footnote marks of both figures that are compared.
    pub marks: String,
}

const BROKERS: &[Kind] = &[Kind::Nats, Kind::Mqtt];

pub const ALL: [Target; 22] = {
    use Baseline::{BestOf, Fixed};
    use Kind::{Floor, Nats, Older, Ringgate};
    use figures::*;
    const fn tls(figure: &'static Figure, ratio: f64, baseline: Baseline) -> Target {
        Target { server: Server::RINGGATE_TLS, figure, baseline, ratio }
    }
    const fn plain(figure: &'static Figure, ratio: f64, baseline: Baseline) -> Target {
        Target { server: Server::RINGGATE, figure, baseline, ratio }
    }
    [
        tls(&MEMORY, 1.0, Fixed(640.0)),
        tls(&MEMORY_WS, 1.0, Fixed(640.0)),
        tls(&CPU, 1.15, BestOf(&[Ringgate], &CPU)),
        tls(&CPU, 1.0, BestOf(BROKERS, &CPU)),
        tls(&PIPELINED, 1.0 / 1.3, BestOf(&[Ringgate], &PIPELINED)),
        tls(&PIPELINED, 1.0, BestOf(BROKERS, &PIPELINED)),
        tls(&FAN_OUT, 1.0 / 1.3, BestOf(&[Ringgate], &FAN_OUT)),
        tls(&FAN_OUT, 1.0, BestOf(BROKERS, &FAN_OUT)),
        plain(&MEMORY, 1.0, Fixed(512.0)),
        plain(&MEMORY_WS, 1.0, Fixed(512.0)),
        plain(&LOGINS, 2.0, BestOf(&[Nats], &LOGINS)),
        plain(&CPU, 1.1, BestOf(&[Floor], &CPU)),
        plain(&P99, 1.0, BestOf(BROKERS, &P99)),
        plain(&HIGHEST, 2.0, BestOf(BROKERS, &HIGHEST)),
        plain(&PIPELINED, 3.0, BestOf(&[Nats], &PIPELINED)),
        plain(&FAN_OUT, 4.0, BestOf(&[Nats], &FAN_OUT)),
        plain(&FAN_OUT_STORED, 4.0, BestOf(&[Nats], &FAN_OUT)),
        plain(&STORED, 2.5, BestOf(&[Nats], &STORED)),
        plain(&STORED, 15.0, BestOf(&[Nats], &STORED_WITH_CONSUMERS)),
        plain(&STORED, 1.3, BestOf(&[Older], &STORED)),
        plain(&BUSIEST_THREAD, 1.0 / 3.0, BestOf(&[Older], &BUSIEST_THREAD)),
        plain(&QUIET, 0.7, BestOf(&[Older], &QUIET)),
    ]
};

impl Target {
    /// Compares ringgate with the baseline, or returns `None` if either was not measured. No target is met if either
    /// figure was reached with faults.
    pub fn judge(&self, runs: &[Run]) -> Option<Verdict> {
        let cell = self.figure.cell(self.server, runs)?;
        let (against, value, was_held_back, has_faults) = match self.baseline {
            Baseline::Fixed(value) => (self.figure.unit.show(value), value, false, false),
            Baseline::BestOf(kinds, figure) => {
                let (server, value, Cell { was_held_back, has_faults, .. }) = best_of(kinds, figure, runs)?;
                let against = format!("{}: {}", figure.qualify(&server.label()), figure.unit.show(value));
                (against, value, was_held_back, has_faults)
            }
        };
        let ratio = cell.median()? / value;
        let is_reached = if self.figure.unit.more_is_better() { ratio >= self.ratio } else { ratio <= self.ratio };
        let marks = figures::marks(cell.was_held_back || was_held_back, cell.has_faults || has_faults);
        let outcome = match (is_reached && !cell.has_faults, has_faults || was_held_back) {
            (true, false) => "met",
            (true, true) => "inconclusive",
            (false, _) => "**missed**",
        };
        Some(Verdict { against, ratio, outcome, marks })
    }
}

/// Returns the best of the servers of these kinds, with its median.
fn best_of(kinds: &[Kind], figure: &Figure, runs: &[Run]) -> Option<(Server, f64, Cell)> {
    let sign = if figure.unit.more_is_better() { 1.0 } else { -1.0 };
    let rivals = servers_of(runs).into_iter().filter(|server| kinds.contains(&server.kind) && !server.has_tls);
    let measured = rivals.filter_map(|server| {
        let cell = figure.cell(server, runs)?;
        Some((server, cell.median().filter(|&value| value > 0.0)?, cell))
    });
    measured.max_by(|a, b| (sign * a.1).total_cmp(&(sign * b.1)))
}
