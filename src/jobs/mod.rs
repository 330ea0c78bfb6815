//! Runs what is due and calls the backend, on a thread of its own.
//!
//! | File | Job |
//! |---|---|
//! | `runner` | Joins the agenda to the store and the courier |
//! | `gate` | Holds sends back until `hooks.before_send` has answered |
//! | `courier`, `payloads` | A signed request, and what it says |

mod courier;
mod gate;
mod payloads;
mod runner;

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use ringgate_config::Settings;
use ringgate_core::ledger::Outcome;
use ringgate_core::scheduler::{Agenda, Policy};
use ringgate_core::shard::Screening;
use tokio::sync::{Notify, mpsc};

use crate::driver::Surroundings;
pub use courier::Courier;
use gate::Gate;
pub use runner::Holds;
use runner::Runner;

/// Turns of shards whose sends wait for the gate. Beyond it, they are refused `UNAVAILABLE`.
const SCREENING_BATCHES: usize = 4096;

pub struct Started {
    pub holds: Holds,
    /// Set with `hooks.before_send`.
    pub gate: Option<mpsc::Sender<Vec<Screening>>>,
    pub stop: Arc<Notify>,
    pub thread: JoinHandle<()>,
}

/// It has up to `calls` requests under way.
pub fn start(
    settings: &Settings,
    calls: usize,
    courier: Courier,
    around: Surroundings,
    news: mpsc::Receiver<Vec<Outcome>>,
) -> anyhow::Result<Started> {
    let Settings { hooks, callbacks, transactions, .. } = settings;
    let courier = Arc::new(courier);
    let (screenings, for_gate) = mpsc::channel(SCREENING_BATCHES);
    let gate = hooks.before_send.as_ref().map(|url| Gate::new(url, hooks, calls / 2, courier.clone(), around.clone()));
    let policy = Policy {
        calls: if gate.is_some() { calls / 2 } else { calls },
        calls_per_destination: callbacks.concurrency,
        attempts: callbacks.attempts,
        backoff_ms: callbacks.backoff.as_millis() as u64,
        check_interval_ms: transactions.check_interval.as_millis() as u64,
        max_checks: transactions.max_checks,
        events_url: hooks.events.as_ref().map(ToString::to_string),
    };
    let (runner, holds) = Runner::new(Agenda::new(policy), courier, callbacks.timeout, around, news);

    let runtime = crate::runtime::new()?;
    let (stop, screenings) = (Arc::<Notify>::default(), gate.is_some().then_some(screenings));
    gate.map(|gate| runtime.spawn(gate.run(for_gate)));
    let stopped = stop.clone();
    let thread = thread::Builder::new().name("jobs".into()).spawn(move || {
        runtime.block_on(runner.run(&stopped));
        // A name that is still being looked up is not waited for.
        runtime.shutdown_background();
    })?;
    Ok(Started { holds, gate: screenings, stop, thread })
}
