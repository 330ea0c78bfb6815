//! The store on MySQL or MariaDB: one transaction a batch.
//!
//! A batch locks its gateway's lease, then devices, jobs, conversations, inboxes, destinations and counters, each in
//! sorted order, and keeps nothing of them afterwards. So several gateways can write to one database.

pub mod redis;

mod aging;
mod commits;
mod connector;
mod fence;
mod follower;
mod jobs;
mod lease;
mod link;
mod lock_waits;
mod migration;
mod peers;
mod reader;
mod rows;
mod schema;
mod sql;
mod sweeper;
mod tables;
mod transfer;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus_client::metrics::gauge::Gauge;
use ringgate_core::ledger::{Changes, Epoch, Horizon, Periods, Retention, Source};
use ringgate_core::snowflake::Snowflakes;
use ringgate_store::{CommitMarker, EpochWatermarks, Error, FORMAT, Parts, READER_KINDS, Writer, random};

pub use aging::MysqlAging;
pub use commits::{Commits, Marks, Round};
pub use fence::{CacheScope, Fence, StoreGeneration};
use lease::{Lease, RENEWED};
pub use link::Server;
use link::{Link, Purpose};
use migration::Ending;
pub use peers::ConfigFingerprint;
use reader::MysqlReader;
use schema::TAKES_WRITES;
use sql::Script;
use sweeper::MysqlSweeper;
use tables::Tables;
pub use transfer::{MysqlImport, MysqlSnapshot};

const COMMIT_MARKER_FILE: &str = "mysql-lease";
/// For a server that is starting beside the gateway.
const START_PATIENCE: Duration = Duration::from_secs(5);
const START_RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Of each kind. They mostly wait for the server, so the cores do not matter.
const READERS: [usize; READER_KINDS] = [3, 2, 2];

pub struct Mysql {
    server: Server,
    /// As the store had it a second ago at most.
    retention: Option<Retention>,
    fingerprint: ConfigFingerprint,
    /// `None` from a failure until the store has been reopened.
    link: Option<Link>,
    lease: Lease,
    fence: Arc<Fence>,
    commit_marker: CommitMarker,
    watermarks: EpochWatermarks,
}

impl Mysql {
    /// Makes or migrates the tables, and leases a worker number. The caller holds the lock of `data_dir`.
    ///
    /// With `inherited` marks it goes on as the very holder of the lease, so that the one before can have it back.
    pub fn open(
        server: Server,
        data_dir: &Path,
        asked: Periods,
        fingerprint: ConfigFingerprint,
        inherited: Option<Marks>,
    ) -> Result<Self, Error> {
        let (commit_marker, known) = CommitMarker::open::<Lease>(&data_dir.join(COMMIT_MARKER_FILE))?;
        let watermarks = EpochWatermarks::open(data_dir)?;
        let holder = known.filter(|_| inherited.is_some()).map_or_else(random, |known| Ok(known.holder))?;
        let ending = match (&inherited, known) {
            (Some(_), _) => Ending::Anybody,
            (None, known) => known.map_or(Ending::Nobody, |known| Ending::Predecessor(known.holder)),
        };
        let (deadline, mut awaited) = (Instant::now() + START_PATIENCE, None);
        let (link, lease) = loop {
            let attempt = server.connect(Purpose::Committing).and_then(|mut link| {
                if !migration::is_current(&mut link)? {
                    migration::migrate(&mut server.connect(Purpose::Maintaining)?, &server, ending)?;
                    link = server.connect(Purpose::Committing)?;
                }
                schema::check_server(&mut link)?;
                lease::take(&mut link, &watermarks, known, holder, &fingerprint, Some(asked)).map(|lease| (link, lease))
            });
            match attempt {
                // Clients are waiting, and the gateway that has them can go on.
                result if inherited.is_some() => break result?,
                Err(Error::Io(_) | Error::Conflict(_)) if Instant::now() < deadline => {}
                Err(Error::Taken { reason, lease_until }) if awaited.iter().all(|first| *first == lease_until) => {
                    if awaited.replace(lease_until).is_none() {
                        tracing::info!("{reason}. Waiting up to 15 s, in case that one has been killed");
                    }
                }
                result => break result?,
            }
            std::thread::sleep(START_RETRY_PAUSE);
        };
        if known.is_some_and(|known| known.epoch != lease.epoch && known.store_id != lease.store_id) {
            tracing::warn!("this is not the database that this gateway served last; its clients will be reset");
        }
        let mut store = Self {
            server,
            retention: None,
            fingerprint,
            link: None,
            lease,
            fence: Arc::default(),
            commit_marker,
            watermarks,
        };
        inherited.into_iter().for_each(|marks| store.fence.offer_marks(lease.history(), marks));
        store.resume(link, lease)?;
        Ok(store)
    }

