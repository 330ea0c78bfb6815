//! The embedded store as a [`Backend`]. A command that opens it locks the data folder first, so no gateway may be
//! running. Only an export can do without that.

use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, ensure};
use nix::unistd::{Gid, Uid, setfsgid, setfsuid};
use ringgate_config::{CurrentSecrets, Settings};
use ringgate_core::ledger::{Epoch, Retention};
use ringgate_ring::host::usable_cores;
use ringgate_store::backup::{self, Summary};
use ringgate_store::{Error, SeenBatches, Writer};
use ringgate_store_embedded::{Embedded, EmbeddedImport, EmbeddedReader, EmbeddedSnapshot, Resources};

use super::backend::{Backend, OpenStore, RetentionWork, RunningStore, StartContext, Started};
use super::space;
use crate::server::finding::Finding;
use crate::server::os_resources;
use crate::store_threads;

/// An export takes only the processor time that a running gateway leaves.
const EXPORT_NICENESS: i32 = 10;

pub struct EmbeddedBackend<'a> {
    pub settings: &'a Settings,
}

struct RunningEmbedded {
    reader: EmbeddedReader,
    /// It cannot change while a gateway has the store.
    epoch: Epoch,
}

impl Backend for EmbeddedBackend<'_> {
    fn kind(&self) -> u32 {
        0
    }

    fn describe(&self) -> String {
        format!("store in {}", self.location())
    }

    fn location(&self) -> String {
        self.folder().display().to_string()
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn joins_cluster(&self) -> bool {
        false
    }

    fn examine(&self) -> Vec<Finding> {
        space::examine(self.folder(), self.min_free()).into_iter().collect()
    }

    fn open(
        &self,
        open_files: usize,
        _: &CurrentSecrets,
        _: Option<SeenBatches>,
    ) -> anyhow::Result<Box<dyn OpenStore>> {
        let resources = Resources { open_files, min_free: self.min_free(), cores: usable_cores() };
        let store = Embedded::open(self.folder(), resources, self.settings.store.retention_periods());
        Ok(Box::new(store.with_context(|| self.cannot_open())?))
    }

    /// The old process was reached through the same data folder, so its store is this one.
    fn check_can_take_over(&self, _: Epoch, _: u32) -> anyhow::Result<()> {
        Ok(())
    }

    fn format(&self) -> anyhow::Result<Option<u32>> {
        // A folder that cannot be read must not pass for an empty one.
        self.folder().join(os_resources::LOCK_FILE).try_exists().with_context(|| self.cannot_open())?;
        Ok(Embedded::format(self.folder()))
    }

    fn migrate(&self) -> anyhow::Result<()> {
        self.on_existing(|| Embedded::migrate(self.folder()).with_context(|| self.cannot_open()))
    }

    fn new_epoch(&self, unix_ms: u64) -> anyhow::Result<Epoch> {
        self.on_existing(|| Embedded::new_epoch(self.folder(), unix_ms).with_context(|| self.cannot_open()))
    }

    fn with_retention(&self, work: RetentionWork) -> anyhow::Result<Retention> {
        self.on_existing(|| {
            let store = self.open_as_it_is()?;
            work(store.is_current().then(|| Box::new(store) as _))
        })
    }

    fn export(&self, file: &mut (dyn Write + Send)) -> anyhow::Result<Summary> {
        self.check_exists()?;
        // The snapshot keeps every table open.
        ringgate_ring::host::raise_open_file_limit()?;
        as_owner_of(self.folder(), || {
            rustix::process::nice(EXPORT_NICENESS)?;
            // The folder is not locked, so that an export never keeps a gateway from starting.
            let has_gateway = || os_resources::is_folder_locked(self.folder());
            let snapshot = EmbeddedSnapshot::take(self.folder(), has_gateway).with_context(|| self.cannot_open())?;
            Ok(space::sparing_reserve(self.folder(), self.min_free(), file, |out| backup::export(snapshot, out))?)
        })
    }

    fn import(&self, file: &mut (dyn Read + Send), is_move: bool) -> anyhow::Result<Summary> {
        self.with_lock(|| Ok(backup::import(file, is_move, |metadata| EmbeddedImport::begin(self.folder(), metadata))?))
    }
}

impl EmbeddedBackend<'_> {
    fn folder(&self) -> &Path {
        &self.settings.data_dir
    }

    fn min_free(&self) -> Option<u64> {
        self.settings.store.min_free.map(|bytes| bytes as u64)
    }

    fn open_as_it_is(&self) -> anyhow::Result<Embedded> {
        Embedded::open_as_it_is(self.folder()).with_context(|| self.cannot_open())
    }

    /// Like `with_lock`, for a command that must not create a store where there is none.
    fn on_existing<T: Send>(&self, work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
        self.check_exists()?;
        self.with_lock(work)
    }

    fn check_exists(&self) -> anyhow::Result<()> {
        ensure!(
            Embedded::exists(self.folder()),
            "there is no store in {}; give the gateway's --data-dir or --config",
            self.folder().display()
        );
        Ok(())
    }

    /// Runs `work` with the data folder locked, and as the folder's owner.
    fn with_lock<T: Send>(&self, work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
        as_owner_of(self.folder(), || {
            let _lock = os_resources::lock_folder(self.folder())?;
            work()
        })
    }
}

impl OpenStore for Embedded {
    fn epoch(&self) -> Epoch {
        Writer::epoch(self)
    }

    fn retention(&self) -> Retention {
        Embedded::retention(self).expect("opening a store records its retention")
    }

    fn start(self: Box<Self>, cx: StartContext) -> anyhow::Result<Started> {
        let running = Box::new(RunningEmbedded { reader: self.reader(), epoch: Writer::epoch(&*self) });
        let parts = self.into_parts(cx.readers.unwrap_or_else(|| Embedded::readers_for(usable_cores())));
        let (handle, threads) = store_threads::start(parts, cx.router, cx.status, cx.wanted_events)?;
        Ok(Started { handle, running, threads, member: None })
    }
}

impl RunningStore for RunningEmbedded {
    fn progress(&self) -> Result<(Epoch, SeenBatches), Error> {
        Ok((self.epoch, SeenBatches::new()))
    }

    fn flush(&self) -> Result<(), Error> {
        self.reader.flush()
    }
}

/// Runs `work` so that the files which it makes belong to the gateway's user, also if root has given the command.
/// Otherwise the gateway could not open them.
fn as_owner_of<T: Send>(folder: &Path, work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
    // The lock file is the gateway's own, while the folder may be a volume of another user.
    let found = folder.join(os_resources::LOCK_FILE).metadata().or_else(|_| folder.metadata());
    let Some(owner) = found.ok().filter(|_| Uid::effective().is_root()) else {
        return work();
    };
    // The change holds for one thread and those that it starts, so the caller can still write the backup's file.
    let as_owner = || {
        setfsgid(Gid::from_raw(owner.gid()));
        setfsuid(Uid::from_raw(owner.uid()));
        work()
    };
    std::thread::scope(|scope| scope.spawn(as_owner).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
