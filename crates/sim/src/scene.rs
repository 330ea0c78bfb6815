//! What all parts of a run share: its time, its chance, its counts of faults and sights, and its trace.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use fastrand::Rng;
use ringgate_core::ledger::memory::id;
use ringgate_core::ledger::{Period, Periods};
use ringgate_protocol::{Address, Id, Now};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::faults::{Coverage, FLEET_ODDS, Fault, ODDS, Sight};

pub const START_UNIX_MS: u64 = 1_800_000_000_000;
const DAY_MS: u64 = 86_400_000;
const USERS: [&str; 5] = ["ana", "bob@example.com", "auth0|7", "小明", "Ana"];
/// One group has a user's id, which must not matter.
const GROUPS: [&str; 2] = ["team", "ana"];

pub struct Scene {
    pub gateways: u32,
    pub users: Vec<Id>,
    pub groups: Vec<Id>,
    pub has_events_hook: bool,
    /// The periods of retention. In a third of the runs they are so short that things expire.
    pub periods: Periods,
    now_ms: Cell<u64>,
    rng: RefCell<Rng>,
    /// The most that a healthy network takes.
    latency_ms: u64,
    /// The odds of each fault in this storm. It is empty between storms.
    odds: RefCell<BTreeMap<Fault, u32>>,
    coverage: RefCell<Coverage>,
    trace: Trace,
    digest: Cell<u64>,
}

/// What becomes of a run's trace. Formatting it would take most of the time.
#[derive(Clone, Copy, PartialEq)]
pub enum Trace {
    Off,
    Digest,
    Print,
}

/// One machine's wall clock.
pub struct WallClock {
    origin_ms: u64,
}

impl Scene {
    pub fn new(seed: u64, gateways: u32, trace: Trace) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            gateways,
            users: USERS.into_iter().take(rng.usize(2..=USERS.len())).map(id).collect(),
            groups: GROUPS.map(id).into(),
            has_events_hook: rng.u8(0..3) == 0,
            periods: draw_periods(&mut rng),
            now_ms: Cell::new(0),
            latency_ms: rng.u64(1..=60),
            rng: RefCell::new(rng),
            odds: RefCell::default(),
            coverage: RefCell::default(),
            trace,
            digest: Cell::new(0),
        }
    }

    pub fn is_fleet(&self) -> bool {
        self.gateways > 1
    }

    pub fn now_ms(&self) -> u64 {
        self.now_ms.get()
    }

    pub fn advance_to(&self, ms: u64) {
        self.now_ms.set(ms.max(self.now_ms()));
    }

    pub fn draw(&self, range: RangeInclusive<u64>) -> u64 {
        self.rng.borrow_mut().u64(range)
    }

    pub fn one_in(&self, chances: u64) -> bool {
        self.draw(1..=chances) == 1
    }

    pub fn index(&self, length: usize) -> usize {
        self.rng.borrow_mut().usize(..length)
    }

    pub fn choose<T: Clone>(&self, items: &[T]) -> T {
        items[self.index(items.len())].clone()
    }

    pub fn address(&self) -> Address {
        if self.one_in(3) { Address::Group(self.choose(&self.groups)) } else { Address::User(self.choose(&self.users)) }
    }

    /// Draws a number that is mostly small, so that every order of magnitude up to `most` comes up.
    pub fn up_to(&self, most: u64) -> u64 {
        self.draw(0..=most) >> self.draw(0..=u64::from(most.max(1).ilog2() / 2))
    }

    /// A time at most this far off.
    pub fn within(&self, most_ms: u64) -> u64 {
        self.now_ms() + self.up_to(most_ms)
    }

    /// When a packet that is sent now arrives.
    pub fn after_latency(&self) -> u64 {
        self.within(self.latency_ms)
    }

    /// Now, unless `fault` strikes and puts it off.
    pub fn now_unless(&self, fault: Fault, most_ms: u64) -> u64 {
        if self.strikes(fault) { self.within(most_ms) } else { self.now_ms() }
    }

    /// Gives `fault` one chance.
    pub fn strikes(&self, fault: Fault) -> bool {
        let strikes = self.odds.borrow().get(&fault).is_some_and(|&odds| self.rng.borrow_mut().u32(..10_000) < odds);
        if strikes {
            *self.coverage.borrow_mut().faults.entry(fault).or_default() += 1;
            self.note(format_args!("fault {fault:?}"));
        }
        strikes
    }

    /// Each storm goes without some faults: one that is always there hides what only its absence shows.
    pub fn begin_storm(&self) {
        let draw = |&(fault, odds): &(Fault, u32)| (fault, odds * self.choose(&[0, 0, 1, 1, 2, 4]));
        self.odds.replace(ODDS.iter().chain(&FLEET_ODDS).map(draw).collect());
        self.note(format_args!("a storm begins, with {:?}", self.odds.borrow()));
    }

    pub fn heal(&self) {
        self.note(format_args!("all is healed"));
        self.odds.borrow_mut().clear();
    }

    pub fn saw(&self, sight: Sight) {
        *self.coverage.borrow_mut().sights.entry(sight).or_default() += 1;
    }

    pub fn note(&self, what: fmt::Arguments) {
        if self.trace != Trace::Off {
            let line = format!("{:>7} {what}", self.now_ms());
            self.digest.set(xxh3_64_with_seed(line.as_bytes(), self.digest.get()));
            if self.trace == Trace::Print {
                println!("{line}");
            }
        }
    }

    pub fn digest(&self) -> u64 {
        self.digest.get()
    }

    pub fn take_coverage(&self) -> Coverage {
        self.coverage.take()
    }
}

impl WallClock {
    pub fn new() -> Self {
        Self { origin_ms: START_UNIX_MS }
    }

    /// Sets the clock right, and returns whether that is a step.
    pub fn heal(&mut self) -> bool {
        std::mem::replace(&mut self.origin_ms, START_UNIX_MS) != START_UNIX_MS
    }

    pub fn now(&self, scene: &Scene) -> Now {
        Now { ms: scene.now_ms(), unix_ms: self.origin_ms + scene.now_ms() }
    }

    /// Gives the clock a chance to go wrong, and returns whether it has made a step.
    pub fn tick(&mut self, scene: &Scene) -> bool {
        // Short steps back are those that make a clock show the same millisecond twice.
        let step_ms = || scene.draw(0..=scene.choose(&[50, 5000, DAY_MS, 90 * DAY_MS]));
        let before_ms = self.origin_ms;
        if scene.strikes(Fault::ClockForward) {
            self.origin_ms += step_ms();
        }
        if scene.strikes(Fault::ClockBack) {
            self.origin_ms -= step_ms();
        }
        self.origin_ms != before_ms
    }
}

fn draw_periods(rng: &mut Rng) -> Periods {
    if rng.u8(0..3) > 0 {
        return Periods::default();
    }
    let messages = rng.bool().then(|| Period(rng.u64(3000..=30_000)));
    Periods { messages, inbox: Some(Period(rng.u64(1000..=20_000))) }
}
