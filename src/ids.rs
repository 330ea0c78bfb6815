//! Snowflake message ids: 41 bits of milliseconds since 2026-01-01 UTC, 10 of worker, 12 of counter.
//!
//! Invariant: every id's time is below the ceiling, and the ceiling is on disk before the id is shown to anyone. A
//! restart begins at the ceiling, so no id repeats, whatever the wall clock does.

const ORIGIN_UNIX_MS: u64 = 1_767_225_600_000;
const TIME_BITS: u32 = 41;
const WORKER_BITS: u32 = 10;
pub const WORKERS: u32 = 1 << WORKER_BITS;
const COUNTER_BITS: u32 = 12;
/// How far ahead the ceiling is reserved. Ids run at most this far ahead of the clock after a restart.
const RESERVE_MS: u64 = 1000;

pub struct Snowflakes {
    worker: u64,
    time_ms: u64,
    /// The next one for `time_ms`.
    counter: u64,
    ceiling_ms: u64,
}

impl Snowflakes {
    /// Continues above the ceiling that was last stored.
    pub fn resume(worker: u16, ceiling_ms: u64) -> Self {
        assert!(u32::from(worker) < WORKERS);
        Self { worker: worker.into(), time_ms: ceiling_ms, counter: 0, ceiling_ms }
    }

    /// What to store with the ids given so far, in milliseconds since the origin.
    pub fn ceiling_ms(&self) -> u64 {
        self.ceiling_ms
    }

    /// While the clock is behind, ids count on from the last time used.
    pub fn next(&mut self, unix_ms: u64) -> u64 {
        let clock_ms = since_origin(unix_ms);
        if clock_ms > self.time_ms || self.counter == 1 << COUNTER_BITS {
            self.time_ms = clock_ms.max(self.time_ms + 1);
            self.counter = 0;
        }
        if self.time_ms >= self.ceiling_ms {
            self.ceiling_ms = self.time_ms + RESERVE_MS;
        }
        self.counter += 1;
        (self.time_ms << WORKER_BITS | self.worker) << COUNTER_BITS | (self.counter - 1)
    }
}

/// A ceiling above every id that a store's lost history can have held.
pub fn raised_ceiling_ms(known_ms: u64, unix_ms: u64) -> u64 {
    known_ms.max(since_origin(unix_ms)) + RESERVE_MS
}

/// A clock outside the years that an id can hold is wrong, and counts as behind.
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
