//! Wires the gateway together and takes it through its phases: claim, open, start, serve, leave, shed, drain, stop.

pub mod ipconfig;
pub mod stores;

mod capacity;
mod certificate;
mod claims;
mod jwks;
mod rings;
mod rules;

use std::net::{Shutdown, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use ringgate_ring::{Io, host};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::clock::Clock;
use crate::cluster::discovery::{self, Listing};
use crate::config::Settings;
use crate::driver::{Clerk, Control, Driver, PostOffice, Surroundings};
use crate::ledger::Epoch;
use crate::metrics::Metrics;
use crate::ranking::Report;
use crate::shard::{Census, Shard};
use crate::{api, ids, jobs};
use rings::Rings;

/// Beyond `store.timeout`, for goodbyes to be read and the last cursors saved.
const DRAIN_MARGIN: Duration = Duration::from_secs(5);
/// A lone gateway with no more clients than this sends them away at once: their return is no crowd.
const FEW_CLIENTS: usize = 100;
const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(5);
/// A long compaction is not waited for. The store opens as well without its end.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

/// What a gateway that has started says of itself.
pub struct Ready {
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub io: Io,
    pub workers: usize,
    pub max_connections: usize,
    pub epoch: Epoch,
}

struct Gateway {
    listener: Arc<TcpListener>,
    clock: Clock,
    metrics: Arc<Metrics>,
    listing: Listing,
    control: Arc<Control>,
    census: Arc<Census>,
    office: PostOffice,
    workers: usize,
    threads: Vec<JoinHandle<()>>,
    api: tokio::task::JoinHandle<()>,
    in_flight: api::InFlight,
    stop_jobs: Arc<tokio::sync::Notify>,
}

/// Runs the gateway until SIGTERM or SIGINT.
pub fn serve(settings: &Settings, on_ready: impl FnOnce(&Ready)) -> anyhow::Result<()> {
    runtime()?.block_on(async {
        let mut stop_signals = StopSignals::new()?;
        // Caught also where there is no certificate to reload: a terminal that closes must not drop every client.
        let hang_up = signal(SignalKind::hangup())?;
        let _lock = claims::lock_folder(&settings.data_dir)?;
        let (mut gateway, ready) = Gateway::start(settings, hang_up).await?;
        on_ready(&ready);

        stop_signals.next().await;
        tracing::info!(connections = gateway.census.sessions.get(), "draining");
        tokio::select! {
            () = gateway.wind_down(settings) => {}
            () = stop_signals.next() => tracing::warn!("stopping at once, on a second signal"),
        }
        tracing::info!("stopped");
        Ok(())
    })
}

impl Gateway {
    async fn start(settings: &Settings, hang_up: Signal) -> anyhow::Result<(Self, Ready)> {
        let folder = &settings.data_dir;
        let listener = Arc::new(claims::listen("listen", settings.listen)?);
        let admin_listener = tokio::net::TcpListener::from_std(claims::listen("admin", settings.admin)?)?;
        let (advertised, tls) = settings.cluster.advertised(listener.local_addr()?, settings.tls.is_some())?;
        let etcd = discovery::etcd_at(&settings.cluster.etcd)?;
        if etcd.is_some() && settings.store.redis.is_none() {
            tracing::warn!("without store.mysql and store.redis, the gateways in cluster.etcd share no messages");
        }
        settings.create_secrets().with_context(|| format!("cannot keep a secret in {}", folder.display()))?;
        let Rings { io, plan, store_files, admin_connections, callbacks, rings } = rings::make(settings)?;
        plan.note.inspect(|note| tracing::info!("{note}"));
        plan.shortfall.inspect(|shortfall| tracing::warn!("{shortfall}"));
        let (workers, cores, max_connections) = (plan.workers, host::usable_cores(), plan.room.sessions);
        let (listen, admin, api_key) = (listener.local_addr()?, admin_listener.local_addr()?, settings.api_key()?);

        let (clock, metrics) = (Clock::start(), Metrics::new(io.name(), max_connections));
        let rules = Arc::new(rules::make(settings, workers, plan.room, hang_up, clock, &metrics).await?);
        let (control, census) = (Arc::<Control>::default(), Arc::<Census>::default());
        let (office, mailboxes, news) =
            PostOffice::new(rules.homes, rings.iter().map(|ring| ring.waker()), &metrics.shard_queue);
        let stores::Started { handle: store, mut threads, epoch, member } =
            stores::start(settings, store_files, office.clone(), clock, metrics.clone())?;

        let border = member.as_ref().map(|member| member.border.clone());
        let around = Surroundings {
            clock,
            office: office.clone(),
            store,
            control: control.clone(),
            metrics,
            gate: None,
            border,
        };
        let jobs::Started { holds, gate, stop: stop_jobs, thread } =
            jobs::start(settings, callbacks, around.clone(), news)?;
        let around = Surroundings { gate, ..around };
        threads.push(thread);
        threads.extend(member.map(|member| member.start(&around)).transpose()?.unwrap_or_default());
        for (index, ((mut ring, mailbox), cpu)) in
            (0..).zip(rings.into_iter().zip(mailboxes).zip(rings::cpus(workers)?))
        {
            ring.listen(listener.clone());
            let shard = Shard::new(index, rules.clone(), census.clone(), epoch, clock.now());
            threads.push(spawn_shard(index, cpu, workers > cores, Driver::new(shard, ring, mailbox, around.clone()))?);
        }
        let (Surroundings { store, metrics, border, .. }, in_flight) = (around, api::InFlight::default());
        let (status, counted) = (store.status(), census.clone());
        let listing = Listing::start(etcd, rules.transport.ranking.clone(), metrics.clone(), move || Report {
            address: advertised.clone(),
            tls,
            connections: counted.sessions.get() as u64,
            capacity: max_connections as u64,
            bytes_per_second: 0,
            ready: status.trouble().is_none(),
        });
        let clerk = Clerk { rules, clock, store, office: office.clone() };
        let backend = api::Backend {
            api_key,
            listen,
            max_group_members: settings.limits.group_members,
            first_check_ms: settings.transactions.first_check.as_millis() as u64,
            ids: ids::Service::new(clerk.clone(), settings.ids.step, settings.store.mysql.is_some()),
            clerk,
            border,
            holds,
            metrics: metrics.clone(),
            census: census.clone(),
            control: control.clone(),
            in_flight: in_flight.clone(),
        };
        let api = tokio::spawn(api::serve(admin_listener, admin_connections, backend));
        let ready = Ready { listen, admin, io, workers, max_connections, epoch };
        Ok((
            Self {
                listener,
                clock,
                metrics,
                listing,
                control,
                census,
                office,
                workers,
                threads,
                api,
                in_flight,
                stop_jobs,
            },
            ready,
        ))
    }

    async fn wind_down(&mut self, settings: &Settings) {
        self.control.leaving.store(true, SeqCst);
        self.listing.leave().await;
        let peers = &self.metrics.peers;
        let has_peers = [&peers.in_mysql, &peers.in_redis, &peers.in_etcd].iter().any(|count| count.get() > 0);
        if has_peers || self.census.sessions.get() > FEW_CLIENTS {
            self.shed(settings.cluster.drain).await;
        }
        match tokio::time::timeout(settings.store.timeout + DRAIN_MARGIN, self.drain()).await {
            Ok(()) => self.stop().await,
            Err(_) => tracing::warn!("stopping before the last cursors are saved; those devices may get events again"),
        }
    }

    /// The backend is served meanwhile, and so is the list of gateways.
    async fn shed(&self, duration: Duration) {
        self.control.shed_until_ms.store(self.clock.now().ms + duration.as_millis() as u64, SeqCst);
        self.office.wake_all();
        _ = tokio::time::timeout(duration, until(|| self.census.sessions.get() == 0)).await;
    }

    async fn drain(&self) {
        self.control.draining.store(true, SeqCst);
        self.office.wake_all();
        // New clients are then refused at once. If this fails, they are when the process ends.
        _ = socket2::SockRef::from(&*self.listener).shutdown(Shutdown::Read);
        until(|| self.control.drained.load(SeqCst) == self.workers && self.census.lobby.get() == 0).await;
        until(|| self.in_flight.is_empty()).await;
    }

    /// The store's threads end by themselves once the shards, the jobs and the API have.
    async fn stop(&self) {
        self.api.abort();
        self.stop_jobs.notify_one();
        self.control.stopped.store(true, SeqCst);
        self.office.wake_all();
        _ = tokio::time::timeout(STOP_PATIENCE, until(|| self.threads.iter().all(JoinHandle::is_finished))).await;
    }
}

struct StopSignals(Signal, Signal);

impl StopSignals {
    fn new() -> std::io::Result<Self> {
        Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}

fn runtime() -> anyhow::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start tokio")
}

fn spawn_shard(index: u32, cpu: usize, crowded: bool, driver: Driver) -> anyhow::Result<JoinHandle<()>> {
    let run = move || {
        if let Err(error) = host::pin_this_thread(cpu) {
            tracing::warn!(%error, "shard {index} cannot be pinned to CPU {cpu}, and runs unpinned");
        }
        if crowded && let Err(error) = host::share_cores_politely() {
            tracing::warn!(%error, "shard {index} cannot be given the batch scheduling policy");
        }
        // Its users would have no home, so the gateway cannot go on without it.
        driver.run().unwrap_or_else(|error| panic!("the ring of shard {index} has failed: {error}"));
    };
    thread::Builder::new().name(format!("shard-{index}")).spawn(run).context("cannot start a shard's thread")
}

async fn until(done: impl Fn() -> bool) {
    while !done() {
        tokio::time::sleep(DRAIN_CHECK_INTERVAL).await;
    }
}
