//! The main thread's view of the workers: it sends them commands, and follows their counts.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use nix::sys::signal::{SigSet, Signal};
use ringgate_command::tell;

use crate::counters::{Count, Measures, Shared, Totals};
use crate::outcome::Memory;
use crate::plan::Plan;
use crate::progress::Progress;
use crate::timeline::{Sample, Timeline};
use crate::usage::Process;
use crate::worker::WorkerCommand;

const CHECK_INTERVAL: Duration = Duration::from_millis(10);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);
/// How long a client's last try is given to succeed.
const LAST_TRY_MS: u64 = 2000;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Commands the workers and reads their counts. The workers stop when it is dropped.
pub struct Watcher<'a> {
    plan: &'a Plan,
    shared: &'a Shared,
    workers: Vec<Sender<WorkerCommand>>,
    line: Progress,
    sampled_at: Instant,
    /// The sum of all that `collect` has returned.
    pub measures: Measures,
    pub memory: Option<Memory>,
    pub timeline: Timeline,
    /// Signals that a failed step of `capacity` dropped.
    pub written_off: u64,
}

impl<'a> Watcher<'a> {
    /// Call this before the first connection, since it records the server's memory without any clients.
    pub fn new(plan: &'a Plan, shared: &'a Shared, workers: Vec<Sender<WorkerCommand>>) -> Self {
        let before = plan.server.and_then(Process::resident_bytes);
        let memory = before.map(|before| Memory { before, most: before, at_end: Some(before) });
        let (line, measures, mut timeline) = (Progress::new(), Measures::default(), Timeline::default());
        timeline.offer(Sample { resident_bytes: before, ..Sample::default() });
        Self { plan, shared, workers, line, sampled_at: Instant::now(), measures, memory, timeline, written_off: 0 }
    }

    /// Sends a command to every worker. One whose ring has failed ignores it, and its error comes when its thread is
    /// joined.
    pub fn command(&self, command: &WorkerCommand) {
        for (worker, waker) in self.workers.iter().zip(&self.shared.wakers) {
            _ = worker.send(command.clone());
            waker.wake();
        }
    }

    /// Returns what the workers have measured since the last call. By then they have carried out every earlier command.
    pub fn collect(&mut self) -> Measures {
        let (sender, receiver) = crossbeam_channel::bounded(self.workers.len());
        self.command(&WorkerCommand::TakeMeasures(sender));
        let mut measures = Measures::default();
        receiver.iter().take(self.workers.len()).for_each(|taken| measures.merge(&taken));
        self.measures.merge(&measures);
        measures
    }

    pub fn count_by_gateway(&self) -> BTreeMap<String, u64> {
        let (sender, receiver) = crossbeam_channel::bounded(self.workers.len());
        self.command(&WorkerCommand::CountByGateway(sender));
        let mut counts = BTreeMap::new();
        for (address, count) in receiver.iter().take(self.workers.len()).flatten() {
            *counts.entry(address).or_default() += count;
        }
        counts
    }

    /// Shows progress until `done`, or until `progress` has not changed for the plan's timeout. Returns those totals.
    ///
    /// An outage can end within the timeout and leave clients backing off beyond it, so each gets one more try.
    pub fn watch<P: PartialEq>(
        &mut self,
        phase: &str,
        mut progress: impl FnMut(&Totals) -> P,
        mut done: impl FnMut(&Totals) -> bool,
    ) -> Totals {
        let (mut last, mut last_at, mut give_up_ms) = (progress(&self.totals()), Instant::now(), None);
        self.show(phase);
        loop {
            let totals = self.totals();
            if done(&totals) {
                return totals;
            }
            let now = progress(&totals);
            if now != last {
                (last, last_at, give_up_ms) = (now, Instant::now(), None);
            }
            if last_at.elapsed() >= self.plan.timeout {
                let give_up_ms = give_up_ms.get_or_insert(self.shared.retried_by_ms.load(SeqCst) + LAST_TRY_MS);
                if self.shared.clock.now().ms >= *give_up_ms {
                    self.line.clear();
                    tell(format_args!("gave up {phase}, after {:.1?} without progress (--timeout)", last_at.elapsed()));
                    return totals;
                }
            }
            if self.line.is_due() {
                self.show(phase);
            }
            if self.sampled_at.elapsed() >= SAMPLE_INTERVAL {
                self.sample();
            }
            thread::sleep(CHECK_INTERVAL);
        }
    }

    pub fn sample(&mut self) {
        self.sampled_at = Instant::now();
        let (totals, resident_bytes) = (self.totals(), self.plan.server.and_then(Process::resident_bytes));
        let [sent, delivered] = [Count::Sent, Count::Delivered].map(|count| totals.get(count));
        let at_s = self.shared.clock.elapsed_ns() as f64 / 1e9;
        self.timeline.offer(Sample { at_s, online: totals.online(), sent, delivered, resident_bytes });
        if let Some(memory) = &mut self.memory {
            (memory.at_end, memory.most) = (resident_bytes, memory.most.max(resident_bytes.unwrap_or(0)));
        }
    }

    pub fn totals(&self) -> Totals {
        let mut totals = Totals::of(&self.shared.counts);
        totals.add(Count::WrittenOff, self.written_off);
        totals
    }

    fn show(&mut self, phase: &str) {
        let totals = self.totals();
        let [sent, acked, delivered] = [Count::Sent, Count::Acked, Count::Delivered].map(|count| totals.get(count));
        let (second, online) = (self.shared.clock.now().ms / 1000, totals.online());
        let line = format_args!("{phase}: {online} online, {sent} sent, {acked} acked, {delivered} delivered");
        self.line.show(second, line);
    }
}

impl Drop for Watcher<'_> {
    fn drop(&mut self) {
        self.command(&WorkerCommand::Stop);
        self.line.clear();
    }
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(SeqCst)
}

/// The first SIGINT or SIGTERM ends the run early, with its report. The second ends the process.
pub fn end_early_on_a_signal() -> nix::Result<()> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    signals.thread_block()?;
    thread::spawn(move || {
        while signals.wait().is_ok() {
            if INTERRUPTED.swap(true, SeqCst) {
                std::process::exit(1);
            }
        }
    });
    Ok(())
}
