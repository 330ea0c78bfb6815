//! A run's phases, watched from the main thread: log in, send, and wait for the last messages.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use nix::sys::signal::{SigSet, Signal};
use ringgate::cli::tell;
use ringgate::clock::Clock;
use ringgate_ring::{Ring, Waker};

use crate::plan::Plan;
use crate::report::{Report, Times};
use crate::tally::{Count, Measures, Shared, Totals};
use crate::worker::Worker;

const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// With not one login by then, and failures, the target is wrong.
const FIRST_LOGIN_PATIENCE: Duration = Duration::from_secs(3);
/// A duplicate of one of the last messages would come in this time.
const AFTERMATH: Duration = Duration::from_millis(200);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

struct Watcher<'a> {
    plan: &'a Plan,
    shared: &'a Shared,
    wakers: Vec<Waker>,
    shown_at: Instant,
}

pub fn run(plan: &Plan) -> anyhow::Result<Report> {
    end_early_on_a_signal().context("cannot watch for signals")?;
    let (layout, connections) = (&plan.layout, plan.connections);
    let rings: io::Result<Vec<_>> = (0..layout.threads).map(|_| Ring::new(layout.ring)).collect();
    let rings = rings.map_err(|error| anyhow!("cannot make the rings: {}", ringgate_ring::explain(&error)))?;
    tell(format_args!(
        "{}: {connections} connections to {}; source addresses {}, rings {}, io {}",
        plan.scenario,
        plan.target,
        layout.sources.len().max(1),
        layout.threads,
        layout.ring.io.name()
    ));
    let shared = &Shared {
        clock: Clock::start(),
        sending_since_ns: Default::default(),
        messages: plan.messages().into(),
        stopped: false.into(),
        counts: rings.iter().map(|_| Default::default()).collect(),
    };
    let mut watcher =
        Watcher { plan, shared, wakers: rings.iter().map(Ring::waker).collect(), shown_at: Instant::now() };

    thread::scope(|scope| {
        let spawn = |(index, ring)| scope.spawn(move || Worker::new(plan, shared, index, ring).run());
        let workers: Vec<_> = rings.into_iter().enumerate().map(spawn).collect();
        let mut times = Times { login: watcher.log_in(), ..Times::default() };
        if watcher.totals().get(Count::LoggedIn) == u64::from(connections) {
            times.send = watcher.send();
            times.settle = watcher.settle();
        }
        shared.stopped.store(true, SeqCst);
        watcher.wakers.iter().for_each(Waker::wake);
        watcher.clear_line();

        let mut measures = Measures::new();
        for worker in workers {
            measures.merge(worker.join().expect("a worker does not panic").context("a ring failed")?);
        }
        Ok(Report::new(plan, &watcher.totals(), measures, times))
    })
}

impl Watcher<'_> {
    fn log_in(&mut self) -> Duration {
        let (started, all) = (Instant::now(), u64::from(self.plan.connections));
        self.watch(
            "logging in",
            |totals| totals.get(Count::LoggedIn),
            |totals| {
                let logged_in = totals.get(Count::LoggedIn);
                let unreachable = logged_in == 0 && totals.get(Count::FailedAttempts) > 0;
                logged_in == all
                    || totals.get(Count::Stopped) > 0
                    || (unreachable && started.elapsed() > FIRST_LOGIN_PATIENCE)
                    || INTERRUPTED.load(SeqCst)
            },
        );
        started.elapsed()
    }

    /// Returns how long it took: longer than planned, if the workers could not keep up.
    fn send(&mut self) -> Duration {
        let (started, duration, messages) = (Instant::now(), self.plan.duration, self.plan.messages());
        self.shared.sending_since_ns.get_or_init(|| self.shared.clock.elapsed_ns());
        self.wakers.iter().for_each(Waker::wake);
        self.watch(
            "running",
            |totals| (started.elapsed().min(duration), totals.get(Count::Sent)),
            |totals| (started.elapsed() >= duration && totals.get(Count::Sent) >= messages) || INTERRUPTED.load(SeqCst),
        );
        let took = started.elapsed();
        if INTERRUPTED.load(SeqCst) {
            self.shared.messages.store(0, SeqCst);
            // A worker that has not seen this yet may still be sending.
            thread::sleep(CHECK_INTERVAL);
        }
        took
    }

    /// Returns how long the last messages took.
    fn settle(&mut self) -> Duration {
        let (started, all) = (Instant::now(), u64::from(self.plan.connections));
        let progress = |totals: &Totals| {
            [Count::Acked, Count::Refused, Count::Delivered, Count::Echoed].map(|count| totals.get(count))
        };
        self.watch("finishing", progress, |totals| {
            totals.missing() + totals.not_yet(Count::Acked) == 0 && totals.online() + totals.get(Count::Stopped) >= all
        });
        let took = started.elapsed();
        thread::sleep(AFTERMATH);
        took
    }

    /// Shows progress until `done`, or until `progress` has not changed for the plan's timeout.
    fn watch<P: PartialEq>(&mut self, phase: &str, progress: impl Fn(&Totals) -> P, done: impl Fn(&Totals) -> bool) {
        let mut last = (progress(&self.totals()), Instant::now());
        self.show(phase);
        while !done(&self.totals()) && last.1.elapsed() < self.plan.timeout {
            thread::sleep(CHECK_INTERVAL);
            let now = progress(&self.totals());
            if now != last.0 {
                last = (now, Instant::now());
            }
            let interval_ms = if io::stderr().is_terminal() { 250 } else { 5000 };
            if self.shown_at.elapsed() >= Duration::from_millis(interval_ms) {
                self.show(phase);
            }
        }
        if last.1.elapsed() >= self.plan.timeout {
            self.clear_line();
            tell(format_args!("gave up {phase}, after {:?} without progress (--timeout)", self.plan.timeout));
        }
    }

    /// One line that is rewritten on a terminal, and a line now and then elsewhere.
    fn show(&mut self, phase: &str) {
        let totals = self.totals();
        let [sent, acked, delivered] = [Count::Sent, Count::Acked, Count::Delivered].map(|count| totals.get(count));
        let (second, online) = (self.shared.clock.now().ms / 1000, totals.online());
        let end = if io::stderr().is_terminal() { "" } else { "\n" };
        self.clear_line();
        let line =
            format!("{second:>4}s {phase}: {online} online, {sent} sent, {acked} acked, {delivered} delivered{end}");
        _ = io::stderr().write_all(line.as_bytes());
        self.shown_at = Instant::now();
    }

    fn clear_line(&self) {
        if io::stderr().is_terminal() {
            _ = write!(io::stderr(), "\r\x1b[K");
        }
    }

    fn totals(&self) -> Totals {
        Totals::of(&self.shared.counts)
    }
}

/// The first SIGINT or SIGTERM ends the run early, with its report. The second ends the process.
fn end_early_on_a_signal() -> nix::Result<()> {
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
