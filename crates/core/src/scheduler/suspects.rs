//! Tells a message that `hooks.before_send` always fails on from an outage of the hook. No I/O.
//!
//! A client repeats a message until it has an answer, and its later messages wait behind that one. So a message that
//! the hook cannot handle has to be refused for good, but only on evidence that the hook is well: between two failures
//! of that message, the hook has answered others and has failed on hardly any new one. Each such interval is a strike.

use quick_cache::unsync::Cache;

const STRIKES: u32 = 5;
/// A hook that gives fewer answers for each new message that it fails on is having an outage, at least in part.
const ANSWERS_PER_FAILURE: u64 = 10;
/// How many failing messages are remembered. A message that is pushed out starts again without strikes.
const MAX_SUSPECTS: usize = 10_000;

pub struct Suspects {
    /// A message is not refused until it has failed for this long.
    patience_ms: u64,
    /// The messages whose last attempt failed, by their `webhook-id`.
    by_id: Cache<String, Suspect>,
    totals: Totals,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    answers: u64,
    first_failures: u64,
}

#[derive(Clone, Copy)]
struct Suspect {
    since_ms: u64,
    strikes: u32,
    at_last_failure: Totals,
}

impl Suspects {
    pub fn new(patience_ms: u64) -> Self {
        Self { patience_ms, by_id: Cache::new(MAX_SUSPECTS), totals: Totals::default() }
    }

    pub fn note_answer(&mut self, id: &str) {
        self.totals.answers += 1;
        self.by_id.remove(id);
    }

    /// Returns whether to refuse the message for good.
    pub fn note_failure(&mut self, id: &str, now_ms: u64) -> bool {
        let known = self.by_id.get(id).copied();
        self.totals.first_failures += u64::from(known.is_none());
        let fresh = Suspect { since_ms: now_ms, strikes: 0, at_last_failure: self.totals };
        let mut suspect = known.unwrap_or(fresh);
        let answers = self.totals.answers - suspect.at_last_failure.answers;
        let failures = self.totals.first_failures - suspect.at_last_failure.first_failures;
        if failures * ANSWERS_PER_FAILURE > answers {
            suspect = fresh;
        } else if answers > 0 {
            suspect.strikes += 1;
        }
        self.by_id.insert(id.into(), Suspect { at_last_failure: self.totals, ..suspect });
        // Without a new strike, this failure may be part of an outage that began after the earlier ones.
        answers > 0 && suspect.strikes >= STRIKES && now_ms >= suspect.since_ms + self.patience_ms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which `bad` is refused. It fails once a second, and `others` runs in between.
    fn refused_at(mut others: impl FnMut(&mut Suspects, u64)) -> Option<u64> {
        let mut suspects = Suspects::new(20_000);
        (0..1000).find(|&second| {
            others(&mut suspects, second);
            suspects.note_failure("bad", second * 1000)
        })
    }

    #[test]
    fn a_message_that_alone_keeps_failing_is_refused_after_the_patience_and_five_strikes() {
        let answer_every = |period| {
            move |suspects: &mut Suspects, second: u64| {
                if second.is_multiple_of(period) {
                    suspects.note_answer("good");
                }
            }
        };
        assert_eq!([1, 100].map(|period| refused_at(answer_every(period))), [Some(20), Some(500)]);
    }

    #[test]
    fn two_such_messages_do_not_shield_each_other() {
        let with_another = |suspects: &mut Suspects, second| {
            suspects.note_failure("also bad", second * 1000);
            suspects.note_answer("good");
        };
        assert_eq!(refused_at(with_another), Some(20));
    }

    #[test]
    fn an_outage_refuses_nothing_whether_whole_or_in_part() {
        let whole = |suspects: &mut Suspects, second| {
            if second < 10 {
                suspects.note_answer("good");
            }
        };
        let in_part = |suspects: &mut Suspects, second: u64| {
            (0..4).for_each(|_| suspects.note_answer("good"));
            suspects.note_failure(&second.to_string(), second * 1000);
        };
        assert_eq!([refused_at(whole), refused_at(in_part)], [None, None]);
    }
}
