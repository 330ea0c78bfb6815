//! For benchmarks, which have no harness: whether to measure, and which of their checks `cargo test` asks for.

use std::time::Instant;

/// The harness's options that take the next word.
const WITH_VALUE: [&str; 6] = ["--color", "--format", "--logfile", "--shuffle-seed", "--test-threads", "-Z"];

/// `cargo bench` passes this argument, and `cargo test` does not.
pub fn is_benchmarking() -> bool {
    std::env::args().any(|argument| argument == "--bench")
}

/// The arguments of `cargo test`, understood as its own harness understands them.
#[derive(Default)]
pub struct Selection {
    filters: Vec<String>,
    skips: Vec<String>,
    flags: Vec<String>,
}

impl Selection {
    pub fn from_arguments() -> Self {
        let (mut selection, mut words) = (Self::default(), std::env::args().skip(1));
        while let Some(word) = words.next() {
            match word.as_str() {
                "--skip" => selection.skips.extend(words.next()),
                _ if let Some(skip) = word.strip_prefix("--skip=") => selection.skips.push(skip.into()),
                option if WITH_VALUE.contains(&option) => _ = words.next(),
                flag if flag.starts_with('-') => selection.flags.push(word),
                _ => selection.filters.push(word),
            }
        }
        selection
    }

    /// Runs or lists a check, if it is asked for. One that fails panics.
    pub fn run(&self, name: &str, check: impl FnOnce()) {
        let has = |flag| self.flags.iter().any(|given| given == flag);
        let matches = |word: &String| if has("--exact") { name == word } else { name.contains(word) };
        let is_asked = self.filters.is_empty() || self.filters.iter().any(matches);
        if !is_asked || self.skips.iter().any(matches) || has("--ignored") {
            return;
        }
        if has("--list") {
            return println!("{name}: test");
        }
        let started = Instant::now();
        check();
        println!("test {name} ... ok, in {:.1?}", started.elapsed());
    }
}
