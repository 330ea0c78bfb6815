//! A check of a running gateway: a short script, with each step timed. The JSON's names are a promise to scripts.

mod certificate;
mod link;
mod script;

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use ringgate_auth::Tokens;
use serde::Serialize;

use crate::transport::{Route, Transport};

#[derive(Serialize)]
pub struct Findings {
    scenario: &'static str,
    transport: Transport,
    pub ok: bool,
    /// The steps that were run. If one failed, it is the last.
    steps: Vec<Step>,
}

#[derive(Serialize)]
struct Step {
    name: &'static str,
    ok: bool,
    took_us: u64,
    error: Option<String>,
}

struct Steps {
    timeout: Duration,
    taken: Vec<Step>,
}

/// `certificate` is the gateway's `tls.cert`, if it is known to have one.
pub fn run(route: &Route, tokens: &Tokens, certificate: Option<&Path>, timeout: Duration) -> anyhow::Result<Findings> {
    let without_uring = |why| anyhow!("the probe needs io_uring, but {why}; `chat --connections 2` runs without it");
    // Some sandboxes make a ring and refuse its operations, which would look like a fault of the gateway.
    ringgate_ring::probe_uring().map_err(without_uring)?;
    let runtime = tokio_uring::Runtime::new(&tokio_uring::builder());
    let runtime = runtime.map_err(|error| without_uring(ringgate_ring::explain(&error)))?;
    let mut steps = Steps { timeout, taken: Vec::new() };
    let has_played = runtime.block_on(script::play(route, tokens, &mut steps)).is_some();
    let started = Instant::now();
    if let Some(file) = certificate.filter(|_| has_played)
        && let Err(error) = certificate::check(&route.target, file, timeout)
    {
        let (took_us, error) = (started.elapsed().as_micros() as u64, Some(format!("{error:#}")));
        steps.taken.push(Step { name: "certificate", ok: false, took_us, error });
    }
    let ok = steps.taken.iter().all(|step| step.ok);
    Ok(Findings { scenario: "probe", transport: route.transport, ok, steps: steps.taken })
}

impl Steps {
    async fn time<T>(&mut self, name: &'static str, step: impl Future<Output = anyhow::Result<T>>) -> Option<T> {
        let started = Instant::now();
        let result = tokio::time::timeout(self.timeout, step).await;
        let result = result.unwrap_or_else(|_| Err(anyhow!("no answer came in {:?} (--timeout)", self.timeout)));
        let error = result.as_ref().err().map(|error| format!("{error:#}"));
        self.taken.push(Step { name, ok: result.is_ok(), took_us: started.elapsed().as_micros() as u64, error });
        result.ok()
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Step { name, took_us, error, .. } in &self.steps {
            let outcome = error.as_ref().map_or("ok".into(), |why| why.replace(char::is_control, " "));
            writeln!(f, "{name:<16}{:>9.2} ms  {outcome}", *took_us as f64 / 1000.0)?;
        }
        write!(f, "{:<16}{}", "result", if self.ok { "ok" } else { "FAILED" })
    }
}
