//! Runs a fuzz target: briefly among the tests, and under libFuzzer in the build that `tests/fuzz` makes.
//!
//! A target is a unit test whose name begins with `fuzz_` and that calls [`fuzz`]. In an ordinary build it tries 2,000
//! mutations of its seeds, so that it cannot rot. Built with `--cfg fuzzing`, the same test hands control to libFuzzer.

use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Mutex;

const MUTANTS: u64 = 2000;

type Target = Box<dyn FnMut(&[u8]) -> bool + Send>;

static TARGET: Mutex<Option<Target>> = Mutex::new(None);

/// Fuzzes `target`, starting from `seeds`. `target` panics at a fault, and returns whether it accepted the input. It
/// must accept every seed.
pub fn fuzz(seeds: &[impl AsRef<[u8]>], mut target: impl FnMut(&[u8]) -> bool + Send + 'static) {
    seeds.iter().for_each(|seed| assert!(target(seed.as_ref()), "{}", seed.as_ref().escape_ascii()));
    if const { cfg!(fuzzing) } {
        return explore(seeds, Box::new(target));
    }
    let mut outcomes = [0, 0];
    for number in 0..MUTANTS {
        let mut rng = fastrand::Rng::with_seed(number);
        let mut input = rng.choice(seeds).unwrap().as_ref().to_vec();
        for _ in 0..rng.u8(1..3) {
            let at = rng.usize(..input.len());
            input[at] = rng.u8(..);
        }
        let is_accepted = catch_unwind(AssertUnwindSafe(|| target(&input)));
        outcomes[usize::from(is_accepted.unwrap_or_else(|_| panic!("on {}", input.escape_ascii())))] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > MUTANTS / 100), "too one-sided to test much: {outcomes:?}");
}

/// Runs libFuzzer with the arguments in `FUZZ_ARGUMENTS`, one on each line. The first is the corpus, or a file to
/// replay.
#[expect(unsafe_code)]
fn explore(seeds: &[impl AsRef<[u8]>], target: Target) {
    type Callback = extern "C" fn(*const u8, usize) -> c_int;
    unsafe extern "C" {
        fn LLVMFuzzerRunDriver(count: *mut c_int, arguments: *mut *const *const c_char, run: Callback) -> c_int;
    }
    extern "C" fn run(input: *const u8, length: usize) -> c_int {
        // SAFETY: libFuzzer lends that many bytes for the call, and never a null pointer.
        let input = unsafe { std::slice::from_raw_parts(input, length) };
        TARGET.lock().unwrap().as_mut().unwrap()(input);
        0
    }

    let lines = std::env::var("FUZZ_ARGUMENTS").expect("tests/fuzz sets it");
    let corpus = Path::new(lines.lines().next().unwrap());
    for (number, seed) in seeds.iter().enumerate().filter(|_| corpus.is_dir()) {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
    *TARGET.lock().unwrap() = Some(target);
    let words: Vec<_> = ["fuzz"].into_iter().chain(lines.lines()).map(|word| CString::new(word).unwrap()).collect();
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).collect();
    // SAFETY: the arguments outlive the call.
    unsafe { LLVMFuzzerRunDriver(&mut (words.len() as c_int), &mut pointers.as_ptr(), run) };
}
