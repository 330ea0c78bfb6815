//! Runs what is due and calls the backend, on a thread of its own.
//!
//! | File | Job |
//! |---|---|
//! | `runner` | Joins the agenda to the store and the courier |
//! | `gate` | SchedulerHandle sends back until `hooks.before_send` has answered |
//! | `webhook_client`, `payloads` | A signed request, and what it says |

mod gate;
mod payloads;
mod runner;
mod webhook_client;

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use ringgate_config::Settings;
use ringgate_core::ledger::Outcome;
use ringgate_core::scheduler::{Policy, Scheduler};
use ringgate_core::shard::HookRequest;
use tokio::sync::{Notify, mpsc};

use crate::driver::Context;
use gate::BeforeSendHook;
use runner::Runner;
pub use runner::SchedulerHandle;
pub use webhook_client::WebhookClient;

/// Turns of shards whose sends wait for the gate. Beyond it, they are refused `UNAVAILABLE`.
const SCREENING_BATCHES: usize = 4096;

pub struct Started {
    pub scheduler: SchedulerHandle,
    /// Set with `hooks.before_send`.
    pub hook_requests: Option<mpsc::Sender<Vec<HookRequest>>>,
    pub stop: Arc<Notify>,
    pub thread: JoinHandle<()>,
}

/// It has up to `calls` requests under way.
pub fn start(
    settings: &Settings,
    calls: usize,
    webhook_client: WebhookClient,
    cx: Context,
    news: mpsc::Receiver<Vec<Outcome>>,
) -> anyhow::Result<Started> {
    let Settings { hooks, callbacks, transactions, .. } = settings;
    let webhook_client = Arc::new(webhook_client);
    let (screenings, for_gate) = mpsc::channel(SCREENING_BATCHES);
    let gate = hooks
        .before_send
        .as_ref()
        .map(|url| BeforeSendHook::new(url, hooks, calls / 2, webhook_client.clone(), cx.clone()));
    let policy = Policy {
        calls: if gate.is_some() { calls / 2 } else { calls },
        calls_per_destination: callbacks.concurrency,
        attempts: callbacks.attempts,
        backoff_ms: callbacks.backoff.as_millis() as u64,
        check_interval_ms: transactions.check_interval.as_millis() as u64,
        max_checks: transactions.max_checks,
        events_url: hooks.events.as_ref().map(ToString::to_string),
    };
    let (runner, scheduler) = Runner::new(Scheduler::new(policy), webhook_client, callbacks.timeout, cx, news);

    let runtime = crate::runtime::new()?;
    let (stop, screenings) = (Arc::<Notify>::default(), gate.is_some().then_some(screenings));
    gate.map(|gate| runtime.spawn(gate.run(for_gate)));
    let stopped = stop.clone();
    let thread = thread::Builder::new().name("jobs".into()).spawn(move || {
        runtime.block_on(runner.run(&stopped));
        // A name that is still being looked up is not waited for.
        runtime.shutdown_background();
    })?;
    Ok(Started { scheduler, hook_requests: screenings, stop, thread })
}
