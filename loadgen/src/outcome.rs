//! What a run found, before it is put into words.

use std::collections::BTreeMap;
use std::time::Duration;

use ringgate_ring::host::usable_cores;

use crate::counters::{Count, Measures, Totals};
use crate::plan::{Pace, Plan, Scenario};
use crate::timeline::Sample;

/// The load generator counts as saturated when it uses more than this share of its cores' time.
const BUSY_SHARE: f64 = 0.95;
/// If one send in this many is late, that shows in the p99.
const SENDS_PER_LATE_ONE: u64 = 100;

pub struct Outcome {
    pub totals: Totals,
    pub measures: Measures,
    pub connected: u64,
    /// With `--discover`: the clients that each gateway holds at the end.
    pub gateways: Option<BTreeMap<String, u64>>,
    pub login: Login,
    /// The interval that the report is about. In `capacity` it is the best step, or the last if none passed.
    pub interval: Interval,
    /// How long the clients took to come back from a storm. It is `None` unless all did.
    pub storm: Option<Duration>,
    pub steps: Vec<Step>,
    /// True once the search of `capacity` has no rate left to try. Until then its best step is only a lower bound.
    pub is_search_complete: bool,
    pub is_interrupted: bool,
    pub memory: Option<Memory>,
    pub samples: Vec<Sample>,
}

pub struct Login {
    pub took: Duration,
    pub server_cpu: Option<Duration>,
    pub own_cores: f64,
}

/// One interval of sending, with the wait for its last messages.
#[derive(Clone, Default)]
pub struct Interval {
    /// How long the sending took. That is longer than planned if the workers could not keep up.
    pub sending: Duration,
    /// The sending and the wait for its last delivery.
    pub whole: Duration,
    /// The time that rates are taken over. It ends with the last delivery, even if the sending went on.
    pub delivering: Duration,
    /// The counts of this interval alone. The same holds for `measures`.
    pub totals: Totals,
    pub measures: Measures,
    pub server_cpu: Option<Duration>,
    /// How many cores the load generator used while it sent.
    pub own_cores: f64,
}

pub struct Step {
    pub rate: u64,
    pub passed: bool,
    pub p99_us: u64,
    pub totals: Totals,
    pub held_back: Option<Saturation>,
}

/// The server's resident bytes. `at_end` is `None` if it had ended.
#[derive(Clone, Copy)]
pub struct Memory {
    pub before: u64,
    pub most: u64,
    pub at_end: Option<u64>,
}

/// How the load generator showed that it was at its own limit.
#[derive(Clone, Copy)]
pub enum Saturation {
    Busy { cores: f64 },
    Late,
}

impl Outcome {
    /// Says whether the load generator was at its own limit in the part of the run that gave the main figure.
    pub fn strain(&self, plan: &Plan) -> Option<Saturation> {
        // The last step to fail is the lowest, and so the one that set the capacity.
        match self.steps.iter().rfind(|step| !step.passed) {
            Some(step) => step.held_back,
            None if plan.scenario == Scenario::Hold && plan.pace == Pace::Rate(0) => {
                Saturation::busy(self.login.own_cores, plan)
            }
            None => self.interval.strain(plan),
        }
    }
}

impl Interval {
    pub fn per_s(&self, count: Count) -> u64 {
        let seconds = self.delivering.as_secs_f64();
        if seconds == 0.0 { 0 } else { (self.totals.get(count) as f64 / seconds).round() as u64 }
    }

    pub fn strain(&self, plan: &Plan) -> Option<Saturation> {
        let is_late = self.totals.get(Count::Late) * SENDS_PER_LATE_ONE > self.totals.get(Count::Sent);
        Saturation::busy(self.own_cores, plan).or(is_late.then_some(Saturation::Late))
    }
}

impl Saturation {
    fn busy(cores: f64, plan: &Plan) -> Option<Self> {
        (cores >= BUSY_SHARE * plan.layout.threads.min(usable_cores()) as f64).then_some(Self::Busy { cores })
    }
}
