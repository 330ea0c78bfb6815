//! What the commands `ringgate` and `ringgate-loadgen` share: their output, their exit codes and their manuals.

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

/// A line for the user, on standard error. That nobody reads it is no failure.
pub fn tell(line: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "{line}");
}

/// A line of output. A reader that has left, as `head` does, is no failure.
pub fn print(line: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
        .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}
