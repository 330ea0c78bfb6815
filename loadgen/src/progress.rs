//! The progress line: rewritten in place on a terminal, and printed now and then elsewhere.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

pub struct Progress {
    shown_at: Instant,
}

impl Progress {
    pub fn new() -> Self {
        Self { shown_at: Instant::now() }
    }

    pub fn is_due(&self) -> bool {
        self.shown_at.elapsed() >= Duration::from_millis(if io::stderr().is_terminal() { 250 } else { 5000 })
    }

    pub fn show(&mut self, second: u64, line: impl Display) {
        let end = if io::stderr().is_terminal() { "" } else { "\n" };
        self.clear();
        _ = io::stderr().write_all(format!("{second:>4}s {line}{end}").as_bytes());
        self.shown_at = Instant::now();
    }

    pub fn clear(&self) {
        if io::stderr().is_terminal() {
            _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
