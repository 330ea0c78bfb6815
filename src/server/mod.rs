//! The gateway as a process: it assembles the other parts, and takes them from start to stop.
//!
//! A start locks the data folder and binds the ports (`os_resources`), makes the rings and the shards' configuration
//! (`prepared`), opens the store (`stores`), and starts the threads (`gateway`). An upgrade gets the ports, the store
//! and the connections from the running gateway instead (`handover`). A stop leaves the list of gateways, disconnects
//! the clients, saves their cursors and ends the threads.

pub mod doctor;
pub mod ipconfig;
pub mod stores;

mod capacity;
mod certificate;
mod finding;
mod gateway;
mod handover;
mod jwks;
mod os_resources;
mod prepared;
mod rings;
mod secrets;
mod shard_config;
mod stop_signals;
mod upgrade_socket;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ringgate_config::{SecretSource, Settings};
use sd_notify::NotifyState;
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};

use gateway::Gateway;
pub use gateway::Ready;
use handover::{OldProcess, Outcome};
use os_resources::OsResources;
use prepared::{Acquired, Prepared};
use stop_signals::StopSignals;

const ACCEPT_REST: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Start {
    Afresh,
    ByUpgrade,
}

/// Runs the gateway until SIGTERM or SIGINT, or until it has handed over to another process.
pub fn serve(
    settings: &Settings,
    secrets: SecretSource,
    start: Start,
    on_ready: impl FnOnce(&Ready),
) -> anyhow::Result<()> {
    crate::runtime::for_host()?.block_on(async {
        let (prepared, acquired, mut stop_signals) = acquire(settings, secrets, start).await?;
        let (mut gateway, ready) = Gateway::start(settings, prepared, acquired)?;
        let callers = UnixListener::from_std(gateway.resources.upgrade_socket.try_clone()?)?;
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
            let mut handing_over =
                tokio::task::spawn_blocking(move || (OldProcess::new(&gateway, &told).run(stream), gateway));
            let outcome;
            (outcome, gateway) = tokio::select! {
                given = &mut handing_over => given?,
                () = stop_signals.next() => {
                    is_stopping.store(true, SeqCst);
                    handing_over.await?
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
            upgrade_socket::remove(&settings.data_dir);
            gateway.wind_down().await;
        };
        let second_signal = async {
            // A stop soon after a reload signals both processes. This one still has goodbyes to say, and ends by
            // itself.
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

async fn acquire(
    settings: &Settings,
    secrets: SecretSource,
    start: Start,
) -> anyhow::Result<(Prepared, Acquired, StopSignals)> {
    // SIGHUP is caught from the start: a terminal that closes must not drop every client.
    let hang_up = signal(SignalKind::hangup())?;
    if let Start::ByUpgrade = start {
        upgrade_socket::check(&settings.data_dir)?;
        let mut prepared = Prepared::new(settings, secrets, hang_up).await?;
        if let Some(trouble) = prepared.config.transport.certificate_trouble(std::time::SystemTime::now()) {
            anyhow::bail!("{trouble}, and the running gateway may still be serving a valid one; renew it first");
        }
        // Stop signals are caught only at the last step. Until then one ends this process, and the old one carries on.
        let (acquired, stop_signals) = handover::take_over(settings, &mut prepared, StopSignals::new)?;
        return Ok((prepared, acquired, stop_signals));
    }
    let (stop_signals, resources) = (StopSignals::new()?, OsResources::take(settings)?);
    let prepared = Prepared::new(settings, secrets, hang_up).await?;
    let store = stores::choose(settings).open(prepared.store_files, &prepared.secrets, None)?;
    let shards = prepared.shards(store.epoch());
    Ok((prepared, Acquired { resources, store, shards }, stop_signals))
}
