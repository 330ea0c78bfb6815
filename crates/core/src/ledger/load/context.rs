//! The committing gateway's own settings and time, as far as they change what a batch loads and does.

use crate::ledger::jobs::WantedEvents;

/// What a batch needs to know of the gateway that commits it.
#[derive(Clone, Copy, Default)]
pub struct Context {
    /// The gateway's worker number, which is in its message ids and names it in leases.
    pub worker: u32,
    /// The time of the batch by the store clock.
    pub store_ms: u64,
    pub wanted_events: WantedEvents,
}
