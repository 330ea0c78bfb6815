//! Finds a shard's heaviest users of the last minutes, in bounded memory.
//!
//! Each minute has a Misra-Gries summary for each measure. Once a summary has been full, only a sample of the light newcomers
//! enters it, since inserting and evicting each would cost a signal a sixth of its instructions. A heavy user comes often, and so
//! soon gets in. A count is never too high, and is exact from the moment at which its user entered.

use std::cmp::Reverse;
use std::collections::VecDeque;

use foldhash::HashMap;
use ringgate_protocol::{Id, Now};

use super::state::SessionMut;

const MINUTE_MS: u64 = 60_000;
/// How many minutes count, with the one that has begun.
pub const ACTIVITY_MINUTES: u64 = 5;
/// A summary that reaches the first number of users is cut down to the second at most.
const MOST_USERS: usize = 448;
const KEPT_USERS: usize = 200;
/// The sample takes one in 2 to the power of this.
const SAMPLE_BITS: u32 = 4;

/// What users are ranked by.
#[derive(Clone, Copy)]
pub enum Measure {
    /// Sends and signals, also those that are refused.
    Sends,
    /// The bodies of those.
    Bytes,
    Refusals,
}

const MEASURES: usize = 3;

/// Users and their counts, the highest first.
pub type Leaders = Vec<(Id, u64)>;

#[derive(Default)]
pub struct Activity {
    /// The connection whose frames came last. Its counts are added up here, so a run of frames costs one look-up.
    run: Option<Run>,
    minute: u64,
    summaries: [Summary; MEASURES],
    earlier: VecDeque<(u64, [Leaders; MEASURES])>,
}

struct Run {
    serial: u64,
    user: Id,
    counts: [u64; MEASURES],
}

#[derive(Default)]
struct Summary {
    entries: HashMap<Id, Entry>,
    /// What the last cut took from each weight. A newcomer who brings no more is light.
    last_cut: u64,
    light_newcomers: u64,
}

struct Entry {
    count: u64,
    /// The count, less what each cut has taken from all. So a newcomer can overtake those who were there first.
    weight: u64,
}

impl Activity {
    #[inline]
    pub fn count_send(&mut self, session: &SessionMut, body_bytes: usize) {
        let counts = self.counts_of(session);
        counts[Measure::Sends as usize] += 1;
        counts[Measure::Bytes as usize] += body_bytes as u64;
    }

    pub fn count_refusal(&mut self, session: &SessionMut) {
        self.counts_of(session)[Measure::Refusals as usize] += 1;
    }

    pub fn count_refused_login(&mut self, user: &Id) {
        self.summaries[Measure::Refusals as usize].add(user, 1);
    }

    /// Begins a new minute when that is due, and forgets the oldest.
    pub fn set_time(&mut self, now: Now) {
        let minute = now.ms / MINUTE_MS;
        if minute != self.minute {
            self.end_run();
            let leaders = std::mem::take(&mut self.summaries).map(|summary| highest(summary.counts(), KEPT_USERS));
            self.earlier.push_back((std::mem::replace(&mut self.minute, minute), leaders));
            self.earlier.retain(|(earlier, _)| earlier + ACTIVITY_MINUTES > minute);
        }
    }

    pub fn leaders(&mut self, measure: Measure, most: usize) -> Leaders {
        self.end_run();
        let earlier = self.earlier.iter().flat_map(|(_, leaders)| leaders[measure as usize].iter().cloned());
        let mut totals = HashMap::<Id, u64>::default();
        for (user, count) in self.summaries[measure as usize].counts().chain(earlier) {
            *totals.entry(user).or_default() += count;
        }
        highest(totals.into_iter(), most)
    }

    #[inline]
    fn counts_of(&mut self, session: &SessionMut) -> &mut [u64; MEASURES] {
        let serial = session.info.serial;
        if self.run.as_ref().is_some_and(|run| run.serial != serial) {
            self.end_run();
        }
        &mut self
            .run
            .get_or_insert_with(|| Run { serial, user: session.user().id.clone(), counts: [0; MEASURES] })
            .counts
    }

    fn end_run(&mut self) {
        if let Some(Run { user, counts, .. }) = self.run.take() {
            for (summary, count) in self.summaries.iter_mut().zip(counts).filter(|(_, count)| *count > 0) {
                summary.add(&user, count);
            }
        }
    }
}

impl Summary {
    fn add(&mut self, user: &Id, count: u64) {
        if let Some(entry) = self.entries.get_mut(user) {
            entry.count += count;
            entry.weight += count;
        } else if count > self.last_cut || self.is_next_in_sample() {
            self.entries.insert(user.clone(), Entry { count, weight: count });
            if self.entries.len() == MOST_USERS {
                self.cut();
            }
        }
    }

    /// Fibonacci hashing spreads the sample, so that users who take turns in a fixed order all get their chance.
    fn is_next_in_sample(&mut self) -> bool {
        self.light_newcomers += 1;
        self.light_newcomers.wrapping_mul(0x9e37_79b9_7f4a_7c15).leading_zeros() >= SAMPLE_BITS
    }

    fn cut(&mut self) {
        let mut weights: Vec<_> = self.entries.values().map(|entry| Reverse(entry.weight)).collect();
        self.last_cut = weights.select_nth_unstable(KEPT_USERS).1.0;
        self.entries.retain(|_, entry| {
            entry.weight = entry.weight.saturating_sub(self.last_cut);
            entry.weight > 0
        });
    }

    fn counts(&self) -> impl Iterator<Item = (Id, u64)> {
        self.entries.iter().map(|(user, entry)| (user.clone(), entry.count))
    }
}

/// Keeps the `most` users with the highest counts.
pub fn highest(counts: impl Iterator<Item = (Id, u64)>, most: usize) -> Leaders {
    let mut leaders: Leaders = counts.collect();
    leaders.sort_unstable_by(|one, other| other.1.cmp(&one.1).then_with(|| one.0.cmp(&other.0)));
    leaders.truncate(most);
    leaders.shrink_to_fit();
    leaders
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::memory::id;

    #[test]
    fn a_flooder_who_comes_late_is_found_among_a_crowd_and_forgotten_after_the_window() {
        let mut activity = Activity::default();
        for number in 0..300 * 200 {
            activity.count_refused_login(&id(&format!("regular{}", number % 300)));
        }
        for number in 0..100_000 {
            activity.count_refused_login(&id(&if number % 20 == 0 { "eve".into() } else { format!("user{number}") }));
            assert!(activity.summaries[Measure::Refusals as usize].entries.len() < MOST_USERS);
        }
        let mut first_in = |minute: u64| {
            activity.set_time(Now { ms: minute * MINUTE_MS, unix_ms: 0 });
            activity.leaders(Measure::Refusals, 1).pop()
        };
        let (user, count) = first_in(0).unwrap();
        assert!(user == id("eve") && (4200..=5000).contains(&count), "{user} {count}");
        assert_eq!([first_in(4), first_in(5)], [Some((user, count)), None]);
    }
}
