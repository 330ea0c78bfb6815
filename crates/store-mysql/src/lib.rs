//! The store on MySQL or MariaDB: one transaction a batch.
//!
//! A batch locks its gateway's lease, then devices, jobs, conversations, inboxes, destinations and counters, each in
//! sorted order, and caches none of them. So several gateways can write to one database.
//!
//! `connector`, `connection` and `sql` talk to the server. `schema`, `rows` and `tables` map the ledger's records to
//! tables. `lease`, `acquire` and `fingerprint` admit a gateway, and `commits` tells the others what it wrote.
//! `bulk` admits its second writer.
//! `durable` keeps readers from showing what is not synced. [`redis`] is an optional cache of inboxes in front of the
//! readers.

pub mod redis;

mod acquire;
mod bulk;
mod commits;
mod connection;
mod connector;
mod durable;
mod errors;
mod fingerprint;
mod generation;
mod lease;
mod lock_waits;
mod migration;
mod read_connection;
mod reader;
mod retention;
mod rows;
mod schema;
mod sql;
mod sweeper;
mod tables;
mod transfer;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus_client::metrics::gauge::Gauge;
use ringgate_core::ledger::{Changes, Epoch, Horizon, Periods, Retention, Source, Stamp};
use ringgate_core::snowflake::Snowflakes;
use ringgate_store::{
    CommitMarker, EpochWatermarks, Error, FORMAT, Parts, READER_KINDS, SeenBatches, Sharing, Writer, random,
};

use acquire::{Applicant, Kind};
pub use commits::{Commits, Round};
pub use connection::Server;
use connection::{Purpose, SqlConnection};
pub use durable::{CacheScope, DurableState};
pub use fingerprint::ConfigFingerprint;
pub use generation::StoreGeneration;
use lease::{Lease, RENEWED};
use migration::OlderGateways;
use reader::MysqlReader;
pub use retention::MysqlRetention;
use schema::{TAKES_WRITES, connect_to_store};
use sql::Script;
use sweeper::MysqlSweeper;
use tables::Tables;
pub use transfer::{MysqlImport, MysqlSnapshot};

const COMMIT_MARKER_FILE: &str = "mysql-lease";
/// How long a start retries, in case the server is starting at the same time.
const START_PATIENCE: Duration = Duration::from_secs(5);
const START_RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How many readers there are of each kind. They mostly wait for the server, so the cores do not matter.
const READERS: [usize; READER_KINDS] = [3, 2, 2];

/// The committer's side of the store: one connection, and this gateway's lease.
pub struct Mysql {
    server: Server,
    data_dir: PathBuf,
    /// The store's retention, read again every second.
    retention: Option<Retention>,
    fingerprint: ConfigFingerprint,
    /// The committer's connection. It is `None` from a failure until the store has been reopened.
    connection: Option<SqlConnection>,
    lease: Lease,
    durable: Arc<DurableState>,
    commit_marker: CommitMarker,
    role: Role,
}

enum Role {
    /// The committer's writer, which keeps count of all batches that the gateway has served.
    First { watermarks: EpochWatermarks },
    /// The [second writer](bulk). The readers follow the first one's state, and not this one's.
    Bulk { first: Arc<DurableState> },
}

