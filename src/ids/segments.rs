//! Dense numbers for each tag. The next segment is fetched while most of the last is left, so callers rarely wait, and a
//! short outage of the store goes unnoticed.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use quick_cache::sync::Cache;
use ringgate_core::ledger::counters::{self, Count};
use ringgate_protocol::Id;
use ringgate_protocol::wire::Problem;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::store::Store;

/// How many tags are kept in memory. A tag that is pushed out skips the rest of its segments.
const TAGS: usize = 10_000;
/// The step doubles while segments last less than this, and halves while they last over four times as long.
const TARGET_LIFETIME: Duration = Duration::from_secs(60);
const MOST_STEP: u64 = 1_000_000;

/// The numbers that this gateway has reserved for each tag. A segment is a range that one commit reserves in the store,
/// and a tag's step is the size of its next segment.
pub struct Segments {
    least_step: u64,
    tags: Cache<Id, Arc<Mutex<Tag>>>,
}

#[derive(Default)]
struct Tag {
    ranges: VecDeque<Range<u64>>,
    step: u64,
    refilled_at: Option<Instant>,
    refill: Option<JoinHandle<Result<Range<u64>, Problem>>>,
}

impl Segments {
    /// Starts with nothing reserved. `least_step` is the setting `ids.step`, below which no tag's step shrinks.
    pub fn new(least_step: u64) -> Self {
        Self { least_step, tags: Cache::new(TAGS) }
    }

    pub async fn take(&self, store: &impl Store, name: &Id, count: u64) -> Result<Vec<u64>, Problem> {
        let Ok(tag) = self.tags.get_or_insert_with(name, || Ok::<_, std::convert::Infallible>(Arc::default()));
        let mut tag = tag.lock().await;
        if tag.refill.as_ref().is_some_and(JoinHandle::is_finished) {
            // A failed refill is not this caller's error: it happened a while ago, and a new one starts below if it is
            // needed.
            _ = tag.await_refill().await;
        }
        while let missing @ 1.. = count.saturating_sub(tag.left()) {
            self.start_refill(store, name, &mut tag, missing);
            tag.await_refill().await?;
        }
        let ids = tag.ranges.iter_mut().flatten().take(count as usize).collect();
        tag.ranges.retain(|range| !range.is_empty());
        if tag.left() < tag.step - tag.step / 10 {
            self.start_refill(store, name, &mut tag, 0);
        }
        Ok(ids)
    }

    /// Starts fetching the tag's next segment in the background, unless that is under way already.
    fn start_refill(&self, store: &impl Store, name: &Id, tag: &mut Tag, at_least: u64) {
        if tag.refill.is_some() {
            return;
        }
        let step = match tag.refilled_at.take().map(|at| at.elapsed()) {
            Some(lasted) if lasted < TARGET_LIFETIME => (tag.step * 2).min(MOST_STEP),
            Some(lasted) if lasted > TARGET_LIFETIME * 4 => tag.step / 2,
            _ => tag.step,
        };
        tag.step = step.max(self.least_step).max(at_least);
        let (store, step, name) = (store.clone(), tag.step, counters::segment(name));
        tag.refill = Some(tokio::spawn(async move {
            let last = store.reserve(Count { name, step, above: 0 }).await?;
            Ok(last + 1..last + 1 + step)
        }));
    }
}

impl Tag {
    fn left(&self) -> u64 {
        self.ranges.iter().map(|range| range.end - range.start).sum()
    }

    /// Waits for the refill that is under way. If the caller gives up, the refill goes on and serves the next caller.
    async fn await_refill(&mut self) -> Result<(), Problem> {
        let result = self.refill.as_mut().expect("one is under way").await.expect("no refill panics");
        self.refill = None;
        self.ranges.push_back(result?);
        self.refilled_at = Some(Instant::now());
        Ok(())
    }
}
