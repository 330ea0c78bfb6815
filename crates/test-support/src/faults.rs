//! Builds `faults.c`, and works its switches.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// A fault that a test can turn on. The variants are in the order of `struct switches` in `faults.c`.
#[derive(Clone, Copy)]
pub enum Switch {
    FailSyncs,
    HoldSyncs,
    /// Set by the gateway's side once a sync is being held.
    SyncsHeld,
    DiskFull,
    ClockStepSeconds,
}

pub struct Switches(File);

pub static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = crate::scratch_folder().join("faults.so");
    // The library is built under another name and then renamed, since another test process may be loading it.
    let draft = library.with_extension(std::process::id().to_string());
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/faults.c");
    let flags = ["-shared", "-fPIC", "-O1", "-Wall", "-Wextra", "-Werror", "-Wno-nonnull-compare"];
    let built = Command::new("cc").args(flags).arg(source).arg("-ldl").arg("-o").arg(&draft).status();
    assert!(built.expect("the tests need a C compiler, as the build does").success());
    std::fs::rename(draft, &library).unwrap();
    library
});

impl Switches {
    pub fn create(path: &Path) -> Self {
        let file = File::create_new(path).unwrap();
        file.set_len(4096).unwrap();
        Self(file)
    }

    pub fn set(&self, switch: Switch, value: i64) {
        self.0.write_all_at(&value.to_ne_bytes(), switch as u64 * 8).unwrap();
    }

    pub fn is_on(&self, switch: Switch) -> bool {
        let mut value = [0; 8];
        self.0.read_exact_at(&mut value, switch as u64 * 8).unwrap();
        value != [0; 8]
    }
}
