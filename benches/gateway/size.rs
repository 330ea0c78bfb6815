//! `cargo bench` runs a benchmark at full size. `cargo test` runs a tiny form, only to check that it still works.

use ringgate_test_support::is_benchmarking;

pub fn sized<T>(full: T, tiny: T) -> T {
    if is_benchmarking() { full } else { tiny }
}

/// Asserts a target of speed or memory, but only at full size, since a tiny form says nothing about those.
#[track_caller]
pub fn assert_target(is_met: bool, target: &str) {
    assert!(is_met || !is_benchmarking(), "missed the target: {target}");
}
