//! A run's phases, watched from the main thread: log in, send, and wait for the last messages.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use nix::sys::signal::{SigSet, Signal};
use ringgate::cli::tell;
use ringgate_ring::{Ring, Waker};

use crate::plan::{FIRST_CONTACT_PATIENCE, Plan};
use crate::progress::Progress;
use crate::report::{Report, Times};
use crate::tally::{Count, Measures, Shared, Totals};
use crate::worker::Worker;

const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// For a client's last try to succeed.
const LAST_TRY_MS: u64 = 2000;
/// A duplicate of one of the last messages would come in this time.
const AFTERMATH: Duration = Duration::from_millis(200);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

struct Watcher<'a> {
    plan: &'a Plan,
    shared: &'a Shared,
    wakers: Vec<Waker>,
    line: Progress,
}

pub fn run(plan: &Plan) -> anyhow::Result<Report> {
    end_early_on_a_signal().context("cannot watch for signals")?;
    let (layout, connections) = (&plan.layout, plan.connections);
    let rings: io::Result<Vec<_>> = (0..layout.threads).map(|_| Ring::new(layout.ring)).collect();
    let rings = rings.map_err(|error| anyhow!("cannot make the rings: {}", ringgate_ring::explain(&error)))?;
    tell(format_args!(
        "{}: {connections} connections to {} over {}; source addresses {}, rings {}, io {}",
        plan.scenario.name(),
        plan.route.target,
        plan.route.transport,
        layout.sources.len().max(1),
        layout.threads,
        layout.ring.io.name()
    ));
    let shared = &Shared::new(plan);
    let mut watcher = Watcher { plan, shared, wakers: rings.iter().map(Ring::waker).collect(), line: Progress::new() };

    thread::scope(|scope| {
        let spawn = |(index, ring)| scope.spawn(move || Worker::new(plan, shared, index, ring).run());
        let workers: Vec<_> = rings.into_iter().enumerate().map(spawn).collect();
        let mut times = Times { login: watcher.log_in(), ..Times::default() };
        let mut connected = watcher.totals().online();
        if watcher.totals().ready(plan) == u64::from(connections) {
            times.send = watcher.send();
            (times.settle, connected) = watcher.settle();
        }
        shared.stopped.store(true, SeqCst);
        watcher.wakers.iter().for_each(Waker::wake);
        watcher.line.clear();

        let mut measures = Measures::new();
        for worker in workers {
            measures.merge(worker.join().expect("a worker does not panic").context("a ring failed")?);
        }
        watcher.close_accounts(&mut measures);
        Ok(Report::new(plan, &watcher.totals(), connected, measures, times))
    })
}

impl Watcher<'_> {
    fn log_in(&mut self) -> Duration {
        let (started, plan, all) = (Instant::now(), self.plan, u64::from(self.plan.connections));
        // A gateway that has made the groups, or has said goodbye, is there, and its outage may pass.
        let made_groups = self.plan.groups.is_some();
        self.watch(
            "logging in",
            |totals| (totals.get(Count::LoggedIn), totals.ready(plan)),
            |totals| {
                let logged_in = totals.get(Count::LoggedIn);
                let is_there = made_groups || logged_in + totals.get(Count::Goodbyes) > 0;
                let unreachable = !is_there && totals.get(Count::FailedAttempts) > 0;
                totals.ready(plan) == all
                    || totals.get(Count::Stopped) > 0
                    || (unreachable && started.elapsed() > FIRST_CONTACT_PATIENCE)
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

    /// Returns how long the last messages took, and how many clients were online then.
    fn settle(&mut self) -> (Duration, u64) {
        let (started, plan, mut most_online) = (Instant::now(), self.plan, 0);
        let progress = |totals: &Totals| {
            // Not every login: clients that are let in and dropped for ever would keep the run going.
            most_online = totals.online().max(most_online);
            let counts = [Count::Acked, Count::Refused, Count::Arrivals];
            (most_online, counts.map(|count| totals.get(count)))
        };
        let totals = self.watch("finishing", progress, |totals| {
            totals.missing() + totals.not_yet(Count::Acked) + totals.not_joined(plan) == 0
                && totals.online() + totals.get(Count::Stopped) >= plan.connections.into()
        });
        let took = started.elapsed();
        thread::sleep(AFTERMATH);
        (took, totals.online())
    }

    /// Counts the faults that show only when nothing more will come.
    fn close_accounts(&self, measures: &mut Measures) {
        for group in 0..self.shared.groups.len() as u32 {
            if self.shared.group(group).has_unused_positions() {
                self.shared.counts[0].add(Count::Faults);
                measures.note("a group's positions ran beyond its messages".into(), 1);
            }
        }
        let not_joined = self.totals().not_joined(self.plan);
        if not_joined > 0 {
            let what = if self.plan.is_broadcast() {
                "a client was never subscribed"
            } else {
                "an inbox did not tell its user of joining the group"
            };
            measures.note(what.into(), not_joined);
        }
    }

    /// Shows progress until `done`, or until `progress` has not changed for the plan's timeout. Returns those totals.
    ///
    /// An outage can end within the timeout and leave clients backing off beyond it, so each gets one more try.
    fn watch<P: PartialEq>(
        &mut self,
        phase: &str,
        mut progress: impl FnMut(&Totals) -> P,
        done: impl Fn(&Totals) -> bool,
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
            thread::sleep(CHECK_INTERVAL);
        }
    }

    fn show(&mut self, phase: &str) {
        let totals = self.totals();
        let [sent, acked, delivered] = [Count::Sent, Count::Acked, Count::Delivered].map(|count| totals.get(count));
        let (second, online) = (self.shared.clock.now().ms / 1000, totals.online());
        let line = format_args!("{phase}: {online} online, {sent} sent, {acked} acked, {delivered} delivered");
        self.line.show(second, line);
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
