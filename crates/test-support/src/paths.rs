//! Where the checkout and the built commands are. Cargo tells that only to the package that has the commands.

use std::path::{Path, PathBuf};

pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

pub fn gateway_binary() -> String {
    profile_folder().join("ringgate").display().to_string()
}

pub fn loadgen_binary() -> String {
    profile_folder().join("ringgate-loadgen").display().to_string()
}

/// Cargo's folder for the files of tests. It is on a real disk, which `/tmp` may not be.
pub fn scratch_folder() -> PathBuf {
    profile_folder().with_file_name("tmp")
}

/// A test or a benchmark runs from the folder `deps` in this one.
fn profile_folder() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
}
