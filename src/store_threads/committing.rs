//! The loop of the committer's thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, select_biased};
use indicatif::HumanBytes;
use ringgate_core::ledger::Write;
use ringgate_store::{Committer, Error, Finished, NO_SPACE, OutcomeSink, Space, Step, Writer};

use super::handle::Status;
use super::pipeline::Pipeline;

const FIRST_REOPEN_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_REOPEN_PAUSE: Duration = Duration::from_secs(2);
/// A store that fails again within this time has not really recovered, so the pauses go on growing.
const RECOVERED_AFTER: Duration = Duration::from_secs(10);
/// An idle committer looks at the free space and gives back memory this often.
const IDLE_AFTER: Duration = Duration::from_secs(1);

pub struct Committing<W, P> {
    pub committer: Committer<W>,
    pub queue: Receiver<Vec<Write>>,
    pub pipeline: Option<Pipeline>,
    pub sink: P,
    pub status: Arc<Status>,
}

impl<W: Writer, P: OutcomeSink> Committing<W, P> {
    /// Commits until the last handle is gone. No timer gathers writes: they gather while the last commit syncs, so
    /// batches grow with the load.
    pub fn run(mut self) {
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
            if self.committer.in_flight_since_ms().is_some() {
                self.feed_pipeline();
                if kept_alive_at.elapsed() >= self.committer.keep_alive_interval() && !self.committer.has_failed() {
                    self.work(Committer::keep_alive);
                    kept_alive_at = Instant::now();
                }
                continue;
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

    /// Takes one step while batches are in the pipeline: prepares another, or waits for writes or for the oldest batch.
    fn feed_pipeline(&mut self) {
        let finished = &self.pipeline.as_ref().expect("a batch is in it").finished;
        if self.committer.is_ready() && finished.is_empty() {
            self.check_space();
            self.work(Committer::step);
        } else {
            select_biased! {
                recv(finished) -> finished => self.finish(finished.ok()),
                recv(self.queue) -> writes => match writes {
                    Ok(writes) => writes.into_iter().for_each(|write| self.committer.push(write)),
                    Err(_) => self.finish(finished.recv().ok()),
                },
                default(IDLE_AFTER) => {}
            }
        }
        self.take_waiting();
    }

    fn finish(&mut self, finished: Option<Finished>) {
        self.work(|committer, _| committer.finish(finished.expect("the pipeline outlives the committer")));
    }

    /// Has the committer measure the disk, and publishes the result.
    fn check_space(&mut self) {
        let Some(Space { store_bytes, disk_bytes, free_bytes, reserve_bytes, throttled }) =
            self.committer.check_space()
        else {
            return;
        };
        let metrics = &self.status.metrics;
        metrics.store_bytes.set(store_bytes as i64);
        metrics.store_disk_bytes.set(disk_bytes as i64);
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
        // The bulk thread is looked at first, since it may pass writes on to this queue.
        self.status.bulk_writes.load(SeqCst) == 0
            && self.queue.is_empty()
            && self.committer.is_idle()
            && !self.committer.has_failed()
    }

    fn gather(&mut self, until: Instant) -> Result<(), RecvTimeoutError> {
        if self.committer.is_idle() {
            self.queue.recv_deadline(until)?.into_iter().for_each(|write| self.committer.push(write));
        }
        self.take_waiting();
        Ok(())
    }

    fn take_waiting(&mut self) {
        self.queue.try_iter().take(self.queue.len()).flatten().for_each(|write| self.committer.push(write));
    }

    fn work(&mut self, work: impl FnOnce(&mut Committer<W>, ringgate_protocol::Now) -> Step) {
        let Status { clock, metrics, failed, is_behind, busy_since_ms, .. } = &*self.status;
        let (now, started) = (clock.now(), Instant::now());
        busy_since_ms.store(self.committer.in_flight_since_ms().unwrap_or(now.ms), Relaxed);
        // Reopening can change the store's generation, with which the sinks would label the bulk thread's older outcomes.
        let told_epoch = self.committer.has_failed().then(|| self.status.told_epoch());
        let step = work(&mut self.committer, now);
        busy_since_ms.store(self.committer.in_flight_since_ms().unwrap_or(u64::MAX), Relaxed);
        self.status.record(&step, started);
        let Step { outcomes, handed_off, error, .. } = step;
        if let Some((commit, pipeline)) = handed_off.zip(self.pipeline.as_ref()) {
            _ = pipeline.commits.send((commit, started));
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
        if !outcomes.is_empty() {
            let mut told_epoch = told_epoch.unwrap_or_else(|| self.status.told_epoch());
            *told_epoch = self.committer.epoch();
            self.sink.deliver(outcomes);
        }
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
