//! Takes a gateway through its phases: claim, prepare, open, start, serve, and then leave, shed, drain and stop.
//!
//! An upgrade takes its claims and its store over from the running gateway, which then retires.

pub mod doctor;
pub mod ipconfig;
pub mod stores;
pub mod upkeep;

mod capacity;
mod certificate;
mod claims;
mod door;
mod gateway;
mod handover;
mod jwks;
mod prepared;
mod rings;
mod shard_config;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ringgate_config::Settings;
use sd_notify::NotifyState;
use tokio::net::UnixListener;
use tokio::signal::unix::{Signal, SignalKind, signal};

use claims::Claims;
use gateway::Gateway;
pub use gateway::Ready;
use handover::{Giver, Outcome};
use prepared::{Holdings, Prepared};

const ACCEPT_REST: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Start {
    Afresh,
    ByUpgrade,
}

/// Runs the gateway until SIGTERM or SIGINT, or until it has handed over to another process.
pub fn serve(settings: &Settings, start: Start, on_ready: impl FnOnce(&Ready)) -> anyhow::Result<()> {
    crate::runtime::new()?.block_on(async {
        let (prepared, holdings, mut stop_signals) = gather(settings, start).await?;
        let (mut gateway, ready) = Gateway::start(settings, prepared, holdings)?;
        let callers = UnixListener::from_std(gateway.claims.door.try_clone()?)?;
        on_ready(&ready);
        _ = sd_notify::notify(&[NotifyState::Ready]);

        let remainder = loop {
            let caller = tokio::select! {
                () = stop_signals.next() => break None,
                caller = callers.accept() => caller.and_then(|(stream, _)| stream.into_std()),
            };
            let Ok(stream) = caller else {
                tokio::time::sleep(ACCEPT_REST).await;
                continue;
            };
            let is_stopping = Arc::<AtomicBool>::default();
            let told = is_stopping.clone();
            let mut giving = tokio::task::spawn_blocking(move || (Giver::new(&gateway, &told).run(stream), gateway));
            let outcome;
            (outcome, gateway) = tokio::select! {
                given = &mut giving => given?,
                () = stop_signals.next() => {
                    is_stopping.store(true, SeqCst);
                    giving.await?
                }
            };
            match outcome {
                Outcome::HandedOver(remainder) => break Some(remainder),
                Outcome::CarriesOn if is_stopping.load(SeqCst) => break None,
                Outcome::CarriesOn => {}
            }
        };
        drop(callers);
        let end = async {
            if let Some(remainder) = remainder {
                return gateway.retire(remainder).await;
            }
            tracing::info!(connections = gateway.shared_counters.sessions.get(), "draining");
            _ = sd_notify::notify(&[NotifyState::Stopping]);
            door::remove(&settings.data_dir);
            gateway.wind_down().await;
        };
        let second_signal = async {
            // A stop soon after a reload signals both processes. This one still has goodbyes to say, and ends by itself.
            if remainder.is_some() {
                stop_signals.next().await;
            }
            stop_signals.next().await;
        };
        tokio::select! {
            () = end => {}
            () = second_signal => tracing::warn!("stopping at once, on a second signal"),
        }
        tracing::info!("stopped");
        Ok(())
    })
}

async fn gather(settings: &Settings, start: Start) -> anyhow::Result<(Prepared, Holdings, StopSignals)> {
    // Caught also where there is no certificate to reload: a terminal that closes must not drop every client.
    let hang_up = signal(SignalKind::hangup())?;
    if let Start::ByUpgrade = start {
        door::check(&settings.data_dir)?;
        let mut prepared = Prepared::new(settings, hang_up).await?;
        if let Some(trouble) = prepared.config.transport.certificate_trouble(std::time::SystemTime::now()) {
            anyhow::bail!("{trouble}, and the running gateway may still be serving a valid one; renew it first");
        }
        // Until then a signal ends this process, and the running gateway carries on.
        let (holdings, stop_signals) = handover::take_over(settings, &mut prepared, StopSignals::new)?;
        return Ok((prepared, holdings, stop_signals));
    }
    let (stop_signals, claims) = (StopSignals::new()?, Claims::take(settings)?);
    let prepared = Prepared::new(settings, hang_up).await?;
    let store = stores::open(settings, prepared.store_files, None)?;
    let shards = prepared.shards(store.epoch());
    Ok((prepared, Holdings { claims, store, shards }, stop_signals))
}

struct StopSignals(Signal, Signal);

impl StopSignals {
    fn new() -> std::io::Result<Self> {
        Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
