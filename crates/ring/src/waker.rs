//! Waking a ring's thread from another.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use nix::sys::eventfd::{EfdFlags, EventFd};

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const NOTIFIED: u8 = 2;

/// Ends a ring's wait, or keeps its next one from sleeping. It costs a system call only when the ring sleeps.
///
/// Queue the work, then wake. The ring's thread looks at its queues after every wait, so nothing is missed.
#[derive(Clone)]
pub struct Waker(Arc<Shared>);

struct Shared {
    state: AtomicU8,
    /// The ring watches this for edges and never reads it. Its counter has 64 bits, so it does not fill up.
    eventfd: EventFd,
}

impl Waker {
    pub(crate) fn new() -> io::Result<Self> {
        let eventfd = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self(Arc::new(Shared { state: AtomicU8::new(AWAKE), eventfd })))
    }

    pub fn wake(&self) {
        if self.0.state.swap(NOTIFIED, SeqCst) == ASLEEP {
            self.0.eventfd.write(1).expect("an eventfd takes a write until its counter is full");
        }
    }

    pub(crate) fn eventfd(&self) -> BorrowedFd<'_> {
        self.0.eventfd.as_fd()
    }

    /// Marks the ring as asleep. Returns false if a wake-up came since the last wait, and the ring must not sleep.
    pub(crate) fn fall_asleep(&self) -> bool {
        self.0.state.compare_exchange(AWAKE, ASLEEP, SeqCst, SeqCst).is_ok()
    }

    pub(crate) fn get_up(&self) {
        // A swap, not a store: reading the waker's write is what makes its queued work visible.
        self.0.state.swap(AWAKE, SeqCst);
    }
}
