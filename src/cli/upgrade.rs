//! `ringgate upgrade --detach`: for a supervisor, whose reload command has to end.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use anyhow::Context;

/// Runs this very command without the flag. It returns once that has taken over, or has failed and said why.
pub fn detach() -> anyhow::Result<ExitCode> {
    let arguments = std::env::args_os().skip(1).filter(|argument| argument != "--detach");
    let mut command = Command::new(std::env::current_exe()?);
    // Out of reach of a Ctrl-C that is meant for the caller.
    command.process_group(0);
    let mut successor =
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).spawn().context("cannot start")?;
    // A gateway prints nothing until it is ready.
    match BufReader::new(successor.stdout.take().expect("it is piped")).lines().next() {
        Some(line) => super::print(format_args!("{}, as process {}", line?, successor.id()))?,
        None => return Ok(ExitCode::from(successor.wait()?.code().map_or(1, |code| code.max(1) as u8))),
    }
    Ok(ExitCode::SUCCESS)
}
