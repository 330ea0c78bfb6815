//! Matches the store's outcomes to the API requests that wait for them.
//!
//! The table needs no bound of its own, since the admin port limits its connections and each has one request at a time.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use foldhash::HashMap;
use ringgate_core::ledger::{Outcome, Ticket};
use tokio::sync::oneshot;

#[derive(Default)]
pub struct PendingReplies {
    last_serial: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Outcome>>>,
}

/// One request's entry in [`PendingReplies`]. Dropping it removes the entry, so a late outcome is discarded.
pub struct ReplySlot<'a> {
    pub ticket: Ticket,
    receiver: oneshot::Receiver<Outcome>,
    pending_replies: &'a PendingReplies,
}

impl PendingReplies {
    /// Makes a slot with a new ticket, which the request must carry to the store.
    pub fn register(&self) -> ReplySlot<'_> {
        let serial = self.last_serial.fetch_add(1, Relaxed);
        let (sender, receiver) = oneshot::channel();
        self.waiting().insert(serial, sender);
        ReplySlot { ticket: Ticket { shard: Ticket::BACKEND, key: 0, serial }, receiver, pending_replies: self }
    }

    /// Gives `outcome` to the request with this serial, if that is still waiting.
    pub(super) fn complete(&self, serial: u64, outcome: Outcome) {
        if let Some(sender) = self.waiting().remove(&serial) {
            _ = sender.send(outcome);
        }
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<u64, oneshot::Sender<Outcome>>> {
        self.waiting.lock().expect("no thread panics with this lock")
    }
}

impl ReplySlot<'_> {
    /// Waits for the outcome that carries this slot's ticket.
    pub async fn outcome(&mut self) -> Outcome {
        (&mut self.receiver).await.expect("the sender is kept until it sends or the slot is dropped")
    }
}

impl Drop for ReplySlot<'_> {
    fn drop(&mut self) {
        self.pending_replies.waiting().remove(&self.ticket.serial);
    }
}
