//! For ids that begin with their time: takes a block from the store, and hands it out for a moment.

use std::ops::Range;
use std::time::Duration;

use ringgate_core::snowflake::PER_MS;
use ringgate_protocol::wire::Problem;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

/// An id's time is at most this much older than the store's answer.
const FRESH: Duration = Duration::from_millis(100);
/// It is odd, so that blocks begin at every counter in turn, and rare ids spread evenly modulo a shard count.
const LEAST_BLOCK: u64 = 8193;
/// How far the ids' times may run ahead of the clock.
const CREDIT: Duration = Duration::from_millis(25);

pub struct Ticks(Mutex<Block>);

struct Block {
    start: u64,
    left: Range<u64>,
    stale_at: Instant,
    /// When time will have caught up with the blocks so far.
    paid_at: Instant,
}

impl Ticks {
    pub fn new() -> Self {
        Self(Mutex::new(Block { start: 0, left: 0..0, stale_at: Instant::now(), paid_at: Instant::now() }))
    }

    /// What `reserve` gave for the block, and the steps from there that are the caller's.
    pub async fn take<F: Future<Output = Result<u64, Problem>>>(
        &self,
        count: u64,
        reserve: impl FnOnce(u64) -> F,
    ) -> Result<(u64, Range<u64>), Problem> {
        let mut block = self.0.lock().await;
        if block.left.end - block.left.start < count || Instant::now() >= block.stale_at {
            if block.paid_at > Instant::now() + CREDIT {
                sleep_until(block.paid_at - CREDIT).await;
            }
            let length = count.max(LEAST_BLOCK) | 1;
            let paid_at = block.paid_at.max(Instant::now()) + Duration::from_micros(length * 1000 / PER_MS);
            *block =
                Block { start: reserve(length).await?, left: 0..length, stale_at: Instant::now() + FRESH, paid_at };
        }
        block.left.start += count;
        Ok((block.start, block.left.start - count..block.left.start))
    }
}
