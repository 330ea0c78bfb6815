//! Whether a wait ends with the first event, or lasts a moment so that several come together.
//!
//! Falling asleep and being woken costs about as much as moving a message. So a busy ring wakes by the clock, once in
//! each window, and a quiet one at once.

use std::time::{Duration, Instant};

/// How often the choice is made, in windows.
const WINDOWS_PER_PERIOD: u32 = 16;
/// How many inputs a period needs for gathering to begin, and below, to go on. With only one in a window, waiting would
/// just add delay.
const INPUTS_TO_BEGIN: u32 = 2 * WINDOWS_PER_PERIOD;
const INPUTS_TO_GO_ON: u32 = WINDOWS_PER_PERIOD * 5 / 4;
/// A lone client that waits for each answer looks busy until it is made to wait. So after a try that did not pay, the
/// next comes only after this many periods.
const PERIODS_OF_REST: u32 = 32;

pub struct Gathering {
    /// How long events gather. Zero turns gathering off.
    window: Duration,
    /// For how many periods in a row gathering has been on.
    periods_on: u32,
    woke_at: Instant,
    period_began_at: Instant,
    inputs: u32,
    rests_until: Instant,
}

impl Gathering {
    pub fn new(window: Duration, now: Instant) -> Self {
        Self { window, periods_on: 0, woke_at: now, period_began_at: now, inputs: 0, rests_until: now }
    }

    pub fn note_input(&mut self) {
        self.inputs = self.inputs.saturating_add(1);
    }

    pub fn note_waking(&mut self, now: Instant) {
        self.woke_at = now;
    }

    /// What is left of the window, if this wait is to last that long. The work since the last wait counts towards it.
    pub fn pause(&mut self, now: Instant) -> Option<Duration> {
        let (period, elapsed) = (self.window * WINDOWS_PER_PERIOD, now - self.period_began_at);
        if elapsed > period {
            let least = if self.periods_on > 0 { INPUTS_TO_GO_ON } else { INPUTS_TO_BEGIN };
            let is_busy = period * self.inputs >= elapsed * least;
            if self.periods_on == 1 && !is_busy {
                self.rests_until = now + period * PERIODS_OF_REST;
            }
            self.periods_on = if is_busy && now >= self.rests_until { self.periods_on.saturating_add(1) } else { 0 };
            (self.period_began_at, self.inputs) = (now, 0);
        }
        (self.periods_on > 0).then(|| self.window.saturating_sub(now - self.woke_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: Duration = Duration::from_micros(200);

    /// Runs for a second. An input is due `gap` after the last one came or, if it `waits_for_answers`, was seen.
    /// Returns how many came, and how many wake-ups they took.
    fn run(window: Duration, gap: Duration, waits_for_answers: bool) -> (u32, u32) {
        let start = Instant::now();
        let (mut gathering, mut now, mut due, mut inputs, mut wakings) =
            (Gathering::new(window, start), start, start, 0, 0);
        while now < start + Duration::from_secs(1) {
            now = gathering.pause(now).map_or(due, |pause| now + pause);
            gathering.note_waking(now);
            wakings += 1;
            while due <= now {
                gathering.note_input();
                (inputs, due) = (inputs + 1, if waits_for_answers { now } else { due } + gap);
            }
        }
        (inputs, wakings)
    }

    #[test]
    fn a_busy_ring_wakes_once_in_a_window() {
        let (inputs, wakings) = run(WINDOW, WINDOW / 4, false);
        assert!(inputs >= 20_000 && (5000..5100).contains(&wakings));
    }

    #[test]
    fn a_quiet_ring_and_one_without_a_window_answer_at_once() {
        for (inputs, wakings) in [run(WINDOW, WINDOW, false), run(Duration::ZERO, WINDOW / 4, false)] {
            assert_eq!(inputs, wakings);
        }
    }

    #[test]
    fn a_lone_client_that_waits_for_each_answer_is_hardly_slowed() {
        assert!(run(WINDOW, WINDOW / 4, true).0 > 19_000);
    }
}
