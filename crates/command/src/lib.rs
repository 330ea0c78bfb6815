//! What the commands `ringgate` and `ringgate-loadgen` share: their output, their exit codes and their manuals.
//!
//! Both commands exit with 0 on success, 1 on a failure, and 2 on bad usage or settings. Neither fails because a reader
//! of its output has left.

mod manuals;

use std::io::{self, Write};
use std::process::ExitCode;

pub use manuals::write_manuals;

/// Reports an error, if there is one: 2 for bad settings, as for bad usage, and 1 for a failure.
pub fn exit_code(program: &str, result: anyhow::Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        tell(format_args!("{program}: {error:#}"));
        ExitCode::from(if error.is::<ringgate_config::Error>() { 2 } else { 1 })
    })
}

/// Writes a line for the user to standard error. A failure to write is ignored.
pub fn tell(line: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "{line}");
}

/// Writes a line to standard output. It is no error if the reader has left, as `head` does.
pub fn print(line: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
        .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}
