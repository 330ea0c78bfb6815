//! How a run stood, from time to time. A long run keeps no more samples than a short one: they are further apart.

/// This is about as many samples as a plot has room for.
const MAX_SAMPLES: usize = 400;

#[derive(Default)]
pub struct Timeline {
    samples: Vec<Sample>,
    offered: u64,
    /// How often every other sample has been dropped. Each time doubles the distance between samples.
    thinnings: u32,
    /// The latest sample. It ends the timeline, whether or not it was due.
    newest: Option<Sample>,
}

/// The state of the run at one moment. The counts are since the run's start.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub at_s: f64,
    pub online: u64,
    pub sent: u64,
    pub delivered: u64,
    pub resident_bytes: Option<u64>,
}

impl Timeline {
    pub fn offer(&mut self, sample: Sample) {
        let is_due = self.offered.trailing_zeros() >= self.thinnings;
        self.offered += 1;
        self.newest = (!is_due).then_some(sample);
        self.samples.extend(is_due.then_some(sample));
        if self.samples.len() > MAX_SAMPLES {
            self.samples = self.samples.iter().copied().step_by(2).collect();
            self.thinnings += 1;
        }
    }

    pub fn samples(&self) -> Vec<Sample> {
        self.samples.iter().copied().chain(self.newest).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_is_kept_evenly_from_end_to_end() {
        let mut timeline = Timeline::default();
        (0..100_000).for_each(|sent| timeline.offer(Sample { sent, ..Sample::default() }));
        let kept: Vec<_> = timeline.samples().iter().map(|sample| sample.sent).collect();
        assert_eq!(kept, (0..100_000).step_by(256).chain([99_999]).collect::<Vec<_>>());
    }
}
