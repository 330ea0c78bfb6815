//! Snowflake message ids: 41 bits of milliseconds since 2026-01-01 UTC, 10 of worker, 12 of counter.
//!
//! Invariant: every id's time is below the ceiling, and the ceiling is on disk before the id is shown to anyone. A
//! restart begins at the ceiling, so no id repeats, whatever the wall clock does.

const ORIGIN_UNIX_MS: u64 = 1_767_225_600_000;
const TIME_BITS: u32 = 41;
const WORKER_BITS: u32 = 10;
pub const WORKERS: u32 = 1 << WORKER_BITS;
const COUNTER_BITS: u32 = 12;
pub const PER_MS: u64 = 1 << COUNTER_BITS;
/// How far ahead the ceiling is reserved. Ids run at most this far ahead of the clock after a restart.
const RESERVE_MS: u64 = 1000;

/// One gateway's source of message ids. The worker number tells its ids from those of other gateways, and has nothing
/// to do with shards.
pub struct Snowflakes {
    worker: u64,
    /// The next id's time and counter, as one number.
    tick: u64,
    ceiling_ms: u64,
}

impl Snowflakes {
    /// Continues above the ceiling that was last stored.
    pub fn resume(worker: u16, ceiling_ms: u64) -> Self {
        assert!(u32::from(worker) < WORKERS);
        Self { worker: worker.into(), tick: ceiling_ms * PER_MS, ceiling_ms }
    }

    pub fn worker(&self) -> u32 {
        self.worker as u32
    }

    /// The ceiling to store along with the ids given so far, in milliseconds since the origin.
    pub fn ceiling_ms(&self) -> u64 {
        self.ceiling_ms
    }

    pub fn next(&mut self, unix_ms: u64) -> u64 {
        self.take(unix_ms, 1)
    }

    /// Takes `count` ids and returns the first. [`after`] gives the others.
    ///
    /// The counter is not reset when the time moves on, so ids spread evenly over the partitions of a backend's
    /// database even at one id a millisecond. While the clock is behind, ids count on from the last time used.
    pub fn take(&mut self, unix_ms: u64, count: u64) -> u64 {
        let first = self.tick.max(since_origin(unix_ms) * PER_MS + self.tick % PER_MS);
        self.tick = first + count;
        let last_ms = (self.tick - 1) / PER_MS;
        if last_ms >= self.ceiling_ms {
            self.ceiling_ms = last_ms + RESERVE_MS;
        }
        compose(first, self.worker)
    }
}

/// What an id is made of.
pub struct Parts {
    pub unix_ms: u64,
    pub worker: u64,
    pub counter: u64,
}

impl Parts {
    pub fn of(id: u64) -> Self {
        let unix_ms = ORIGIN_UNIX_MS + (id >> (WORKER_BITS + COUNTER_BITS));
        Self { unix_ms, worker: (id >> COUNTER_BITS) % u64::from(WORKERS), counter: id % PER_MS }
    }
}

/// The same worker's id that is `steps` further on.
pub fn after(id: u64, steps: u64) -> u64 {
    let Parts { unix_ms, worker, counter } = Parts::of(id);
    compose((unix_ms - ORIGIN_UNIX_MS) * PER_MS + counter + steps, worker)
}

fn compose(tick: u64, worker: u64) -> u64 {
    ((tick / PER_MS) << WORKER_BITS | worker) << COUNTER_BITS | (tick % PER_MS)
}

/// The Unix time that a ceiling stands for.
pub fn ceiling_unix_ms(ceiling_ms: u64) -> u64 {
    ORIGIN_UNIX_MS.saturating_add(ceiling_ms)
}

/// Whether `ms` can be a ceiling, which is so if it fits the time bits of an id.
pub fn is_ceiling(ms: u64) -> bool {
    ms < 1 << TIME_BITS
}

/// A ceiling above every id that a store can have given out before it went back in time.
pub fn raised_ceiling_ms(known_ms: u64, unix_ms: u64) -> u64 {
    known_ms.max(since_origin(unix_ms)) + RESERVE_MS
}

/// The milliseconds since the origin. A clock outside the years that an id can express is wrong, and counts as behind.
fn since_origin(unix_ms: u64) -> u64 {
    unix_ms.checked_sub(ORIGIN_UNIX_MS).filter(|&ms| ms < 1 << TIME_BITS).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const T: u64 = ORIGIN_UNIX_MS + 5_000_000;

    #[test]
    fn an_id_is_time_then_worker_then_counter() {
        let mut ids = Snowflakes::resume(3, 0);
        assert_eq!([ids.next(T), ids.next(T)], [5_000_000 << 22 | 3 << 12, 5_000_000 << 22 | 3 << 12 | 1]);
    }

    #[test]
    fn a_full_millisecond_borrows_the_next() {
        let mut ids = Snowflakes::resume(0, 0);
        assert_eq!((0..=4096).map(|_| ids.next(T)).last(), Some(5_000_001 << 22));
    }

    #[test]
    fn a_clock_that_steps_back_and_forth_repeats_nothing() {
        let mut ids = Snowflakes::resume(0, 0);
        assert!([T, T, T, T - 1, T, T, T].map(|unix_ms| ids.next(unix_ms)).is_sorted_by(|one, next| one < next));
        let before = ids.next(T);
        assert!(Snowflakes::resume(0, ids.ceiling_ms()).next(T - 1500) > before);
    }

    #[test]
    fn rare_ids_spread_evenly_over_shards() {
        for shards in [2, 10, 16, 1024] {
            let (mut ids, mut counts) = (Snowflakes::resume(0, 0), vec![0; shards]);
            (0..shards as u64 * 100).for_each(|turn| counts[ids.next(T + turn * 1000) as usize % shards] += 1);
            assert!(counts.iter().all(|count| (90..=110).contains(count)), "{counts:?}");
        }
    }

    #[test]
    fn a_range_is_what_single_ids_would_have_been() {
        let (mut whole, mut singly) = (Snowflakes::resume(5, 0), Snowflakes::resume(5, 0));
        let first = whole.take(T, 10_000);
        assert!((0..10_000).all(|steps| after(first, steps) == singly.next(T)) && whole.next(T) == singly.next(T));
    }

    #[test]
    fn ids_rise_through_clock_steps_and_restarts() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut ids, mut clock_ms, mut last) = (Snowflakes::resume(1, 0), T, 0);
            for _ in 0..2000 {
                match rng.u8(0..100) {
                    0 => ids = Snowflakes::resume(1, ids.ceiling_ms()),
                    1 => clock_ms = clock_ms.saturating_add_signed(rng.i64(-3_600_000..3_600_000)),
                    2 => clock_ms = rng.choice([0, T, u64::MAX / 2]).unwrap(),
                    _ => clock_ms += rng.u64(0..2),
                }
                let id = ids.next(clock_ms);
                assert!(last < id && id >> 22 < ids.ceiling_ms() && id < 1 << 63, "seed {seed}");
                last = id;
            }
        }
    }
}
