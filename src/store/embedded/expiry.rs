//! Frees what has expired.
//!
//! Every compaction drops the expired records that pass through it. Keys are hashed, so steady traffic rewrites each
//! table in turn, a few at a time, and expiry costs no write of its own. Where traffic is too light for that, the
//! sweeper finds that much has expired and asks for a compaction.

use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use fjall::compaction::filter::{CompactionFilter, CompactionFilterResult, Context, Factory, ItemAccessor, Verdict};
use fjall::{AbstractTree, Slice};

use super::Shared;
use super::engine::Engine;
use super::keys::{self, Named};
use super::records::{InboxEntry, MessageTime, SendByCid, decode};
use crate::ledger::StoredPost;
use crate::store::{Error, Retention, Sweeper};

const RECORDS_PER_STEP: usize = 2000;
const STEP_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_REST: Duration = Duration::from_hours(6);
/// Compacting everything holds up the small compactions. A larger store gets it only while it is quiet.
const QUICKLY_COMPACTED_BYTES: u64 = 1 << 30;

pub struct EmbeddedSweeper {
    engine: Shared,
    retention: Retention,
    walk: Walk,
}

/// One pass over all records.
#[derive(Default)]
struct Walk {
    after: Option<Slice>,
    bytes: usize,
    expired_bytes: usize,
    /// How far memtables had been flushed when it began.
    flushed: Option<u64>,
}

impl EmbeddedSweeper {
    pub(super) fn new(engine: Shared, retention: Retention) -> Self {
        Self { engine, retention, walk: Walk::default() }
    }
}

impl Sweeper for EmbeddedSweeper {
    fn step(&mut self) -> Result<Duration, Error> {
        self.engine.with(|engine| {
            if self.walk.advance(engine, self.retention.cutoff_ms())? {
                return Ok(STEP_PAUSE);
            }
            let Walk { bytes, expired_bytes, flushed, .. } = std::mem::take(&mut self.walk);
            let is_quiet = flushed == engine.records.tree.get_highest_persisted_seqno();
            if expired_bytes > bytes / 4 && (is_quiet || engine.records.disk_space() <= QUICKLY_COMPACTED_BYTES) {
                engine.compact()?;
            }
            Ok((self.retention.0 / 8).clamp(Duration::from_secs(1), LONGEST_REST))
        })
    }
}

impl Walk {
    /// False at the end.
    fn advance(&mut self, engine: &Engine, cutoff_ms: u64) -> Result<bool, Error> {
        if self.after.is_none() {
            self.flushed = engine.records.tree.get_highest_persisted_seqno();
        }
        let mut count = 0;
        for found in
            engine.records.range((self.after.clone().map_or(Unbounded, Excluded), Unbounded)).take(RECORDS_PER_STEP)
        {
            let (key, value) = found.into_inner()?;
            self.bytes += key.len() + value.len();
            self.expired_bytes += if has_expired(&key, &value, cutoff_ms) { key.len() + value.len() } else { 0 };
            (self.after, count) = (Some(key), count + 1);
        }
        Ok(count == RECORDS_PER_STEP)
    }
}

impl Factory for Retention {
    fn name(&self) -> &str {
        "retention"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        Box::new(Filter { cutoff_ms: self.cutoff_ms() })
    }
}

struct Filter {
    cutoff_ms: u64,
}

impl CompactionFilter for Filter {
    /// What expires is written once, so no older value lies beneath it and it needs no tombstone.
    fn filter_item(&mut self, item: ItemAccessor<'_>, _: &Context) -> CompactionFilterResult {
        Ok(if has_expired(item.key(), &item.value()?, self.cutoff_ms) { Verdict::Destroy } else { Verdict::Keep })
    }
}

/// A record that cannot be read is kept.
fn has_expired(key: &[u8], value: &[u8], cutoff_ms: u64) -> bool {
    let time_ms = keys::parse(key).and_then(|named| match named {
        Named::Message(_) => Ok(decode::<MessageTime>(value)?.time_ms),
        Named::Entry(..) => Ok(decode::<InboxEntry>(value)?.time_ms),
        Named::Send => Ok(decode::<SendByCid>(value)?.time_ms),
        Named::Post(_) => Ok(decode::<StoredPost>(value)?.time_ms),
        _ => Ok(u64::MAX),
    });
    time_ms.is_ok_and(|time_ms| time_ms < cutoff_ms)
}
