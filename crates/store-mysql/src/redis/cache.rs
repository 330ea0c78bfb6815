//! The state that the cache's feed and its readers share.

use std::sync::{Arc, Mutex};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use redis::Client;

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
    /// The server that is taking entries, if one is. Readers try no other.
    pub server: Mutex<Option<Arc<Client>>>,
    pub metrics: CacheMetrics,
}

impl Cache {
    pub fn server(&self) -> Option<Arc<Client>> {
        self.server.lock().expect("no holder panics").clone()
    }

    pub fn set_server(&self, server: Option<Arc<Client>>) {
        self.metrics.up.set(server.is_some().into());
        *self.server.lock().expect("no holder panics") = server;
    }
}