    /// Starts a new history from what the database now holds. Gateways may be running.
    pub fn new_epoch(server: &Server, data_dir: &Path, unix_ms: u64) -> Result<Epoch, Error> {
        let mut link = connect_to_store(server)?;
        lease::start_epoch(&mut link, CommitMarker::peek(&data_dir.join(COMMIT_MARKER_FILE)), unix_ms)
    }

    pub fn migrate(server: &Server) -> Result<(), Error> {
        migration::migrate(&mut connect_to_store(server)?, server, Ending::Nobody)
    }

    /// The format of the store, if there is one. It is the older one until a migration has ended.
    pub fn format(server: &Server) -> Result<Option<u32>, Error> {
        let mut link = server.connect(Purpose::Reading)?;
        let has_store = schema::version(&mut link)? > 0;
        Ok(has_store.then_some(if migration::is_current(&mut link)? { FORMAT } else { 1 }))
    }

    /// Checks that the user may migrate the tables, and that no gateway is in the way but the one that has `data_dir`.
    pub fn check_can_migrate(server: &Server, data_dir: &Path) -> Result<(), Error> {
        let known = CommitMarker::peek::<Lease>(&data_dir.join(COMMIT_MARKER_FILE));
        let ending = known.map_or(Ending::Nobody, |known| Ending::Predecessor(known.holder));
        migration::prepare(&mut server.connect(Purpose::Maintaining)?, ending)
    }

    pub fn retention(&self) -> Option<Retention> {
        self.retention
    }

    /// The server's version, and its settings that can lose messages. Like the next, it changes nothing.
    pub fn examine(server: &Server) -> Result<(String, Vec<String>), Error> {
        let mut link = server.connect(Purpose::Reading)?;
        schema::version(&mut link)?;
        Ok((link.one("SELECT VERSION()", |row| row.text())?.unwrap_or_default(), schema::risks(&mut link)?))
    }

    pub fn stored_epoch(server: &Server) -> Result<Option<Epoch>, Error> {
        let mut link = server.connect(Purpose::Reading)?;
        let has_store = schema::version(&mut link)? > 0;
        has_store.then(|| schema::Identity::read(&mut link, "").map(|store| Epoch(store.epoch))).transpose()
    }

    pub fn fence(&self) -> Arc<Fence> {
        self.fence.clone()
    }

    pub fn commits(&self) -> Commits {
        Commits::new(self.server.clone(), self.fence())
    }

    pub fn worker(&self) -> u32 {
        self.lease.worker
    }

    pub fn into_parts(self, expiry_lag: Gauge) -> Parts<Self, MysqlReader, MysqlSweeper> {
        let reader = || MysqlReader::new(self.server.clone(), self.fence());
        let readers = READERS.map(|count| std::iter::repeat_with(reader).take(count).collect());
        Parts {
            readers,
            sweeper: MysqlSweeper::new(self.server.clone(), self.fence(), self.inbox_retention(), expiry_lag),
            writer: self,
        }
    }

    /// As of the start, for what paces itself by it.
    pub fn inbox_retention(&self) -> Duration {
        self.retention.map_or(Duration::MAX, |retention| retention.inbox().duration())
    }

    /// Takes up the other gateways' time, and any change of the retention. The two are read together, so that a horizon
    /// never comes of a new time and an old retention.
    fn read_clock(&mut self) -> Result<u64, Error> {
        let store_ms;
        (self.retention, store_ms) = self.on_link(aging::read)?;
        self.fence.set_horizon(self.retention.map(|retention| retention.horizon(store_ms)).unwrap_or_default());
        Ok(store_ms)
    }

    fn resume(&mut self, mut link: Link, lease: Lease) -> Result<(), Error> {
        self.fence.offer_marks(lease.history(), commits::marks(&mut link)?);
        self.link = Some(link);
        self.read_clock()?;
        self.confirm(lease)?;
        Ok(self.commit_marker.sync()?)
    }

    fn confirm(&mut self, mut lease: Lease) -> Result<(), Error> {
        // The readers may have seen more of them.
        lease.other_batches = self.fence.get().map_or(lease.other_batches, |seen| seen.other_batches);
        self.lease = lease;
        self.commit_marker.note(&lease)?;
        self.watermarks.note(self.epoch(), lease.other_batches + lease.batch)?;
        self.fence.set(Some(lease));
        Ok(())
    }

