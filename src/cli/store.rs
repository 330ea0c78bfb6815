//! `ringgate store`. All that it says goes to standard error, since an export may be on standard output.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};
use nix::sys::signal::{SigSet, Signal};
use ringgate_config::{Settings, values};
use ringgate_core::clock;
use ringgate_core::ledger::{Period, Periods};
use ringgate_store::backup::{self, Summary};
use ringgate_store::{FORMAT, RetentionChange};

use super::{print, tell};
use crate::server::stores::{self, Backend};

/// Where there is no terminal to draw on, progress is a line this often.
const LINE_INTERVAL: Duration = Duration::from_secs(5);
/// The exit code of `status` for a store that needs a migration.
const NEEDS_MIGRATION: u8 = 3;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a backup of the store as it is now; the gateway may be running
    Export {
        /// A file, or - for standard output
        file: PathBuf,
    },
    /// Check that a backup is whole, and say what it holds; it needs no store
    Verify {
        /// A file, or - for standard input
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
    /// Change how long the store keeps things, after saying how much would go; on the embedded store the gateway must be
    /// stopped
    SetRetention {
        /// For messages: a duration, or forever [default: store.retention]
        #[arg(value_name = "DURATION", value_parser = values::retention)]
        messages: Option<Period>,
        /// For inbox entries and finished jobs [default: store.inbox_retention]
        #[arg(long, value_name = "DURATION", value_parser = values::retention)]
        inbox: Option<Period>,
        /// Do not ask before anything is deleted
        #[arg(long)]
        yes: bool,
    },
    /// Print the store's format, and exit 3 if it needs a migration; it changes nothing
    Status,
    /// Bring the store to this version's format, as serve and upgrade also do; no older version can open it afterwards
    Migrate,
}

pub fn run(settings: &Settings, command: Command) -> anyhow::Result<ExitCode> {
    let backend = stores::choose(settings);
    let store = backend.describe();
    match command {
        Command::Export { file } => {
            let summary = export(&*backend, &file).with_context(|| format!("cannot export to {}", file.display()))?;
            tell(format_args!("Exported {} from the {store}.", count(&summary)));
            if !summary.settled {
                tell("A gateway was running, so this is a backup to restore, and not for import --move.");
            }
        }
        Command::Verify { file } => {
            let summary = read(&file, |file| Ok(backup::verify(file)?));
            let summary = summary.with_context(|| format!("{} is not a good backup", file.display()))?;
            let taken = if summary.settled { "from a store at rest" } else { "beside a running gateway" };
            print(format_args!("The backup is whole: {} taken {taken}.", count(&summary)))?;
        }
        Command::Import { file, is_move } => {
            let summary = read(&file, |file| backend.import(file, is_move));
            let summary = summary.with_context(|| format!("cannot import {} into the {store}", file.display()))?;
            let clients = if is_move { "go on where they were" } else { "be told to start their inboxes again" };
            tell(format_args!("Imported {} into the {store}. Clients will {clients}.", count(&summary)));
        }
        Command::NewEpoch => {
            // This migrates an embedded store of an older format, and reports that in the log.
            let _flush_at_exit = super::serve::start_log(&settings.log, &[]);
            let epoch = backend.new_epoch(clock::unix_ms())?;
            print(format_args!("The epoch is now {epoch}. Clients will be told to start their inboxes again."))?;
        }
        Command::SetRetention { messages, inbox, yes } => {
            let set = settings.store.retention_periods();
            let asked = Periods { messages: messages.or(set.messages), inbox: inbox.or(set.inbox) };
            ensure!(asked != Periods::default(), "give a duration such as 90d or forever, or set store.retention");
            let retention = stores::admin::set_retention(&*backend, asked, |change| confirm(change, yes))?;
            tell(format_args!("The retention of the {store} is now: {retention}."));
            let is_longer = |set: Option<Period>, now: Option<Period>| now.is_some() && set > now;
            if is_longer(set.messages, messages) || is_longer(set.inbox, inbox) {
                tell("Change the settings too: a gateway that starts with a longer retention gives it to the store.");
            }
        }
        Command::Status => match backend.format()? {
            None => print(format_args!("There is no {store} yet."))?,
            Some(FORMAT) => print(format_args!("The {store} is in format {FORMAT}, which this version writes."))?,
            Some(older) => {
                print(format_args!("The {store} is in format {older}, and needs a migration to format {FORMAT}."))?;
                return Ok(ExitCode::from(NEEDS_MIGRATION));
            }
        },
        Command::Migrate => {
            let _flush_at_exit = super::serve::start_log(&settings.log, &[]);
            backend.migrate()?;
            print(format_args!("The {store} is in format {FORMAT}."))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Says what a change of retention would delete, and fails unless that is nothing or the operator agrees.
fn confirm(change: &RetentionChange, has_agreed: bool) -> anyhow::Result<()> {
    let &RetentionChange { before, after, messages, entries } = change;
    if let Some(before) = before {
        tell(format_args!("From: {before}"));
    }
    tell(format_args!("To:   {after}"));
    tell(format_args!("{} messages and {} inbox entries will go for good.", HumanCount(messages), HumanCount(entries)));
    if has_agreed || messages + entries == 0 {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        bail!("nothing was changed; repeat the command with --yes to delete them");
    }
    tell("Type yes to delete them:");
    let answer = io::stdin().lines().next().transpose()?;
    ensure!(answer.is_some_and(|answer| answer.trim().eq_ignore_ascii_case("yes")), "nothing was changed");
    Ok(())
}

/// A file is written aside and renamed, so a failed export never takes the place of a good one.
fn export(backend: &dyn Backend, path: &Path) -> anyhow::Result<Summary> {
    if path == Path::new("-") {
        ensure!(!io::stdout().is_terminal(), "standard output is a terminal; give a file, or a pipe");
        return backend.export(&mut Progress::new(io::stdout(), None));
    }
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return backend.export(&mut Progress::new(File::options().write(true).open(path)?, None));
    }
    let draft = path.with_added_extension(format!("{}.part", std::process::id()));
    let file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    remove_if_interrupted(draft.clone())?;
    let written = backend.export(&mut Progress::new(&file, None)).and_then(|summary| {
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(std::path::absolute(path)?.with_file_name("."))?.sync_all()?;
        Ok(summary)
    });
    written.inspect_err(|_| _ = fs::remove_file(&draft))
}

/// Deletes `draft` and exits on a signal. The store's threads start later, and so inherit the blocked signals.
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

fn read(
    path: &Path,
    work: impl FnOnce(&mut (dyn io::Read + Send)) -> anyhow::Result<Summary>,
) -> anyhow::Result<Summary> {
    if path == Path::new("-") {
        return work(&mut Progress::new(io::stdin(), None));
    }
    let file = File::open(path)?;
    let total = Some(file.metadata()?.len()).filter(|&bytes| bytes > 0);
    work(&mut Progress::new(file, total))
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
