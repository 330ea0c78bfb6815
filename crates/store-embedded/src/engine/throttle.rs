//! Slows commits down when flushes or merges fall behind.
//!
//! A commit pauses in proportion to its size, and the pause grows smoothly with the backlog. So writers settle at the
//! pace that the disk can keep, and never meet one long stop.

use std::time::Duration;

/// The pace allowed at the least pressure, and how often it has halved at full pressure.
const FASTEST_BYTES_PER_S: f64 = (512 << 20) as f64;
const HALVINGS: f64 = 7.0;
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// How far `value` has come from `calm` towards `limit`, from 0 to 1.
pub fn pressure(value: usize, calm: usize, limit: usize) -> f64 {
    (value.saturating_sub(calm) as f64 / (limit - calm) as f64).min(1.0)
}

/// How long a commit of `bytes` pauses under `pressure`.
pub fn pause(bytes: usize, pressure: f64) -> Duration {
    let seconds = bytes as f64 / FASTEST_BYTES_PER_S * ((pressure * HALVINGS).exp2() - 1.0);
    Duration::from_secs_f64(seconds).min(LONGEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_grows_from_nothing_in_small_steps_and_has_a_bound() {
        let pauses: Vec<_> = (0..60).map(|runs| pause(256 << 10, pressure(runs, 16, 40))).collect();
        assert!(pauses[..=16].iter().all(Duration::is_zero));
        assert!(pauses[16..=40].windows(2).all(|two| two[0] < two[1] && two[1] - two[0] < Duration::from_millis(15)));
        assert_eq!(pause(usize::MAX, 1.0), LONGEST_PAUSE);
    }
}
