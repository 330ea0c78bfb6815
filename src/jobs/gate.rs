//! Holds sends and signals back until `hooks.before_send` has answered.
//!
//! Several of a device's may be with the hook at once, but they leave here in the order in which they came.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use ringgate_protocol::wire::Problem;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::courier::Courier;
use super::payloads;
use crate::config::Hooks;
use crate::driver::Surroundings;
use crate::ledger::{self, DeviceKey, Outcome, SendRequest, Write};
use crate::shard::Screening;
use crate::store::Post;

/// Beyond it, sends are refused `UNAVAILABLE`.
const WAITING_BYTES: usize = 64 << 20;
const CALLS_PER_DEVICE: usize = 8;
const LOG_INTERVAL_MS: u64 = 10_000;
const BUSY: &str = "too many sends are waiting for the backend's approval";

pub struct Gate {
    url: String,
    timeout: Duration,
    allows_on_failure: bool,
    calls: Semaphore,
    courier: Arc<Courier>,
    around: Surroundings,
    answered_at: Mutex<Option<Instant>>,
    quiet_until_ms: AtomicU64,
}

/// What one device has waiting.
struct Line {
    count: usize,
    calls: Arc<Semaphore>,
    /// Ends when the newest has left.
    last: Option<oneshot::Receiver<()>>,
}

impl Gate {
    pub fn new(url: &reqwest::Url, hooks: &Hooks, calls: usize, courier: Arc<Courier>, around: Surroundings) -> Self {
        let (answered_at, quiet_until_ms) = Default::default();
        let (url, calls, &Hooks { timeout, allows_on_failure, .. }) = (url.to_string(), Semaphore::new(calls), hooks);
        Self { url, timeout, allows_on_failure, calls, courier, around, answered_at, quiet_until_ms }
    }

    pub async fn run(self, mut queue: mpsc::Receiver<Vec<Screening>>) {
        let (gate, mut lines, mut tasks, mut bytes) = (Arc::new(self), HashMap::default(), JoinSet::new(), 0);
        loop {
            tokio::select! {
                Some(screenings) = queue.recv() => for screening in screenings {
                    if bytes >= WAITING_BYTES {
                        gate.around.office.deliver(vec![screening.refuse(ledger::unavailable(BUSY))]);
                        continue;
                    }
                    bytes += screening.bytes();
                    let line = lines.entry(screening.sender().clone()).or_insert_with(Line::new);
                    tasks.spawn(line.join(gate.clone(), screening));
                },
                Some(left) = tasks.join_next() => {
                    let (device, freed): (DeviceKey, usize) = left.expect("no call panics");
                    let line: &mut Line = lines.get_mut(&device).expect("a line lasts until it is empty");
                    (line.count, bytes) = (line.count - 1, bytes - freed);
                    if line.count == 0 {
                        lines.remove(&device);
                    }
                }
                else => return,
            }
        }
    }

    async fn veto(&self, screening: &Screening, own_calls: &Semaphore) -> Option<Problem> {
        let (deadline, must_wait) = (Instant::now() + self.timeout, [own_calls, &self.calls].map(is_used_up));
        let turn = timeout_at(deadline, async { (own_calls.acquire().await, self.calls.acquire().await) }).await;
        let answer = match turn {
            Ok(_permits) => {
                let left = deadline.saturating_duration_since(Instant::now());
                self.courier.post(&self.url, payloads::of_screening(screening), left).await
            }
            Err(_) => Err("no call was free in time".into()),
        };
        let mut answered_at = self.answered_at.lock().expect("no holder panics");
        match answer.and_then(|body| payloads::read_veto(&body)) {
            Ok(veto) => {
                *answered_at = Some(Instant::now());
                veto
            }
            // The hook works, and this one lost its time in line. A flood must not be a way past the hook.
            Err(_) if must_wait.contains(&true) && answered_at.is_some_and(|at| at.elapsed() < self.timeout) => {
                Some(ledger::unavailable(BUSY))
            }
            Err(reason) => {
                self.log_failure(&reason);
                (!self.allows_on_failure)
                    .then(|| ledger::unavailable("the backend could not be asked for its approval"))
            }
        }
    }

    fn pass(&self, screening: Screening, veto: Option<Problem>) {
        let outcomes = match screening {
            Screening::Send(send) => {
                self.around.store.write(vec![Write::Send(SendRequest { veto: veto.map(Box::new), ..send })])
            }
            Screening::Pass(send) => self.around.store.write(vec![Write::Send(send)]),
            Screening::Signal { ticket, request, signal, .. } => {
                vec![Outcome::Screened { ticket, request, signal: veto.map_or(Ok(signal.into()), Err) }]
            }
        };
        self.around.office.deliver(outcomes);
    }

    fn log_failure(&self, reason: &str) {
        let now_ms = self.around.clock.now().ms;
        if now_ms >= self.quiet_until_ms.load(Relaxed) {
            self.quiet_until_ms.store(now_ms + LOG_INTERVAL_MS, Relaxed);
            let fate = if self.allows_on_failure { "allowed" } else { "refused" };
            tracing::error!(reason, "hooks.before_send fails, so sends are {fate}");
        }
    }
}

impl Line {
    fn new() -> Self {
        Self { count: 0, calls: Arc::new(Semaphore::new(CALLS_PER_DEVICE)), last: None }
    }

    /// The future gives whose it was, and what it weighed.
    fn join(&mut self, gate: Arc<Gate>, screening: Screening) -> impl Future<Output = (DeviceKey, usize)> + use<> {
        let (has_left, last) = oneshot::channel::<()>();
        let (before, calls) = (self.last.replace(last), self.calls.clone());
        self.count += 1;
        async move {
            let veto = if let Screening::Pass(_) = screening { None } else { gate.veto(&screening, &calls).await };
            if let Some(before) = before {
                _ = before.await;
            }
            let left = (screening.sender().clone(), screening.bytes());
            gate.pass(screening, veto);
            drop(has_left);
            left
        }
    }
}

fn is_used_up(calls: &Semaphore) -> bool {
    calls.available_permits() == 0
}
