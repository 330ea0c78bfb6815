//! The loops that a store's threads run.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use indicatif::HumanBytes;
use ringgate_core::ledger::jobs::WantedEvents;
use ringgate_core::ledger::{Outcome, Read, Write};
use ringgate_store::{Committer, Error, NO_SPACE, OutcomeSink, Parts, Reader, Space, Step, Sweeper, Writer};

use super::handle::{Handle, Reads, Status};

const FIRST_REOPEN_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_REOPEN_PAUSE: Duration = Duration::from_secs(2);
/// A store that fails again within this time has not really recovered, so the pauses go on growing.
const RECOVERED_AFTER: Duration = Duration::from_secs(10);
/// An idle committer looks at the free space and gives back memory this often.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// A reader joins waiting batches until it has this many reads.
const READS_AT_ONCE: usize = 256;
/// Failed reads are tried again by every connection that waits, so their log is thinned out.
const LOG_INTERVAL: Duration = Duration::from_secs(5);
const SWEEP_RETRY_PAUSE: Duration = Duration::from_secs(10);

pub fn start(
    parts: Parts<impl Writer + Send + 'static, impl Reader, impl Sweeper>,
    sink: impl OutcomeSink,
    status: Status,
    wanted_events: WantedEvents,
) -> io::Result<(Handle, Vec<JoinHandle<()>>)> {
    let (handle, queues) = Handle::new(status);
    let mut threads = Vec::new();
    let kinds = [("reader", READS_AT_ONCE), ("querier", 1), ("lister", 1)].into_iter().zip(queues.reads);
    for (readers, ((name, at_once), queue)) in parts.readers.into_iter().zip(kinds) {
        for (index, store) in readers.into_iter().enumerate() {
            let reading = Reading { store, status: handle.status(), quiet_until: Instant::now() };
            let (queue, sink) = (queue.clone(), sink.clone());
            threads.push(spawn(format!("{name}-{index}"), move || reading.run(&queue, at_once, &sink))?);
        }
    }
    threads.push(spawn("sweeper".into(), move || sweep(parts.sweeper, &queues.alive))?);
    let committing = Committing {
        committer: Committer::new(parts.writer, wanted_events, handle.status().clock.now()),
        queue: queues.writes,
        sink,
        status: handle.status(),
    };
    threads.push(spawn("committer".into(), move || committing.run())?);
    Ok((handle, threads))
}

fn spawn(name: String, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name).spawn(run)
}

struct Committing<W, P> {
    committer: Committer<W>,
    queue: Receiver<Vec<Write>>,
    sink: P,
    status: Arc<Status>,
}

