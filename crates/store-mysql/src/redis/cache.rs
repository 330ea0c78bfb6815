//! The state that the cache's feed and its readers share.

use std::sync::{Arc, Mutex};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use super::finder::Redis;
use crate::durable::DurableState;

/// The series that the cache keeps up to date.
pub struct CacheMetrics {
    pub hits: Counter,
    pub misses: Counter,
    pub up: Gauge,
}

/// What the feed and the readers share.
pub struct Cache {
    pub durable: Arc<DurableState>,
    /// How long an inbox stays after its last entry.
    pub life_ms: u64,
    /// The masters that are taking entries, if any are. Readers try no others.
    pub redis: Mutex<Option<Arc<Redis>>>,
    pub metrics: CacheMetrics,
}

impl Cache {
    pub fn redis(&self) -> Option<Arc<Redis>> {
        self.redis.lock().expect("no holder panics").clone()
    }

    pub fn set_redis(&self, redis: Option<Arc<Redis>>) {
        self.metrics.up.set(redis.is_some().into());
        *self.redis.lock().expect("no holder panics") = redis;
    }
}
