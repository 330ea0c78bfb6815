//! Serves the ids that begin with their time. It reserves a block of them in the store, and hands that out only for a
//! moment, so that their times stay true.

use std::ops::Range;
use std::time::Duration;

use ringgate_core::snowflake::PER_MS;
use ringgate_protocol::wire::Problem;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

/// How long a block is used, and so how much older than the store's answer an id's time can be.
const BLOCK_LIFETIME: Duration = Duration::from_millis(100);
/// The least length of a block. It is odd, so that blocks begin at every counter in turn, and rare ids spread evenly
/// modulo any number.
const LEAST_BLOCK: u64 = 8193;
/// How far the ids' times may run ahead of the clock.
const MAX_LEAD: Duration = Duration::from_millis(25);

pub struct Ticks(Mutex<Block>);

struct Block {
    start: u64,
    left: Range<u64>,
    stale_at: Instant,
    /// When the clock will have caught up with the times of the blocks reserved so far.
    caught_up_at: Instant,
}

impl Ticks {
    pub fn new() -> Self {
        Self(Mutex::new(Block { start: 0, left: 0..0, stale_at: Instant::now(), caught_up_at: Instant::now() }))
    }

    /// Takes `count` ids, and calls `reserve` with a length if that needs a new block. Returns what `reserve` gave for
    /// the block, and the caller's offsets from there.
    pub async fn take<F: Future<Output = Result<u64, Problem>>>(
        &self,
        count: u64,
        reserve: impl FnOnce(u64) -> F,
    ) -> Result<(u64, Range<u64>), Problem> {
        let mut block = self.0.lock().await;
        if block.left.end - block.left.start < count || Instant::now() >= block.stale_at {
            if block.caught_up_at > Instant::now() + MAX_LEAD {
                sleep_until(block.caught_up_at - MAX_LEAD).await;
            }
            let length = count.max(LEAST_BLOCK) | 1;
            let caught_up_at = block.caught_up_at.max(Instant::now()) + Duration::from_micros(length * 1000 / PER_MS);
            *block = Block {
                start: reserve(length).await?,
                left: 0..length,
                stale_at: Instant::now() + BLOCK_LIFETIME,
                caught_up_at,
            };
        }
        block.left.start += count;
        Ok((block.start, block.left.start - count..block.left.start))
    }
}
