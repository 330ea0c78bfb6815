//! Keeps output from growing towards `limits.buffered`, where connections would have to be ended.
//!
//! As the buffers fill, the gateway stops queueing for those who read slowly: their events wait in the store, and their
//! signals are dropped. Pages get shorter for everybody. If the buffers fill further all the same, large signals are
//! dropped and large events wait, whoever they are for.

use std::sync::Arc;

use bytes::Bytes;

use super::shared_counters::SharedCounters;
use crate::transport::Wire;

/// A connection with this much unsent loses further signals. The second holds while the buffers are tight.
const SIGNAL_BACKLOG_BYTES: usize = 1 << 20;
const TIGHT_SIGNAL_BACKLOG_BYTES: usize = 64 << 10;
/// A frame of this size is worth sharing among its recipients. A smaller one is nearly free on an idle socket.
pub const LARGE_BYTES: usize = 4096;

/// What one shard may add to the buffers in this turn.
#[derive(Default)]
pub struct BufferRoom {
    is_tight: bool,
    signal_backlog_bytes: usize,
    /// How many more bytes of signals fit.
    signal_bytes: usize,
    /// Likewise of large events and posts.
    event_bytes: usize,
}

/// A buffer that many connections send from. It counts against the limit once, for as long as any of them has it.
struct Counted {
    bytes: Vec<u8>,
    counters: Arc<SharedCounters>,
}

impl BufferRoom {
    /// The buffers are tight from a quarter of the limit, signals end at half of it, and large events at five
    /// eighths. The allocator needs the rest.
    pub fn new(buffered_bytes: usize, limit: usize, shards: usize) -> Self {
        let is_tight = buffered_bytes >= limit / 4;
        Self {
            is_tight,
            signal_backlog_bytes: if is_tight { TIGHT_SIGNAL_BACKLOG_BYTES } else { SIGNAL_BACKLOG_BYTES },
            signal_bytes: (limit / 2).saturating_sub(buffered_bytes) / shards,
            event_bytes: (limit / 8 * 5).saturating_sub(buffered_bytes) / shards,
        }
    }

    /// Whether output that can wait in the store should, because this socket is still busy with earlier output.
    #[inline]
    pub fn holds_back(&self, wire: &Wire) -> bool {
        self.is_tight && wire.is_sending()
    }

    pub fn is_tight(&self) -> bool {
        self.is_tight
    }

    /// Whether a stored message of `bytes` may be written to `wire` now. If so, it is counted.
    #[inline]
    pub fn admits_event(&mut self, wire: &Wire, bytes: usize) -> bool {
        if bytes < LARGE_BYTES {
            return true;
        }
        let had_room = self.event_bytes > 0;
        self.event_bytes = self.event_bytes.saturating_sub(bytes * wire.format().growth());
        had_room
    }

    pub fn has_room_for_events(&self) -> bool {
        self.event_bytes > 0
    }

    /// By how much a page of history or conversations is cut short. Its reader may never take it.
    pub fn page_divisor(&self) -> usize {
        if self.is_tight { 16 } else { 1 }
    }

    /// Whether a copy of a signal of about `bytes` may be written to `wire`. If so, it is counted.
    #[inline(always)]
    pub fn admits_signal(&mut self, wire: &Wire, bytes: usize) -> bool {
        self.admits_shared_signal(wire)
            && match bytes {
                ..LARGE_BYTES => self.take(bytes) || !wire.has_unsent_output(),
                _ => self.take(bytes * wire.format().growth()),
            }
    }

    #[inline(always)]
    pub fn admits_shared_signal(&self, wire: &Wire) -> bool {
        wire.backlog_bytes() < self.signal_backlog_bytes
    }

    /// Counts more bytes of signals, if they fit.
    #[inline(always)]
    pub fn take(&mut self, bytes: usize) -> bool {
        self.signal_bytes.checked_sub(bytes).map(|left| self.signal_bytes = left).is_some()
    }

    /// Makes a buffer that many connections can send, if there is room for it.
    pub fn share(&mut self, bytes: Vec<u8>, counters: &Arc<SharedCounters>) -> Option<Bytes> {
        self.take(bytes.capacity()).then(|| {
            counters.buffered_bytes.add(bytes.capacity());
            Bytes::from_owner(Counted { bytes, counters: counters.clone() })
        })
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.counters.buffered_bytes.subtract(self.bytes.capacity());
    }
}
