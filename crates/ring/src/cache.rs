//! Asks the processor for memory ahead of its use.
//!
//! With many sockets, the state of the one that an event names is rarely in the cache. A turn that asks for all of it
//! first waits for those misses together, and not one after another.

const LINE_BYTES: usize = 64;

/// Starts to load all of `value`, and does not wait for it. It does nothing but on x86-64.
pub fn prefetch<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    // The last byte is fetched too, since the value need not begin where a cache line does.
    for offset in (0..size_of::<T>()).step_by(LINE_BYTES).chain(size_of::<T>().checked_sub(1)) {
        prefetch_line(start.wrapping_add(offset));
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
fn prefetch_line(address: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has SSE, and a prefetch has no effect that a program can see.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) };
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_: *const u8) {}
