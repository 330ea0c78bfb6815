//! The old process's side of a hand-over. It blocks, and so runs on a thread of its own.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use ringgate_core::ledger::Epoch;
use ringgate_store::SeenBatches;
use sd_notify::NotifyState;

use super::messages::{Body, Connections, End, Offer, SeriesCounts, StoreReleased, VERSION};
use super::socket::{HandoverSocket, MOST_DESCRIPTORS};
use crate::driver::{Chunk, HandoverCommand};
use crate::server::gateway::Gateway;

/// How long each answer of the new process may take, while clients may be waiting. Its last includes opening the store.
const PATIENCE: Duration = Duration::from_secs(10);
/// Callbacks and clients' requests each get this long to end by themselves.
const GRACE: Duration = Duration::from_secs(1);
/// How long a failed new process gets to exit, and the store to work again after that.
const RECOVERY: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(2);
/// The most chunks in flight, since descriptors on their way count against the sender's open-file limit.
const UNACKED_CHUNKS: usize = 2;
/// How many connections a second are asked to reconnect, of those that cannot be handed over. All are asked within
/// `drain.duration`.
const REMAINDER_RATE: u64 = 1000;

pub struct OldProcess<'a> {
    gateway: &'a Gateway,
    is_stopping: &'a AtomicBool,
    /// These two flags say what must be undone if the hand-over fails.
    has_paused: bool,
    has_released_store: bool,
}

pub enum Outcome {
    /// The connections that the successor could not take are gone within this time.
    HandedOver(Duration),
    CarriesOn,
}

impl<'a> OldProcess<'a> {
    pub fn new(gateway: &'a Gateway, is_stopping: &'a AtomicBool) -> Self {
        Self { gateway, is_stopping, has_paused: false, has_released_store: false }
    }

    pub fn run(mut self, stream: UnixStream) -> Outcome {
        let mut peer = match HandoverSocket::new(stream, "the new process") {
            Ok(peer) => peer,
            Err(error) => return carry_on(&error),
        };
        tracing::info!(process = peer.peer_pid, "an upgrade begins");
        let error = match self.hand_over(&mut peer) {
            Ok(remainder) => return Outcome::HandedOver(remainder),
            Err(error) => error,
        };
        _ = peer.set_patience(CHECK_INTERVAL).map(|()| peer.send(Body::GiveUp(format!("{error:#}"))));
        self.undo(peer);
        carry_on(&error)
    }

    fn hand_over(&mut self, peer: &mut HandoverSocket) -> anyhow::Result<Duration> {
        let Gateway { shared_counters, router, store, clock, .. } = self.gateway;
        peer.set_patience(PATIENCE)?;
        check_succession(peer.peer_pid)?;
        let (epoch, _) = self.store_progress()?;
        let offer = Offer {
            version: VERSION,
            sessions: shared_counters.sessions.get() as u64,
            store_kind: self.gateway.store_kind,
            store_format: ringgate_store::FORMAT,
            epoch: epoch.0,
        };
        peer.send_with_descriptors(Body::Offer(offer), &self.gateway.resources.descriptors())?;
        peer.await_proceed()?;
        self.gateway.running_store.flush().context("cannot flush the store")?;

        let (epoch_after_flush, seen_batches) = self.store_progress()?;
        let paused_at = self.pause()?;
        self.has_released_store = true;
        store.release();
        self.await_within_timeout("the store does not close", || store.is_released())?;
        if epoch_after_flush != epoch {
            bail!("the store has started a new epoch");
        }
        router.broadcast_handover_command(|| HandoverCommand::StandStill);
        peer.send(Body::StoreReleased(StoreReleased { seen_batches }))?;
        let sessions = self.send_connections(peer)?;
        let counts = self.gateway.metrics.counts().into_iter().map(|(name, all)| (name, SeriesCounts { all }));
        peer.send(Body::End(End { counts: counts.collect() }))?;
        peer.await_proceed()?;
        ensure!(!self.is_stopping.load(SeqCst), "the gateway has been told to stop");

        // systemd must learn the new main process before this one exits, or it would take that for the end of the
        // service.
        let name_main = |pid| _ = sd_notify::notify(&[NotifyState::MainPid(pid)]);
        name_main(peer.peer_pid as u32);
        peer.send(Body::Go(())).inspect_err(|_| name_main(std::process::id()))?;
        let remainder = shared_counters.sessions.get().saturating_sub(sessions) as u64;
        let duration = Duration::from_millis(remainder * 1000 / REMAINDER_RATE).min(self.gateway.drain_duration);
        let until_ms = clock.now().ms + duration.as_millis() as u64;
        router.broadcast_handover_command(|| HandoverCommand::Leave { until_ms });
        tracing::info!(
            connections = sessions,
            to_reconnect = remainder,
            held_ms = paused_at.elapsed().as_millis() as u64,
            "handed over"
        );
        Ok(duration)
    }

