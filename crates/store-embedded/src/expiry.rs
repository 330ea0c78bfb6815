//! Frees what has expired.
//!
//! Every compaction drops the expired records that pass through it. Keys are hashed, so steady traffic rewrites each
//! table in turn, a few at a time, and expiry costs no write of its own. Where traffic is too light for that, the
//! sweeper finds that much has expired and asks for a compaction.

use std::time::Duration;

use lsm_tree::Slice;
use ringgate_core::ledger::{Horizon, IdempotencyRecord};
use ringgate_store::{Error, Sweeper};

use super::engine::{Engine, Expiry, Unflushed};
use super::keys::{self, Expiring};
use super::records::{self, EntryTime, Finished, Own, SendByCid, decode};
use super::shared_engine::SharedEngine;

const RECORDS_PER_STEP: usize = 2000;
const STEP_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_REST: Duration = Duration::from_hours(6);
/// Compacting everything holds up the small compactions. A larger store gets it only while it is quiet.
const QUICKLY_COMPACTED_BYTES: u64 = 1 << 30;

pub struct EmbeddedSweeper {
    engine: SharedEngine,
    expiry: Expiry,
    /// The pause between two walks.
    rest: Duration,
    walk: Walk,
}

/// One pass over all records to measure how much has expired: first the memtables, then the tables.
#[derive(Default)]
struct Walk {
    unflushed: Option<Unflushed>,
    after: Option<Slice>,
    weights: Weights,
    /// The engine's count of flushes when the pass began.
    flushes: u64,
}

#[derive(Default)]
struct Weights {
    bytes: usize,
    expired_bytes: usize,
}

impl EmbeddedSweeper {
    pub(super) fn new(engine: SharedEngine, expiry: Expiry, inbox_retention: Duration) -> Self {
        let rest = (inbox_retention / 8).clamp(Duration::from_secs(1), LONGEST_REST);
        Self { engine, expiry, rest, walk: Walk::default() }
    }
}

impl Sweeper for EmbeddedSweeper {
    fn step(&mut self) -> Result<Duration, Error> {
        self.engine.with(|engine| {
            if self.walk.advance(engine, self.expiry.horizon())? {
                return Ok(STEP_PAUSE);
            }
            let Walk { weights: Weights { bytes, expired_bytes }, flushes, .. } = std::mem::take(&mut self.walk);
            let is_quiet = flushes == engine.flushes();
            if expired_bytes > bytes / 4 && (is_quiet || engine.disk_bytes() <= QUICKLY_COMPACTED_BYTES) {
                engine.compact()?;
            }
            Ok(self.rest)
        })
    }
}

impl Walk {
    /// Measures some more records. Returns false at the end of the pass.
    fn advance(&mut self, engine: &Engine, horizon: Horizon) -> Result<bool, Error> {
        let unflushed = self.unflushed.get_or_insert_with(|| {
            self.flushes = engine.flushes();
            engine.snapshot().into_unflushed()
        });
        if unflushed.scan(RECORDS_PER_STEP, |pair| self.weights.add(pair.key, pair.value.unwrap_or_default(), horizon))
        {
            return Ok(true);
        }
        let mut count = 0;
        for found in engine.snapshot().flushed_after(self.after.clone()).take(RECORDS_PER_STEP) {
            let (key, value) = found?;
            self.weights.add(&key, &value, horizon);
            self.after = Some(key);
            count += 1;
        }
        Ok(count == RECORDS_PER_STEP)
    }
}

impl Weights {
    fn add(&mut self, key: &[u8], value: &[u8], horizon: Horizon) {
        self.bytes += key.len() + value.len();
        self.expired_bytes += if has_expired(key, value, horizon) { key.len() + value.len() } else { 0 };
    }
}

/// Tells whether a stored record has expired. One that cannot be read is kept.
pub(super) fn has_expired(key: &[u8], value: &[u8], horizon: Horizon) -> bool {
    let has_expired = match keys::expiring(key) {
        Some(Expiring::Message) => records::message(value).map(|(store_ms, _)| store_ms < horizon.messages_ms),
        Some(Expiring::Own) => decode(value).map(|own: Own| own.store_ms < horizon.messages_ms),
        Some(Expiring::Entry) => decode(value).map(|entry: EntryTime| entry.stamp().store_ms < horizon.inbox_ms),
        Some(Expiring::Send) => decode(value).map(|send: SendByCid| send.stamp().store_ms < horizon.inbox_ms),
        Some(Expiring::Idempotency) => {
            decode(value).map(|record: IdempotencyRecord| record.store_ms < horizon.inbox_ms)
        }
        Some(Expiring::Job) => decode(value).map(|job: Finished| job.has_expired(horizon)),
        None => return false,
    };
    has_expired.unwrap_or(false)
}
