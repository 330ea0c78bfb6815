//! The provided buffer ring: receive buffers that all sockets share, and that the kernel picks as bytes arrive.
//!
//! The kernel takes them in turn, which would keep all of them in memory and none in the cache. So they are put back in
//! order now and then, and the pages of those that are no longer reached are given up.

use std::alloc::{self, Layout};
use std::io;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use io_uring::IoUring;
use io_uring::types::BufRingEntry;
use nix::libc;

pub const GROUP: u16 = 0;

const BUFFER_BYTES: usize = 4096;
/// The kernel wants the entries page-aligned. This is the largest page that Linux uses.
const ALIGNMENT: usize = 64 << 10;
/// The buffers are put back in order once their number divided by this has been used.
const REWIND_SHARE: usize = 32;
const TRIM_INTERVAL: Duration = Duration::from_millis(500);

/// One allocation: the ring's entries, then the buffers. Unless `free` is called, it is leaked.
pub struct Buffers {
    memory: NonNull<u8>,
    count: u16,
    tail: u16,
    /// How many buffers have been used since they were last put in order.
    used: usize,
    /// How many from the first have been filled: since the last trim, and since their pages were given up.
    reached: usize,
    resident: usize,
    trim_at: Instant,
}

// SAFETY: the allocation has this one owner and is tied to no thread.
unsafe impl Send for Buffers {}

impl Buffers {
    pub fn register(ring: &IoUring, count: u16) -> io::Result<Self> {
        assert!(count.is_power_of_two());
        // SAFETY: the layout's size is not zero.
        let memory = NonNull::new(unsafe { alloc::alloc_zeroed(layout(count)) }).ok_or(io::ErrorKind::OutOfMemory)?;
        // SAFETY: the memory starts with `count` aligned entries, and is freed only once it is unregistered.
        let registered =
            unsafe { ring.submitter().register_buf_ring_with_flags(memory.as_ptr() as u64, count, GROUP, 0) };
        if let Err(error) = registered {
            // SAFETY: it was allocated above with this layout, and the kernel did not take it.
            unsafe { alloc::dealloc(memory.as_ptr(), layout(count)) };
            return Err(error);
        }
        let mut buffers = Self { memory, count, tail: 0, used: 0, reached: 0, resident: 0, trim_at: Instant::now() };
        (0..count).for_each(|id| buffers.offer(id));
        Ok(buffers)
    }

    pub fn count(&self) -> usize {
        self.count.into()
    }

    /// The buffer that begins where `length` bytes from the start of `id` end, if one does.
    pub fn following(id: u16, length: usize) -> Option<u16> {
        id.checked_add((length / BUFFER_BYTES).try_into().ok()?).filter(|_| length.is_multiple_of(BUFFER_BYTES))
    }

    /// The bytes that completions put in buffer `id` and those that follow it.
    ///
    /// # Safety
    /// The kernel must not write to the buffers while the slice lives.
    pub unsafe fn filled(&self, id: u16, length: usize) -> &[u8] {
        assert!(length <= (self.count() - usize::from(id)) * BUFFER_BYTES);
        // SAFETY: the range is inside the allocation, which was zeroed; the caller keeps writers away.
        unsafe { std::slice::from_raw_parts(self.start_of(id), length) }
    }

    /// Offers buffer `id` to the kernel again. Each completion's buffer is given back once.
    pub fn give_back(&mut self, id: u16) {
        (self.used, self.reached) = (self.used + 1, self.reached.max(usize::from(id) + 1));
        self.offer(id);
    }

    /// Puts the buffers back in order, if enough have been used. Every buffer that the kernel has picked must have been
    /// read and given back.
    pub fn rewind(&mut self, now: Instant) {
        if self.used > self.count() / REWIND_SHARE {
            (self.used, self.tail) = (0, self.tail.wrapping_sub(self.count));
            (0..self.count).for_each(|id| self.offer(id));
        }
        if now >= self.trim_at {
            self.trim_at = now + TRIM_INTERVAL;
            self.trim();
        }
    }

    /// # Safety
    /// The kernel must be done with the buffers, and `self` must not be used again.
    pub unsafe fn free(&mut self) {
        // SAFETY: `register` allocated it with this layout.
        unsafe { alloc::dealloc(self.memory.as_ptr(), layout(self.count)) };
    }

    fn trim(&mut self) {
        let reached = std::mem::take(&mut self.reached);
        let (kept, resident) = (reached.max(self.count() / REWIND_SHARE), self.resident.max(reached));
        self.resident = resident;
        let [start, end] =
            [kept, resident].map(|id| (entries_bytes(self.count) + id * BUFFER_BYTES).next_multiple_of(ALIGNMENT));
        // Pages are given up only after a large drop. Otherwise a load that only wavers would fault in the same pages
        // again and again.
        if resident > 2 * kept
            && let end = end.min(layout(self.count).size() / ALIGNMENT * ALIGNMENT)
            && start < end
        {
            // SAFETY: these are whole pages of buffers in our allocation. Nothing borrows them, and zeros will do.
            unsafe { libc::madvise(self.memory.as_ptr().add(start).cast(), end - start, libc::MADV_DONTNEED) };
            self.resident = kept;
        }
    }

    fn offer(&mut self, id: u16) {
        let entries = self.memory.as_ptr().cast::<BufRingEntry>();
        // SAFETY: the index is below `count`. The kernel reads entries only while this thread is inside the ring,
        // and this one only once the tail has passed it.
        let entry = unsafe { &mut *entries.add(usize::from(self.tail & (self.count - 1))) };
        entry.set_addr(self.start_of(id) as u64);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `entries` is the start of the registered ring.
        unsafe { BufRingEntry::publish_tail(entries, self.tail) };
    }

    fn start_of(&self, id: u16) -> *mut u8 {
        assert!(id < self.count);
        self.memory.as_ptr().wrapping_add(entries_bytes(self.count) + usize::from(id) * BUFFER_BYTES)
    }
}

fn entries_bytes(count: u16) -> usize {
    (usize::from(count) * size_of::<BufRingEntry>()).next_multiple_of(BUFFER_BYTES)
}

fn layout(count: u16) -> Layout {
    Layout::from_size_align(entries_bytes(count) + usize::from(count) * BUFFER_BYTES, ALIGNMENT)
        .expect("the buffers are at most 129 MiB")
}