    /// Returns the store's [progress](crate::server::stores::RunningStore::progress), or fails if it is not working.
    fn store_progress(&self) -> anyhow::Result<(Epoch, SeenBatches)> {
        if let Some(fault) = self.gateway.store.status().fault() {
            bail!(fault);
        }
        Ok(self.gateway.running_store.progress()?)
    }

    /// Pauses the jobs, the API and the shards, and waits until nothing is in flight. Returns when clients began to
    /// wait.
    fn pause(&mut self) -> anyhow::Result<Instant> {
        let Gateway { router, jobs, ports, .. } = self.gateway;
        self.has_paused = true;
        let (mut jobs_settled, began) = (jobs.pause(), Instant::now());
        ports.iter().for_each(|port| port.pause());
        let mut are_jobs_settled = false;
        until(began + GRACE, || {
            are_jobs_settled |= jobs_settled.try_recv().is_ok();
            are_jobs_settled
        });
        self.await_within_timeout("the backend's requests do not end", || ports.iter().all(|port| port.is_empty()))?;

        let paused_at = Instant::now();
        router.broadcast_handover_command(|| HandoverCommand::Freeze);
        let is_settled = || {
            let (is_settled, answers) = crossbeam_channel::bounded(router.homes().count());
            router.broadcast_handover_command(move || HandoverCommand::Check {
                is_late: paused_at.elapsed() > GRACE,
                is_settled: is_settled.clone(),
            });
            answers.iter().filter(|is_settled| *is_settled).count() == router.homes().count()
        };
        // The check runs twice, since a connection may have been between two shards.
        self.await_within_timeout("the store does not answer in time", || is_settled() && is_settled())?;
        Ok(paused_at)
    }

    /// Sends every shard's connections, and returns how many of them were logged in.
    fn send_connections(&self, peer: &mut HandoverSocket) -> anyhow::Result<usize> {
        let (router, mut sessions, mut unacked) = (&self.gateway.router, 0, 0);
        for shard in 0..router.homes().count() as u32 {
            let (sender, chunks) = crossbeam_channel::bounded(0);
            router.send_handover_command(
                shard,
                HandoverCommand::Pack(MOST_DESCRIPTORS.min(self.gateway.spare_files / 2), sender),
            );
            for chunk in chunks {
                let Chunk { connections, sockets } = chunk.context("cannot copy the descriptors")?;
                sessions += connections.iter().filter(|connection| connection.is_session()).count();
                if unacked == UNACKED_CHUNKS {
                    peer.await_proceed()?;
                    unacked -= 1;
                }
                let sockets: Vec<BorrowedFd> = sockets.iter().map(AsFd::as_fd).collect();
                peer.send_with_descriptors(Body::Connections(Connections { all: connections }), &sockets)?;
                unacked += 1;
            }
        }
        (0..unacked).try_for_each(|_| peer.await_proceed())?;
        Ok(sessions)
    }

    fn undo(&self, peer: HandoverSocket) {
        let Gateway { router, jobs, ports, store, .. } = self.gateway;
        if self.has_released_store {
            let handle = store.clone();
            // Clients do not wait for a process that cannot be ended.
            std::thread::spawn(move || {
                peer.await_end(RECOVERY);
                handle.reacquire();
            });
            until(Instant::now() + 2 * RECOVERY, || store.is_reacquired());
        }
        if self.has_paused {
            router.broadcast_handover_command(|| HandoverCommand::Resume);
            jobs.resume();
            ports.iter().for_each(|port| port.resume());
        }
    }

    fn await_within_timeout(&self, failure: &'static str, is_done: impl FnMut() -> bool) -> anyhow::Result<()> {
        if until(Instant::now() + GRACE + self.gateway.send_timeout, is_done) { Ok(()) } else { bail!(failure) }
    }
}

/// Checks that whatever supervises this process would go on with the new one.
fn check_succession(peer_pid: i32) -> anyhow::Result<()> {
    ensure!(std::process::id() != 1, "the gateway is its container's first process, whose end would end both");
    let group_of = |process: &str| std::fs::read(format!("/proc/{process}/cgroup")).ok();
    let is_stranger = || group_of(&peer_pid.to_string()).is_some_and(|group| Some(group) != group_of("self"));
    ensure!(
        std::env::var_os("NOTIFY_SOCKET").is_none() || !is_stranger(),
        "the gateway runs under systemd, and the new process does not; use `systemctl reload`"
    );
    Ok(())
}

fn carry_on(error: &anyhow::Error) -> Outcome {
    tracing::error!("the upgrade has failed, and this gateway carries on: {error:#}");
    Outcome::CarriesOn
}

/// Polls `is_done`, and returns false if the deadline comes first.
fn until(deadline: Instant, mut is_done: impl FnMut() -> bool) -> bool {
    while !is_done() {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(CHECK_INTERVAL);
    }
    true
}