impl<W: Writer, P: OutcomeSink> Committing<W, P> {
    /// Commits until the last handle is gone. No timer gathers writes: they gather while the last commit syncs, so
    /// batches grow with the load.
    fn run(mut self) {
        let mut kept_alive_at = Instant::now();
        self.check_space();
        let (mut reopened_at, mut pause) = (Instant::now(), FIRST_REOPEN_PAUSE);
        loop {
            if self.status.is_release_requested.load(SeqCst) && self.has_nothing_to_do() {
                self.committer.close();
                self.status.failed.store(true, SeqCst);
                self.status.is_released.store(true, SeqCst);
                pause = FIRST_REOPEN_PAUSE;
            }
            if self.committer.has_failed() {
                if reopened_at.elapsed() > RECOVERED_AFTER {
                    pause = FIRST_REOPEN_PAUSE;
                }
                if !self.recover(&mut pause) {
                    return;
                }
                reopened_at = Instant::now();
            }
            // The empty commit is due also under load, since batches of nothing but refusals and repeats commit
            // nothing.
            let keep_alive_at = kept_alive_at + self.committer.keep_alive_interval();
            if Instant::now() >= keep_alive_at {
                self.work(Committer::keep_alive);
                kept_alive_at = Instant::now();
                continue;
            }
            let gathered = self.gather(keep_alive_at.min(Instant::now() + IDLE_AFTER));
            self.check_space();
            match gathered {
                Ok(()) => self.work(Committer::step),
                // Other threads free what this one allocates, and only this one can give that memory back.
                Err(RecvTimeoutError::Timeout) => mimalloc::collect(true),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Has the committer measure the disk, and publishes the result.
    fn check_space(&mut self) {
        let Some(Space { store_bytes, free_bytes, reserve_bytes, throttled }) = self.committer.check_space() else {
            return;
        };
        let metrics = &self.status.metrics;
        metrics.store_bytes.set(store_bytes as i64);
        metrics.store_free_bytes.set(free_bytes as i64);
        metrics.store_min_free_bytes.set(reserve_bytes as i64);
        metrics.store_throttled.inc_by(throttled.as_secs_f64());
        self.publish_lack_of_space();
    }

    fn publish_lack_of_space(&self) {
        let (Status { lacks_space, metrics, .. }, lacks_now) = (&*self.status, self.committer.lacks_space());
        let [free, min_free] =
            [&metrics.store_free_bytes, &metrics.store_min_free_bytes].map(|bytes| HumanBytes(bytes.get() as u64));
        match (lacks_space.swap(lacks_now, Relaxed), lacks_now) {
            (false, true) => tracing::error!(%free, %min_free, "{NO_SPACE}; sends are refused until space is freed"),
            (true, false) => tracing::info!(%free, "the store's disk has room again"),
            _ => {}
        }
    }

    fn has_nothing_to_do(&self) -> bool {
        !self.committer.has_failed() && self.committer.is_idle() && self.queue.is_empty()
    }

    fn gather(&mut self, until: Instant) -> Result<(), RecvTimeoutError> {
        let first = if self.committer.is_idle() { Some(self.queue.recv_deadline(until)?) } else { None };
        let waiting = first.into_iter().chain(self.queue.try_iter().take(self.queue.len()));
        waiting.flatten().for_each(|write| self.committer.push(write));
        Ok(())
    }

    fn work(&mut self, work: impl FnOnce(&mut Committer<W>, ringgate_protocol::Now) -> Step) {
        let Status { clock, metrics, failed, is_behind, busy_since_ms, .. } = &*self.status;
        let (now, started) = (clock.now(), Instant::now());
        busy_since_ms.store(now.ms, Relaxed);
        let Step { outcomes, answered, stored, retries, stuck, error } = work(&mut self.committer, now);
        busy_since_ms.store(u64::MAX, Relaxed);
        self.status.dequeued(answered);
        metrics.commit_retries.inc_by(retries);
        if let Some(messages) = stored {
            metrics.messages_stored.inc_by(messages as u64);
            metrics.commit_time.observe(started.elapsed());
        }
        if let Some(conflict) = stuck {
            metrics.store_failures.inc();
            tracing::error!(
                "a write was refused, because every time {conflict}. Unless it was a lock, or many gateways are writing, the tables disagree with each other, as after a restore that was cut short"
            );
        }
        if error.is_some() || !self.committer.has_failed() {
            is_behind.store(matches!(error, Some(Error::Behind(_))), Relaxed);
        }
        match (failed.swap(self.committer.has_failed(), Relaxed), error) {
            (false, Some(error)) => {
                metrics.store_failures.inc();
                tracing::error!(%error, "a commit failed; sends are refused until the store is reopened");
            }
            (true, Some(error)) => tracing::error!(%error, "the store cannot be reopened yet"),
            (true, None) if !self.committer.has_failed() => tracing::info!("the store is working again"),
            (_, None) => {}
        }
        self.publish_lack_of_space();
        self.sink.deliver(outcomes);
    }

    /// Refuses writes until the store works again. Returns false if the gateway stops first.
    fn recover(&mut self, pause: &mut Duration) -> bool {
        while self.committer.has_failed() {
            let until = Instant::now() + *pause;
            loop {
                match self.gather(until) {
                    Ok(()) => self.work(Committer::step),
                    Err(RecvTimeoutError::Timeout) => break,
                    Err(RecvTimeoutError::Disconnected) => return false,
                }
            }
            if self.status.is_released.load(SeqCst) && self.status.is_release_requested.load(SeqCst) {
                continue;
            }
            self.status.is_released.store(false, SeqCst);
            self.work(Committer::reopen);
            *pause = (*pause * 2).min(LONGEST_REOPEN_PAUSE);
        }
        true
    }
}

struct Reading<R> {
    store: R,
    status: Arc<Status>,
    quiet_until: Instant,
}

impl<R: Reader> Reading<R> {
    fn run(mut self, queue: &Receiver<Reads>, at_once: usize, sink: &impl OutcomeSink) {
        for first in queue {
            let (mut reads, mut outcomes, now_ms) = (Vec::new(), Vec::new(), self.status.clock.now().ms);
            for waiting in [first].into_iter().chain(queue.try_iter()) {
                self.status.metrics.read_queue.dec_by(waiting.reads.len() as i64);
                if now_ms > waiting.stale_at_ms {
                    outcomes.extend(waiting.reads.iter().map(Read::unavailable));
                } else {
                    reads.extend(waiting.reads);
                }
                if reads.len() + outcomes.len() >= at_once {
                    break;
                }
            }
            if !reads.is_empty() {
                outcomes.extend(self.answer(&reads));
            }
            sink.deliver(outcomes);
        }
    }

    fn answer(&mut self, reads: &[Read]) -> Vec<Outcome> {
        match self.store.read(reads) {
            Ok(outcomes) => outcomes,
            // One user's damaged record must not fail the others' reads.
            Err(Error::Damaged(_)) if reads.len() > 1 => reads.chunks(1).flat_map(|one| self.answer(one)).collect(),
            Err(_) if self.status.is_release_requested.load(SeqCst) => reads.iter().map(Read::unavailable).collect(),
            Err(error) => {
                self.status.metrics.store_failures.inc_by(reads.len() as u64);
                if Instant::now() >= self.quiet_until {
                    tracing::error!(%error, "a read failed");
                    self.quiet_until = Instant::now() + LOG_INTERVAL;
                }
                reads.iter().map(Read::unavailable).collect()
            }
        }
    }
}

fn sweep(mut sweeper: impl Sweeper, alive: &Receiver<()>) {
    let mut pause = Duration::from_secs(1);
    while alive.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        pause = sweeper.step().unwrap_or_else(|error| {
            if !matches!(error, Error::Closed) {
                tracing::warn!(%error, "what has expired cannot be freed now");
            }
            SWEEP_RETRY_PAUSE
        });
    }
}