    /// After any error but a conflict the link is dropped, which ends its transaction.
    fn on_link<T>(&mut self, work: impl FnOnce(&mut Link) -> Result<T, Error>) -> Result<T, Error> {
        let result = work(self.link.as_mut().ok_or(Error::Closed)?);
        if result.as_ref().is_err_and(|error| !matches!(error, Error::Conflict(_))) {
            self.close();
        }
        result
    }
}

impl Writer for Mysql {
    /// It renews the lease, and notices a server that has gone or changed while nobody sends.
    fn keep_alive_interval(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn store_ms(&self) -> u64 {
        self.lease.store_ms
    }

    fn epoch(&self) -> Epoch {
        Epoch(self.lease.epoch)
    }

    fn ids(&self) -> Snowflakes {
        Snowflakes::resume(self.lease.worker as u16, self.lease.id_ceiling_ms)
    }

    fn begin(&mut self) -> Result<impl Source<Error = Error>, Error> {
        let Lease { worker, holder, batch, epoch, .. } = self.lease;
        let lock = format!(
            "START TRANSACTION;
             SELECT holder, batch, {TAKES_WRITES} FROM im_committer WHERE worker = {worker} FOR UPDATE"
        );
        self.on_link(|link| match link.one(&lock, |row| Ok((row.parse()?, row.parse()?, row.parse::<u8>()?)))? {
            Some((_, _, 0)) => Err(lease::read_only()),
            Some(found) if found == (holder, batch, 1) => Ok(()),
            _ => Err(io::Error::other(format!("the lease of worker {worker} is not as this gateway left it")).into()),
        })?;
        let link = self.link.as_mut().ok_or(Error::Closed)?;
        Ok(Tables { lock: link.lock_waits.clause(), link, epoch: Epoch(epoch), horizon: Horizon::default() })
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), Error> {
        let batch = self.lease.batch + u64::from(!changes.records.is_empty());
        let store_ms = self.lease.store_ms.max(changes.store_ms);
        let lease = Lease { batch, id_ceiling_ms: changes.id_ceiling_ms, store_ms, ..self.lease };
        let (Lease { worker, batch, id_ceiling_ms, .. }, mut script) = (lease, Script::default());
        if self.link.as_ref().is_some_and(|link| !link.lock_waits.is_waiting()) {
            rows::lock_without_waiting(&mut script, &changes.records);
        }
        rows::write(&mut script, &changes.records, self.epoch(), changes.time_ms);
        if self.fingerprint.has_redis && !changes.records.is_empty() {
            commits::write(&mut script, &lease, &changes.records);
        }
        script.add(&format!(
            "UPDATE im_committer SET batch = {batch}, id_ceiling_ms = {id_ceiling_ms}, store_time = {store_ms},
                 lease_until = {RENEWED}
             WHERE worker = {worker}"
        ));
        script.add("COMMIT");
        self.on_link(|link| link.run(&script).map(|()| link.lock_waits.note_commit()))?;
        self.confirm(lease)?;
        if changes.records.is_empty() {
            self.lease.store_ms = self.read_clock()?.max(store_ms);
        }
        Ok(())
    }

    /// A batch of repeats is answered from what it has read, which another gateway may not have synced yet.
    fn roll_back(&mut self) -> Result<(), Error> {
        let sync =
            if self.fingerprint.has_redis { format!("; {}", self.lease.sync_statement()) } else { String::new() };
        self.on_link(|link| link.execute(&format!("ROLLBACK{sync}")))
    }

    fn close(&mut self) {
        self.fence.set(None);
        self.link = None;
    }

    fn reopen(&mut self) -> Result<(), Error> {
        self.close();
        let mut link = self.server.connect(Purpose::Committing)?;
        let lease =
            lease::take(&mut link, &self.watermarks, Some(self.lease), self.lease.holder, &self.fingerprint, None)?;
        self.resume(link, lease)
    }
}

impl Drop for Mysql {
    fn drop(&mut self) {
        let lease = self.lease;
        // If this fails, the lease runs out by itself.
        _ = self.on_link(|link| lease::release(link, &lease));
    }
}

/// For commands that must not make a store where there is none. The store may be of an older format.
fn connect_to_store(server: &Server) -> Result<Link, Error> {
    let mut link = server.connect(Purpose::Maintaining)?;
    if schema::version(&mut link)? == 0 {
        return Err(Error::Unusable("it holds no store; check store.mysql".into()));
    }
    Ok(link)
}
