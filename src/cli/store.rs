//! `ringgate store`. All that it says goes to standard error, since an export may be on standard output.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};
use nix::sys::signal::{SigSet, Signal};

use super::{print, tell};
use crate::config::Settings;
use crate::server::{stores, upkeep};
use crate::store::backup::Summary;

/// Where there is no terminal to draw on, progress is a line this often.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a backup; on the embedded store the gateway must be stopped
    Export {
        /// A file, or - for standard output
        file: PathBuf,
    },
    /// Fill an empty store from a backup of either kind of store, and start a new epoch
    Import {
        /// A file, or - for standard input
        file: PathBuf,
        /// Keep the epoch and the cursors, so that clients go on where they were. The old store must not have been
        /// served since the export
        #[arg(long = "move")]
        is_move: bool,
    },
    /// Start a new history, as is needed after restoring a copy: messages stay, and every cursor is void
    NewEpoch,
}

pub fn run(settings: &Settings, command: Command) -> anyhow::Result<()> {
    let store = stores::describe(settings);
    match command {
        Command::Export { file } => {
            let summary = export(settings, &file).with_context(|| format!("cannot export to {}", file.display()))?;
            tell(format_args!("Exported {} from the {store}.", count(&summary)));
            if !summary.settled {
                tell("A gateway was running, so this is a backup to restore, and not for import --move.");
            }
        }
        Command::Import { file, is_move } => {
            let summary = import(settings, &file, is_move);
            let summary = summary.with_context(|| format!("cannot import {} into the {store}", file.display()))?;
            let clients = if is_move { "go on where they were" } else { "be told to start their inboxes again" };
            tell(format_args!("Imported {} into the {store}. Clients will {clients}.", count(&summary)));
        }
        Command::NewEpoch => {
            let epoch = upkeep::new_epoch(settings)?;
            print(format_args!("The epoch is now {epoch}. Clients will be told to start their inboxes again."))?;
        }
    }
    Ok(())
}

/// A file is written aside and renamed, so a failed export never takes the place of a good one.
fn export(settings: &Settings, path: &Path) -> anyhow::Result<Summary> {
    if path == Path::new("-") {
        ensure!(!io::stdout().is_terminal(), "standard output is a terminal; give a file, or a pipe");
        return upkeep::export(settings, Progress::new(io::stdout().lock(), None));
    }
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return upkeep::export(settings, Progress::new(File::options().write(true).open(path)?, None));
    }
    let draft = path.with_added_extension(format!("{}.part", std::process::id()));
    let file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    remove_if_interrupted(draft.clone())?;
    let written = upkeep::export(settings, Progress::new(&file, None)).and_then(|summary| {
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(std::path::absolute(path)?.with_file_name("."))?.sync_all()?;
        Ok(summary)
    });
    written.inspect_err(|_| _ = fs::remove_file(&draft))
}

/// The store's threads are started later, and so leave these signals to the one here.
fn remove_if_interrupted(draft: PathBuf) -> nix::Result<()> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    signals.thread_block()?;
    std::thread::spawn(move || {
        _ = (signals.wait(), fs::remove_file(draft));
        tell("ringgate: the export was interrupted");
        std::process::exit(1);
    });
    Ok(())
}

fn import(settings: &Settings, path: &Path, is_move: bool) -> anyhow::Result<Summary> {
    if path == Path::new("-") {
        return upkeep::import(settings, Progress::new(io::stdin().lock(), None), is_move);
    }
    let file = File::open(path)?;
    let total = Some(file.metadata()?.len()).filter(|&bytes| bytes > 0);
    upkeep::import(settings, Progress::new(file, total), is_move)
}

fn count(Summary { epoch, records, messages, .. }: &Summary) -> String {
    format!("{} messages in {} records, epoch {epoch},", HumanCount(*messages), HumanCount(*records))
}

/// Shows how many bytes have passed through a file.
struct Progress<F> {
    file: F,
    bar: ProgressBar,
    line_at: Instant,
}

impl<F> Progress<F> {
    fn new(file: F, total: Option<u64>) -> Self {
        let (bar, template) = match total {
            Some(total) => (ProgressBar::new(total), "{wide_bar} {bytes} of {total_bytes}, {eta} left"),
            None => (ProgressBar::no_length(), "{spinner} {bytes}, {bytes_per_sec}"),
        };
        let bar = bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"));
        Self { file, bar, line_at: Instant::now() + LINE_INTERVAL }
    }

    fn advance(&mut self, bytes: usize) -> usize {
        self.bar.inc(bytes as u64);
        if self.bar.is_hidden() && Instant::now() >= self.line_at {
            self.line_at = Instant::now() + LINE_INTERVAL;
            let total = self.bar.length().map(|total| format!(" of {}", HumanBytes(total))).unwrap_or_default();
            tell(format_args!("{}{total}", HumanBytes(self.bar.position())));
        }
        bytes
    }
}

impl<F: io::Read> io::Read for Progress<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).map(|bytes| self.advance(bytes))
    }
}

impl<F: io::Write> io::Write for Progress<F> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.file.write(buffer).map(|bytes| self.advance(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl<F> Drop for Progress<F> {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
