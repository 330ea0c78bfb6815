//! `ringgate upgrade --detach`: for a supervisor, whose reload command has to end.
//!
//! systemd waits for a service's main process to stop only if that was its own child when it was named. Any other gets
//! SIGKILL right after SIGTERM, and so cannot drain. The new gateway therefore becomes an orphan, which systemd adopts,
//! before it takes over.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::Context;

/// Runs this very command with `--daemon` for `--detach`. It returns once that has taken over, or has failed and said
/// why.
pub fn detach() -> anyhow::Result<()> {
    let arguments =
        std::env::args_os().skip(1).map(|argument| if argument == "--detach" { "--daemon".into() } else { argument });
    let mut command = Command::new(std::env::current_exe()?);
    let mut parent =
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot start")?;
    // The end of its input tells the daemon that its parent is gone.
    let input = parent.stdin.take();
    parent.wait()?;
    drop(input);

    // The daemon prints its process id, and then nothing until it is ready.
    let mut lines = BufReader::new(parent.stdout.take().expect("it is piped")).lines();
    let (pid, banner) = lines.next().zip(lines.next()).context("the new process has ended before it was ready")?;
    Ok(super::print(format_args!("{}, as process {}", banner?, pid?))?)
}

/// Returns in an orphan with a session of its own, out of reach of a Ctrl-C that is meant for the caller. It forks, so
/// it must run before any thread is started.
pub fn daemonize() -> anyhow::Result<()> {
    let (keeps_folder, keeps_streams) = (true, true);
    nix::unistd::daemon(keeps_folder, keeps_streams).context("cannot fork")?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(super::print(std::process::id())?)
}