impl Mysql {
    /// Makes or migrates the tables, and leases a worker number. The caller holds the lock of `data_dir`.
    ///
    /// `inherited` is given in an upgrade. This process then uses the old process's lease as its own, so that the old
    /// one can go on with it if the upgrade fails.
    pub fn open(
        server: Server,
        data_dir: &Path,
        asked: Periods,
        fingerprint: ConfigFingerprint,
        inherited: Option<SeenBatches>,
    ) -> Result<Self, Error> {
        let (commit_marker, known) = CommitMarker::open::<Lease>(&data_dir.join(COMMIT_MARKER_FILE))?;
        let watermarks = EpochWatermarks::open(data_dir)?;
        let holder = known.filter(|_| inherited.is_some()).map_or_else(random, |known| Ok(known.holder))?;
        let older = match (&inherited, known) {
            (Some(_), _) => OlderGateways::Anybody,
            (None, known) => known.map_or(OlderGateways::Nobody, |known| OlderGateways::Predecessor(known.holder)),
        };
        let (deadline, mut awaited) = (Instant::now() + START_PATIENCE, None);
        let (connection, lease) = loop {
            let attempt = server.connect(Purpose::Committing).and_then(|mut connection| {
                if !migration::is_current(&mut connection)? {
                    migration::migrate(&mut server.connect(Purpose::Maintaining)?, &server, older)?;
                    connection = server.connect(Purpose::Committing)?;
                }
                schema::check_server(&mut connection)?;
                let kind =
                    Kind::First { watermarks: &watermarks, bulk_lease: bulk::last_lease(data_dir), asked: Some(asked) };
                acquire::lease(&mut connection, &Applicant { known, holder, fingerprint: &fingerprint, kind })
                    .map(|lease| (connection, lease))
            });
            match attempt {
                // An upgrade does not retry: clients are waiting, and the old process can go on serving them.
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
        let mut store = Self::closed(server, data_dir, fingerprint, lease, commit_marker, Role::First { watermarks });
        if let Some(seen_batches) = inherited {
            store.durable.init_seen_batches(lease.generation(), seen_batches);
        }
        store.resume(connection, lease)?;
        Ok(store)
    }

    /// Starts a new epoch from what the database now contains. Gateways may be running.
    pub fn new_epoch(server: &Server, data_dir: &Path, unix_ms: u64) -> Result<Epoch, Error> {
        let mut connection = connect_to_store(server)?;
        let mut known: Lease = CommitMarker::peek(&data_dir.join(COMMIT_MARKER_FILE)).unwrap_or_default();
        known.id_ceiling_ms = known.id_ceiling_ms.max(bulk::last_lease(data_dir).unwrap_or_default().id_ceiling_ms);
        acquire::start_epoch(&mut connection, known, unix_ms)
    }

    pub fn migrate(server: &Server) -> Result<(), Error> {
        migration::migrate(&mut connect_to_store(server)?, server, OlderGateways::Nobody)
    }

    /// The format of the store, if there is one. It is the older one until a migration has ended.
    pub fn format(server: &Server) -> Result<Option<u32>, Error> {
        let mut connection = server.connect(Purpose::Reading)?;
        let has_store = schema::version(&mut connection)? > 0;
        Ok(has_store.then_some(if migration::is_current(&mut connection)? { FORMAT } else { 1 }))
    }

    /// Checks that the user may migrate the tables, and that no gateway is in the way but the one that has `data_dir`.
    pub fn check_can_migrate(server: &Server, data_dir: &Path) -> Result<(), Error> {
        let known = CommitMarker::peek::<Lease>(&data_dir.join(COMMIT_MARKER_FILE));
        let older = known.map_or(OlderGateways::Nobody, |known| OlderGateways::Predecessor(known.holder));
        migration::prepare(&mut server.connect(Purpose::Maintaining)?, older)
    }

    pub fn retention(&self) -> Option<Retention> {
        self.retention
    }

    /// Returns the server's version, and those of its settings that can lose messages. It changes nothing.
    pub fn examine(server: &Server) -> Result<(String, Vec<String>), Error> {
        let mut connection = server.connect(Purpose::Reading)?;
        schema::version(&mut connection)?;
        Ok((connection.one("SELECT VERSION()", |row| row.text())?.unwrap_or_default(), schema::risks(&mut connection)?))
    }

    pub fn stored_epoch(server: &Server) -> Result<Option<Epoch>, Error> {
        let mut connection = server.connect(Purpose::Reading)?;
        let has_store = schema::version(&mut connection)? > 0;
        has_store.then(|| schema::StoreRow::read(&mut connection, "").map(|store| Epoch(store.epoch))).transpose()
    }

    pub fn durable(&self) -> Arc<DurableState> {
        self.durable.clone()
    }

    pub fn commits(&self) -> Commits {
        Commits::new(self.server.clone(), self.durable())
    }

    pub fn worker(&self) -> u32 {
        self.lease.worker
    }

    pub fn into_parts(self, expiry_lag: Gauge) -> Parts<Self, MysqlReader, MysqlSweeper> {
        let reader = || MysqlReader::new(self.server.clone(), self.durable());
        let readers = READERS.map(|count| std::iter::repeat_with(reader).take(count).collect());
        Parts {
            readers,
            sweeper: MysqlSweeper::new(self.server.clone(), self.durable(), self.inbox_retention(), expiry_lag),
            sharing: Sharing::Shared(Box::new(self.bulk_opener())),
            writer: self,
        }
    }

    /// Returns how long inbox entries are kept. The sweeper and the cache set their pace by it at the start.
    pub fn inbox_retention(&self) -> Duration {
        self.retention.map_or(Duration::MAX, |retention| retention.inbox().duration())
    }

    /// Makes a writer that has no connection until `resume` gives it one.
    fn closed(
        server: Server,
        data_dir: &Path,
        fingerprint: ConfigFingerprint,
        lease: Lease,
        commit_marker: CommitMarker,
        role: Role,
    ) -> Self {
        let (data_dir, durable) = (data_dir.into(), Arc::default());
        Self { server, data_dir, retention: None, fingerprint, connection: None, lease, durable, commit_marker, role }
    }

    /// Returns a function that opens the second writer. It fails while this one is closed.
    fn bulk_opener(&self) -> impl FnMut() -> Result<Self, Error> + Send + use<> {
        let (server, fingerprint, first) = (self.server.clone(), self.fingerprint, self.durable());
        let data_dir = self.data_dir.clone();
        move || {
            let (commit_marker, known) = CommitMarker::open(&data_dir.join(bulk::COMMIT_MARKER_FILE))?;
            let (connection, lease) = bulk::acquire(&server, &first, known, &fingerprint)?;
            let role = Role::Bulk { first: first.clone() };
            let mut store = Self::closed(server.clone(), &data_dir, fingerprint, lease, commit_marker, role);
            store.resume(connection, lease).map(|()| store)
        }
    }

    /// Takes up the other gateways' time, and any change of the retention. The two are read together, so that a horizon
    /// never comes of a new time and an old retention.
    fn read_clock(&mut self) -> Result<u64, Error> {
        let store_ms;
        (self.retention, store_ms) = self.on_connection(retention::read)?;
        self.durable.set_horizon(self.retention.map(|retention| retention.horizon(store_ms)).unwrap_or_default());
        Ok(store_ms)
    }

    fn resume(&mut self, mut connection: SqlConnection, lease: Lease) -> Result<(), Error> {
        self.durable.init_seen_batches(lease.generation(), commits::seen_batches(&mut connection)?);
        self.connection = Some(connection);
        self.read_clock()?;
        self.confirm(lease)?;
        Ok(self.commit_marker.sync()?)
    }

    fn confirm(&mut self, mut lease: Lease) -> Result<(), Error> {
        // The readers may have seen more batches of other gateways than this lease knows of.
        lease.other_batches = self.durable.lease().map_or(lease.other_batches, |seen| seen.other_batches);
        self.lease = lease;
        self.commit_marker.note(&lease)?;
        if let Role::First { watermarks } = &mut self.role {
            watermarks.note(Epoch(lease.epoch), lease.other_batches + lease.batch)?;
        }
        self.durable.set_lease(Some(lease));
        Ok(())
    }

    /// For the second writer: counts the batches of all workers but the first writer, whose state and lease it returns too.
    /// This commit syncs them, which spares the readers a write of their own, and they enter the first writer's count.
    fn count_batches_beside_first(&mut self) -> Result<Option<(Arc<DurableState>, Lease, u64)>, Error> {
        let Role::Bulk { first } = &self.role else {
            return Ok(None);
        };
        let Some(first_lease) = first.lease().ok().filter(|first| first.generation() == self.lease.generation()) else {
            return Ok(None);
        };
        let (first, worker) = (first.clone(), first_lease.worker);
        let select = format!(
            "SELECT batch_floor + (SELECT SUM(batch) FROM im_committer WHERE worker <> {worker}) FROM im_store"
        );
        Ok(Some((first, first_lease, self.on_connection(|connection| connection.number(&select))?)))
    }

    /// Runs `work` on the committer's connection. Any error but a conflict closes that, which ends its transaction.
    fn on_connection<T>(&mut self, work: impl FnOnce(&mut SqlConnection) -> Result<T, Error>) -> Result<T, Error> {
        let result = work(self.connection.as_mut().ok_or(Error::Closed)?);
        if result.as_ref().is_err_and(|error| !matches!(error, Error::Conflict(_))) {
            self.close();
        }
        result
    }
}

impl Writer for Mysql {
    /// The empty commit renews the lease, and notices a server that has gone or changed while nobody sends.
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
        self.on_connection(|connection| {
            match connection.one(&lock, |row| Ok((row.parse()?, row.parse()?, row.parse::<u8>()?)))? {
                Some((_, _, 0)) => Err(lease::read_only()),
                Some(found) if found == (holder, batch, 1) => Ok(()),
                _ => {
                    Err(io::Error::other(format!("the lease of worker {worker} is not as this gateway left it")).into())
                }
            }
        })?;
        let connection = self.connection.as_mut().ok_or(Error::Closed)?;
        Ok(Tables {
            lock: connection.lock_waits.clause(),
            connection,
            epoch: Epoch(epoch),
            horizon: Horizon::default(),
        })
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), Error> {
        let batch = self.lease.batch + u64::from(!changes.records.is_empty());
        let store_ms = self.lease.store_ms.max(changes.store_ms);
        let lease = Lease { batch, id_ceiling_ms: changes.id_ceiling_ms, store_ms, ..self.lease };
        let (Lease { worker, batch, id_ceiling_ms, .. }, mut script) = (lease, Script::default());
        if self.connection.as_ref().is_some_and(|connection| !connection.lock_waits.is_waiting()) {
            rows::lock_without_waiting(&mut script, &changes.records);
        }
        rows::write(
            &mut script,
            &changes.records,
            self.epoch(),
            Stamp { unix_ms: changes.time_ms, store_ms: changes.store_ms },
        );
        if self.fingerprint.has_redis && !changes.records.is_empty() {
            commits::write(&mut script, &lease, &changes.records);
        }
        script.add(&format!(
            "UPDATE im_committer SET batch = {batch}, id_ceiling_ms = {id_ceiling_ms}, store_time = {store_ms},
                 lease_until = {RENEWED}
             WHERE worker = {worker}"
        ));
        script.add("COMMIT");
        let others = self.count_batches_beside_first()?;
        self.on_connection(|connection| connection.run(&script).map(|()| connection.lock_waits.note_commit()))?;
        self.confirm(lease)?;
        if let Some((first, first_lease, batches)) = others {
            first.note_others(&first_lease, batches + u64::from(!changes.records.is_empty()));
        }
        if changes.records.is_empty() {
            self.lease.store_ms = self.read_clock()?.max(store_ms);
        }
        Ok(())
    }

    /// A batch of repeats is answered from what it has read, which another writer may not have synced yet.
    fn roll_back(&mut self) -> Result<(), Error> {
        let sync = self.lease.sync_statement();
        self.on_connection(|connection| connection.execute(&format!("ROLLBACK; {sync}")))
    }

    fn close(&mut self) {
        self.durable.set_lease(None);
        self.connection = None;
    }

    fn reopen(&mut self) -> Result<(), Error> {
        self.close();
        let (known, holder, fingerprint) = (Some(self.lease), self.lease.holder, &self.fingerprint);
        let (connection, lease) = match &self.role {
            Role::First { watermarks } => {
                let mut connection = self.server.connect(Purpose::Committing)?;
                let kind = Kind::First { watermarks, bulk_lease: bulk::last_lease(&self.data_dir), asked: None };
                let lease = acquire::lease(&mut connection, &Applicant { known, holder, fingerprint, kind })?;
                (connection, lease)
            }
            Role::Bulk { first } => bulk::acquire(&self.server, first, known, fingerprint)?,
        };
        self.resume(connection, lease)
    }
}

impl Drop for Mysql {
    fn drop(&mut self) {
        let lease = self.lease;
        // If this fails, the lease runs out by itself.
        _ = self.on_connection(|connection| lease::release(connection, &lease));
    }
}
