//! A queue between threads that is bounded in bytes too. A sender never waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use crossbeam_channel::{RecvTimeoutError, bounded};

pub struct Sender<T> {
    items: crossbeam_channel::Sender<(T, usize)>,
    queued_bytes: Arc<AtomicUsize>,
    most_bytes: usize,
}

pub struct Receiver<T> {
    items: crossbeam_channel::Receiver<(T, usize)>,
    queued_bytes: Arc<AtomicUsize>,
}

/// Makes a queue that is full when it has `most_items`, or once it has reached `most_bytes`.
pub fn weighed<T>(most_items: usize, most_bytes: usize) -> (Sender<T>, Receiver<T>) {
    let ((sender, receiver), queued_bytes) = (bounded(most_items), Arc::<AtomicUsize>::default());
    (
        Sender { items: sender, queued_bytes: queued_bytes.clone(), most_bytes },
        Receiver { items: receiver, queued_bytes },
    )
}

impl<T> Sender<T> {
    /// Queues an item of this many bytes. Gives the item back if there is no room, or no receiver.
    pub fn try_send(&self, item: T, bytes: usize) -> Result<(), T> {
        let sent = match self.queued_bytes.fetch_add(bytes, Relaxed) < self.most_bytes {
            true => self.items.try_send((item, bytes)).map_err(|refused| refused.into_inner().0),
            false => Err(item),
        };
        sent.inspect_err(|_| _ = self.queued_bytes.fetch_sub(bytes, Relaxed))
    }

    /// How many items are in the queue.
    pub fn waiting_items(&self) -> usize {
        self.items.len()
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { items: self.items.clone(), queued_bytes: self.queued_bytes.clone(), most_bytes: self.most_bytes }
    }
}

impl<T> Receiver<T> {
    /// Waits for an item, and takes those behind it too until they have reached `bytes` together.
    pub fn gather(&self, until: Instant, bytes: usize) -> Result<Vec<T>, RecvTimeoutError> {
        let (first, mut taken_bytes) = self.items.recv_deadline(until)?;
        let mut items = vec![first];
        while taken_bytes < bytes
            && let Ok((item, item_bytes)) = self.items.try_recv()
        {
            items.push(item);
            taken_bytes += item_bytes;
        }
        self.queued_bytes.fetch_sub(taken_bytes, Relaxed);
        Ok(items)
    }

    /// Takes only the items that are there now, so that a busy sender cannot keep the caller going.
    pub fn waiting(&self) -> impl Iterator<Item = T> {
        self.items.try_iter().take(self.items.len()).map(|(item, bytes)| {
            self.queued_bytes.fetch_sub(bytes, Relaxed);
            item
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_bound_refuses_and_taking_makes_room() {
        let (sender, receiver) = weighed(3, 100);
        assert_eq!(
            [(1, 60), (2, 60), (3, 1)].map(|(item, bytes)| sender.try_send(item, bytes)),
            [Ok(()), Ok(()), Err(3)]
        );
        assert_eq!(receiver.gather(Instant::now(), 60), Ok(vec![1]));
        assert_eq!([4, 5, 6].map(|item| sender.try_send(item, 1)), [Ok(()), Ok(()), Err(6)]);
        assert_eq!(Vec::from_iter(receiver.waiting()), [2, 4, 5]);
        assert_eq!(sender.queued_bytes.load(Relaxed), 0);
    }
}
