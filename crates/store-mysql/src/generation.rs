//! Which store and epoch a gateway is serving.

use std::fmt;

use ringgate_core::ledger::Epoch;

use super::schema::TAKES_WRITES;

/// Identifies one store in one epoch. Within a generation, a user's seq stands for the same entry for ever, so keys in
/// Redis include it.
#[derive(Clone, Copy, PartialEq)]
pub struct StoreGeneration {
    pub epoch: Epoch,
    pub(super) store_id: u64,
}

impl StoreGeneration {
    /// An SQL condition on `im_store` that is true only on the primary, while it serves this generation.
    pub(super) fn is_served(self) -> String {
        let Self { epoch: Epoch(epoch), store_id } = self;
        format!("id = 1 AND epoch = {epoch} AND store_id = {store_id} AND state = 'serving' AND {TAKES_WRITES}")
    }
}

impl fmt::Display for StoreGeneration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:016x}", self.epoch, self.store_id)
    }
}
