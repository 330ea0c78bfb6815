//! The running gateway's side. It blocks, on a thread of its own.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use sd_notify::NotifyState;

use super::link::{Link, MOST_DESCRIPTORS};
use super::messages::{Connections, Lent, Offer, VERSION, Word};
use crate::driver::{Chunk, HandoverCommand};
use crate::server::gateway::Gateway;

/// For each answer of the new process, while clients may be waiting. The last covers opening the store.
const PATIENCE: Duration = Duration::from_secs(10);
/// Callbacks and clients' requests each get this long to end by themselves.
const GRACE: Duration = Duration::from_secs(1);
/// For a new process that has failed to exit, and for the store to work again after it.
const RECOVERY: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(2);
/// Descriptors on their way count against the sender's open-file limit.
const UNACKED_CHUNKS: usize = 2;
/// A second, for connections that are asked to come again. `drain.duration` is the most that it takes.
const REMAINDER_RATE: u64 = 1000;

pub struct Giver<'a> {
    gateway: &'a Gateway,
    is_stopping: &'a AtomicBool,
    /// What has to be undone if it fails.
    has_held: bool,
    has_lent: bool,
}

pub enum Outcome {
    /// The connections that the successor could not take are gone within this time.
    HandedOver(Duration),
    CarriesOn,
}

impl<'a> Giver<'a> {
    pub fn new(gateway: &'a Gateway, is_stopping: &'a AtomicBool) -> Self {
        Self { gateway, is_stopping, has_held: false, has_lent: false }
    }

    pub fn run(mut self, stream: UnixStream) -> Outcome {
        let mut link = match Link::new(stream, "the new process") {
            Ok(link) => link,
            Err(error) => return carry_on(&error),
        };
        tracing::info!(process = link.peer_pid, "an upgrade begins");
        let error = match self.give(&mut link) {
            Ok(remainder) => return Outcome::HandedOver(remainder),
            Err(error) => error,
        };
        _ = link.set_patience(CHECK_INTERVAL).map(|()| link.say(Word::GiveUp(format!("{error:#}"))));
        self.undo(link);
        carry_on(&error)
    }

    fn give(&mut self, link: &mut Link) -> anyhow::Result<Duration> {
        let Gateway { shared_counters, router, store, clock, .. } = self.gateway;
        link.set_patience(PATIENCE)?;
        check_succession(link.peer_pid)?;
        let (epoch, _) = store.progress()?;
        let offer = Offer {
            version: VERSION,
            sessions: shared_counters.sessions.get() as u64,
            is_on_mysql: store.is_on_mysql(),
            store_format: ringgate_store::FORMAT,
            epoch: epoch.0,
        };
        link.send(Word::Offer(offer), &self.gateway.claims.descriptors())?;
        link.await_proceed()?;
        store.flush().context("cannot flush the store")?;

        let (still_epoch, marks) = store.progress()?;
        let held_at = self.hold()?;
        self.has_lent = true;
        store.handle.lend();
        self.await_within_timeout("the store does not close", || store.handle.is_lent())?;
        if still_epoch != epoch {
            bail!("the store has started a new epoch");
        }
        router.give_duties(|| HandoverCommand::StandStill);
        link.say(Word::Lent(Lent { marks }))?;
        let sessions = self.send_connections(link)?;
        link.say(Word::End(()))?;
        link.await_proceed()?;
        ensure!(!self.is_stopping.load(SeqCst), "the gateway has been told to stop");

        // Before this process can exit, or systemd would take that for the end of the service.
        let name_main = |pid| _ = sd_notify::notify(&[NotifyState::MainPid(pid)]);
        name_main(link.peer_pid as u32);
        link.say(Word::Go(())).inspect_err(|_| name_main(std::process::id()))?;
        let remainder = shared_counters.sessions.get().saturating_sub(sessions) as u64;
        let duration = Duration::from_millis(remainder * 1000 / REMAINDER_RATE).min(self.gateway.drain_duration);
        let until_ms = clock.now().ms + duration.as_millis() as u64;
        router.give_duties(|| HandoverCommand::Leave { until_ms });
        tracing::info!(
            connections = sessions,
            on_tls = remainder,
            held_ms = held_at.elapsed().as_millis() as u64,
            "handed over"
        );
        Ok(duration)
    }

    /// Returns once nothing is in flight, with the time since which clients have been waiting.
    fn hold(&mut self) -> anyhow::Result<Instant> {
        let Gateway { router, jobs, port, .. } = self.gateway;
        self.has_held = true;
        let (mut jobs_settled, began) = (jobs.pause(), Instant::now());
        port.pause();
        let mut are_jobs_settled = false;
        until(began + GRACE, || {
            are_jobs_settled |= jobs_settled.try_recv().is_ok();
            are_jobs_settled
        });
        self.await_within_timeout("the backend's requests do not end", || port.is_empty())?;

        let held_at = Instant::now();
        router.give_duties(|| HandoverCommand::Hold);
        let is_settled = || {
            let (is_settled, answers) = crossbeam_channel::bounded(router.homes().count());
            router.give_duties(move || HandoverCommand::Check {
                is_late: held_at.elapsed() > GRACE,
                is_settled: is_settled.clone(),
            });
            answers.iter().filter(|is_settled| *is_settled).count() == router.homes().count()
        };
        // Twice, since a connection may have been between two shards.
        self.await_within_timeout("the store does not answer in time", || is_settled() && is_settled())?;
        Ok(held_at)
    }

    /// Returns how many were logged in.
    fn send_connections(&self, link: &mut Link) -> anyhow::Result<usize> {
        let (router, mut sessions, mut unacked) = (&self.gateway.router, 0, 0);
        for shard in 0..router.homes().count() as u32 {
            let (sender, chunks) = crossbeam_channel::bounded(0);
            router.give_duty(shard, HandoverCommand::Pack(MOST_DESCRIPTORS.min(self.gateway.spare_files / 2), sender));
            for chunk in chunks {
                let Chunk { connections, sockets } = chunk.context("cannot copy the descriptors")?;
                sessions += connections.iter().filter(|connection| connection.is_session()).count();
                if unacked == UNACKED_CHUNKS {
                    link.await_proceed()?;
                    unacked -= 1;
                }
                let sockets: Vec<BorrowedFd> = sockets.iter().map(AsFd::as_fd).collect();
                link.send(Word::Connections(Connections { all: connections }), &sockets)?;
                unacked += 1;
            }
        }
        (0..unacked).try_for_each(|_| link.await_proceed())?;
        Ok(sessions)
    }

    fn undo(&self, link: Link) {
        let Gateway { router, jobs, port, store, .. } = self.gateway;
        if self.has_lent {
            let handle = store.handle.clone();
            // Clients do not wait for a process that cannot be ended.
            std::thread::spawn(move || {
                link.await_end(RECOVERY);
                handle.take_back();
            });
            until(Instant::now() + 2 * RECOVERY, || store.handle.is_back());
        }
        if self.has_held {
            router.give_duties(|| HandoverCommand::Resume);
            jobs.resume();
            port.resume();
        }
    }

    fn await_within_timeout(&self, failure: &'static str, is_done: impl FnMut() -> bool) -> anyhow::Result<()> {
        if until(Instant::now() + GRACE + self.gateway.send_timeout, is_done) { Ok(()) } else { bail!(failure) }
    }
}

/// That whatever supervises this process would go on with the other.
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

/// False if the deadline comes first.
fn until(deadline: Instant, mut is_done: impl FnMut() -> bool) -> bool {
    while !is_done() {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(CHECK_INTERVAL);
    }
    true
}
