//! The submission and completion queues, and the system call that moves both.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use io_uring::types::{SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, squeue};
use nix::errno::Errno;

use crate::Until;

pub struct Queues {
    ring: IoUring,
    enabled: bool,
    /// Requests that found the submission queue full. A socket has at most five, so the sockets bound it.
    overflow: VecDeque<squeue::Entry>,
    completed: VecDeque<cqueue::Entry>,
}

impl Queues {
    pub fn new(entries: u32) -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_cqsize(entries * 8)
            .setup_submit_all()
            // With these flags the kernel does this ring's work only inside `enter`, in batches, and never interrupts
            // the thread.
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            // The single issuer is whoever enables the ring, so another thread can set it up.
            .setup_r_disabled()
            .build(entries)?;
        Ok(Self { ring, enabled: false, overflow: VecDeque::new(), completed: VecDeque::new() })
    }

    pub fn ring(&self) -> &IoUring {
        &self.ring
    }

    /// Queues a request for the next `enter`. It never enters the kernel itself.
    ///
    /// # Safety
    /// The memory and the descriptor that the request names must stay valid until its last completion.
    pub unsafe fn push(&mut self, request: squeue::Entry) {
        // SAFETY: the caller's promise is the one that the queue asks for.
        if !self.overflow.is_empty() || unsafe { self.ring.submission().push(&request) }.is_err() {
            self.overflow.push_back(request);
        }
    }

    /// Submits every request, waits up to `timeout` for completions, and collects those that are ready.
    pub fn enter(&mut self, mut timeout: Duration, until: Until) -> io::Result<()> {
        if !self.enabled {
            self.ring.submitter().register_enable_rings()?;
            // Only `shutdown` needs the kernel's helper threads, and it never blocks them.
            self.ring.submitter().register_iowq_max_workers(&mut [1, 1])?;
            self.enabled = true;
        }
        while !self.overflow.is_empty() {
            let submitted = self.submit(0, Duration::ZERO)?;
            self.collect();
            self.refill();
            if submitted == 0 {
                // The kernel is short of memory. The rest goes in a later turn.
                timeout = timeout.min(Duration::from_millis(1));
                break;
            }
        }
        let many = self.ring.params().sq_entries() as usize * 2;
        match until {
            Until::ManyEvents => self.submit(many, if self.completed.is_empty() { timeout } else { Duration::ZERO })?,
            Until::FirstEvent => self.submit(usize::from(!timeout.is_zero() && self.completed.is_empty()), timeout)?,
        };
        // The kernel stops its deferred work soon after the wanted count is reached. Asking for many takes the rest.
        if until == Until::FirstEvent && self.ring.submission().taskrun() {
            self.submit(many, Duration::ZERO)?;
        }
        self.collect();
        Ok(())
    }

    pub fn completions(&self) -> impl Iterator<Item = &cqueue::Entry> {
        self.completed.iter()
    }

    pub fn next_completion(&mut self) -> Option<cqueue::Entry> {
        self.completed.pop_front()
    }

    pub fn next_completion_if(&mut self, is_it: impl FnOnce(&cqueue::Entry) -> bool) -> Option<cqueue::Entry> {
        self.completed.pop_front_if(|completion| is_it(completion))
    }

    /// Takes the completions whose tags are `wanted`. The others keep their order.
    pub fn take_completions(&mut self, wanted: impl Fn(u64) -> bool) -> VecDeque<cqueue::Entry> {
        let taken;
        (taken, self.completed) = self.completed.drain(..).partition(|completion| wanted(completion.user_data()));
        taken
    }

    /// Whether every completion has been taken, also those that the kernel keeps aside when the queue is full.
    pub fn is_drained(&mut self) -> bool {
        self.completed.is_empty() && self.ring.completion().is_empty() && !self.ring.submission().cq_overflow()
    }

    fn submit(&mut self, want: usize, timeout: Duration) -> io::Result<usize> {
        let timeout = Timespec::from(timeout);
        // Waiting for clients is not waiting for a disk, and should not show as such in `top`.
        let flags = if self.ring.params().is_feature_no_iowait() { EnterFlags::NO_IOWAIT } else { EnterFlags::empty() };
        let result =
            self.ring.submitter().submit_with_args_and_flags(want, &SubmitArgs::new().timespec(&timeout), flags);
        result.or_else(|error| match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::ETIME | Errno::EINTR | Errno::EBUSY | Errno::EAGAIN) => Ok(0),
            _ => Err(error),
        })
    }

    fn collect(&mut self) {
        self.completed.extend(self.ring.completion());
    }

    fn refill(&mut self) {
        let mut submission = self.ring.submission();
        // SAFETY: each request came through `push`, whose caller keeps what it names valid.
        while self.overflow.pop_front_if(|request| unsafe { submission.push(request) }.is_ok()).is_some() {}
    }
}
