//! What ringgate is to reach. But for memory, each is a ratio to another server that was measured beside it.

use crate::figures::{self, Figure};
use crate::run::Run;
use crate::servers::Server::{self, Floor, Mosquitto, Nats};

pub struct Target {
    pub figure: &'static Figure,
    baseline: Baseline,
    /// The ratio of ringgate's figure to the baseline. It is a minimum where more is better, and otherwise a maximum.
    pub ratio: f64,
}

enum Baseline {
    Fixed(f64),
    Of(Server, &'static Figure),
    /// The same figure, of whichever of NATS and Mosquitto does better in this one.
    BetterBrokerBy(&'static Figure),
}

/// A baseline as it was measured.
pub struct MeasuredBaseline {
    pub name: String,
    value: f64,
    was_held_back: bool,
    has_faults: bool,
}

pub struct Verdict {
    pub ratio: f64,
    pub outcome: &'static str,
    /// The footnote marks of both figures that are compared.
    pub marks: String,
}

pub const ALL: [Target; 12] = {
    use Baseline::{BetterBrokerBy, Fixed, Of};
    use figures::*;
    [
        Target { figure: &MEMORY, baseline: Fixed(512.0), ratio: 1.0 },
        Target { figure: &MEMORY_WS, baseline: Fixed(512.0), ratio: 1.0 },
        Target { figure: &LOGINS, baseline: Of(Nats, &LOGINS), ratio: 2.0 },
        Target { figure: &CPU, baseline: BetterBrokerBy(&CPU), ratio: 0.5 },
        Target { figure: &CPU, baseline: Of(Floor, &CPU), ratio: 1.25 },
        Target { figure: &P99, baseline: BetterBrokerBy(&CPU), ratio: 1.0 },
        Target { figure: &HIGHEST, baseline: BetterBrokerBy(&HIGHEST), ratio: 2.0 },
        Target { figure: &PIPELINED, baseline: Of(Nats, &PIPELINED), ratio: 3.0 },
        Target { figure: &FAN_OUT, baseline: Of(Nats, &FAN_OUT), ratio: 4.0 },
        Target { figure: &FAN_OUT_STORED, baseline: Of(Nats, &FAN_OUT), ratio: 4.0 },
        Target { figure: &STORED, baseline: Of(Nats, &STORED), ratio: 1.5 },
        Target { figure: &STORED, baseline: Of(Nats, &STORED_WITH_CONSUMERS), ratio: 15.0 },
    ]
};

impl Target {
    /// Returns the baseline, or `None` if it was not measured.
    pub fn mark(&self, runs: &[Run]) -> Option<MeasuredBaseline> {
        let (server, figure) = match self.baseline {
            Baseline::Fixed(value) => {
                return Some(MeasuredBaseline {
                    name: self.figure.unit.show(value),
                    value,
                    was_held_back: false,
                    has_faults: false,
                });
            }
            Baseline::Of(server, figure) => (server, figure),
            Baseline::BetterBrokerBy(figure) => (better_broker(figure, runs)?, self.figure),
        };
        let cell = figure.cell(server, runs)?;
        let value = cell.median().filter(|&value| value > 0.0)?;
        let name = format!("{}: {}", figure.qualify(server.label()), figure.unit.show(value));
        Some(MeasuredBaseline { name, value, was_held_back: cell.was_held_back, has_faults: cell.has_faults })
    }

    /// Compares a server with the baseline. No target is met if either figure was reached with faults.
    pub fn judge(&self, server: Server, mark: &MeasuredBaseline, runs: &[Run]) -> Option<Verdict> {
        let cell = self.figure.cell(server, runs)?;
        let ratio = cell.median()? / mark.value;
        let is_reached = if self.figure.unit.more_is_better() { ratio >= self.ratio } else { ratio <= self.ratio };
        let marks = figures::marks(cell.was_held_back || mark.was_held_back, cell.has_faults || mark.has_faults);
        let outcome = match (is_reached && !cell.has_faults, mark.has_faults || mark.was_held_back) {
            (true, false) => "met",
            (true, true) => "inconclusive",
            (false, _) => "**missed**",
        };
        Some(Verdict { ratio, outcome, marks })
    }
}

fn better_broker(figure: &Figure, runs: &[Run]) -> Option<Server> {
    let sign = if figure.unit.more_is_better() { 1.0 } else { -1.0 };
    let scores = [Nats, Mosquitto].map(|server| Some((server, sign * figure.cell(server, runs)?.median()?)));
    scores.into_iter().flatten().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(server, _)| server)
}
