//! Where the backend's requests wait for their outcomes. The admin port's connections bound how many do.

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

/// One request's place, given up when it is dropped.
pub struct ReplySlot<'a> {
    pub ticket: Ticket,
    pub outcome: oneshot::Receiver<Outcome>,
    pending_replies: &'a PendingReplies,
}

impl PendingReplies {
    pub fn claim(&self) -> ReplySlot<'_> {
        let (serial, (sender, outcome)) = (self.last_serial.fetch_add(1, Relaxed), oneshot::channel());
        self.waiting().insert(serial, sender);
        ReplySlot { ticket: Ticket { shard: Ticket::BACKEND, key: 0, serial }, outcome, pending_replies: self }
    }

    pub(super) fn hand_over(&self, serial: u64, outcome: Outcome) {
        if let Some(sender) = self.waiting().remove(&serial) {
            _ = sender.send(outcome);
        }
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<u64, oneshot::Sender<Outcome>>> {
        self.waiting.lock().expect("no holder panics")
    }
}

impl Drop for ReplySlot<'_> {
    fn drop(&mut self) {
        self.pending_replies.waiting().remove(&self.ticket.serial);
    }
}
