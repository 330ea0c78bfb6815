//! Decides which records have expired, and estimates that for a whole table without reading it.

use std::sync::{Arc, Mutex};

use ringgate_core::ledger::Horizon;

include!(concat!(env!("OUT_DIR"), "/ringgate.tables.rs"));

/// While a table is written, a record is sampled about once in this many bytes.
const SAMPLE_BYTES: u64 = 4096;
/// How many samples a summary keeps, which tells the expired share of a table to about 3%.
const KEPT_SAMPLES: usize = 32;

/// When a record was stored, by the store clock, and which retention applies to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Age {
    Message(u64),
    Inbox(u64),
    Cursor(u64),
}

/// Reads the age of a record from its key and value. It is `None` for a record that does not expire.
pub type AgeOf = fn(&[u8], &[u8]) -> Option<Age>;

/// The rule by which flushes and compactions drop records. An expired record needs no tombstone, since any older value
/// of its key has expired too.
#[derive(Clone)]
pub struct Expiry {
    /// The horizon of the last commit, shared by all clones.
    horizon: Arc<Mutex<Horizon>>,
    age_of: AgeOf,
}

/// Builds the [`Summary`] of a table from its records.
pub struct Sampler {
    age_of: AgeOf,
    raw_bytes: u64,
    next_at: u64,
    samples: Vec<Option<Age>>,
    random: fastrand::Rng,
}

impl Age {
    pub fn has_expired(self, horizon: Horizon) -> bool {
        match self {
            Self::Message(store_ms) => store_ms < horizon.messages_ms,
            Self::Inbox(store_ms) => store_ms < horizon.inbox_ms,
            Self::Cursor(store_ms) => store_ms < horizon.cursors_ms,
        }
    }
}

impl Expiry {
    /// Nothing expires until a horizon is set.
    pub fn new(age_of: AgeOf) -> Self {
        Self { horizon: Arc::default(), age_of }
    }

    pub fn horizon(&self) -> Horizon {
        *self.horizon.lock().expect("no holder panics")
    }

    pub fn set_horizon(&self, horizon: Horizon) {
        *self.horizon.lock().expect("no holder panics") = horizon;
    }

    /// Returns the test of whether a key and its value have expired, for the horizon as it is now.
    pub fn test(&self) -> impl Fn(&[u8], &[u8]) -> bool + use<> {
        let (horizon, age_of) = (self.horizon(), self.age_of);
        let can_expire = horizon != Horizon::default();
        move |key, value| can_expire && age_of(key, value).is_some_and(|age| age.has_expired(horizon))
    }

    pub fn sampler(&self) -> Sampler {
        let random = fastrand::Rng::with_seed(0);
        Sampler { age_of: self.age_of, raw_bytes: 0, next_at: 0, samples: Vec::new(), random }
    }
}

impl Sampler {
    pub fn add(&mut self, key: &[u8], value: &[u8]) {
        self.raw_bytes += (key.len() + value.len()) as u64;
        if self.next_at < self.raw_bytes {
            let age = (self.age_of)(key, value);
            while self.next_at < self.raw_bytes {
                self.samples.push(age);
                // The steps are uneven, so that they cannot fall in time with a pattern in the records.
                self.next_at += self.random.u64(1..2 * SAMPLE_BYTES);
            }
        }
    }

    pub fn raw_bytes(&self) -> u64 {
        self.raw_bytes
    }

    /// Keeps evenly spaced ones of the sorted samples.
    pub fn finish(mut self, table: u64) -> Summary {
        self.samples.sort_unstable();
        let kept = self.samples.len().min(KEPT_SAMPLES);
        let mut summary = Summary { table, raw_bytes: self.raw_bytes, samples: kept as u32, ..Summary::default() };
        for index in 0..kept {
            match self.samples[(2 * index + 1) * self.samples.len() / (2 * kept)] {
                Some(Age::Message(store_ms)) => summary.message_ms.push(store_ms),
                Some(Age::Inbox(store_ms)) => summary.inbox_ms.push(store_ms),
                Some(Age::Cursor(store_ms)) => summary.cursor_ms.push(store_ms),
                None => {}
            }
        }
        summary
    }
}

impl Summary {
    /// Estimates the percentage of the table's bytes that have expired.
    pub fn expired_percent(&self, horizon: Horizon) -> u64 {
        let before = |times: &[u64], horizon_ms: u64| times.partition_point(|&store_ms| store_ms < horizon_ms) as u64;
        let expired = before(&self.message_ms, horizon.messages_ms)
            + before(&self.inbox_ms, horizon.inbox_ms)
            + before(&self.cursor_ms, horizon.cursors_ms);
        (expired * 100 / u64::from(self.samples.max(1))).min(100)
    }
}
