//! `ringgate ipconfig`: the list of gateways, from a process that holds no clients and needs no store.
//!
//! Its port has the same layers as a gateway's, so it takes TLS and PROXY headers by the same settings.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use prometheus_client::metrics::gauge::Gauge;
use ringgate_config::Settings;
use ringgate_core::transport::{Policy, Wire};
use ringgate_protocol::wire::{Code, Problem};
use ringgate_ring::host;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::stop_signals::StopSignals;
use super::{os_resources, shard_config};
use crate::cluster::discovery;

/// The most connections at a time. Further ones wait in the listener's backlog.
const MOST_CONNECTIONS: usize = 16_384;
const ACCEPT_REST: Duration = Duration::from_millis(100);

/// Serves the list until SIGTERM or SIGINT.
pub fn serve(settings: &Settings, on_ready: impl FnOnce(SocketAddr)) -> anyhow::Result<()> {
    let etcd = discovery::Etcd::new(settings.etcd()?)?;
    let most = MOST_CONNECTIONS.min(host::raise_open_file_limit().context("cannot read the open-file limit")? / 2);
    crate::runtime::new()?.block_on(async {
        let mut stop_signals = StopSignals::new()?;
        // SIGHUP is caught even without a certificate to reload.
        let _hang_up = signal(SignalKind::hangup())?;
        let policy = Arc::new(shard_config::transport(settings, Gauge::default())?);
        let ranking = policy.ranking.clone();
        policy.readiness.get_or_init(|| Box::new(move || ranking.reports().is_some()));
        let listener = TcpListener::from_std(os_resources::listen("listen", settings.listen)?)?;
        tokio::spawn(discovery::follow(etcd, policy.ranking.clone()));
        on_ready(listener.local_addr()?);
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = stop_signals.next() => return Ok(()),
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < most => match accepted {
                    Ok((stream, peer)) => {
                        connections.spawn(timeout(settings.limits.hello_timeout, answer(stream, peer, policy.clone())));
                    }
                    Err(_) => sleep(ACCEPT_REST).await,
                },
            }
        }
    })
}

/// Answers one connection. A failure concerns only its client, so the caller ignores it.
async fn answer(mut stream: TcpStream, peer: SocketAddr, policy: Arc<Policy>) -> std::io::Result<()> {
    let (mut wire, mut buffer, mut is_done) = (Wire::accepted_from(peer.ip(), &policy), [0; 2048], false);
    // Reading goes on after the answer, since closing on unread bytes resets the connection and can destroy the answer.
    while let count @ 1.. = stream.read(&mut buffer).await? {
        if is_done {
            continue;
        }
        let received = wire.receive(&buffer[..count], &policy, false);
        let misplaced =
            || Problem::new(Code::Unsupported, "this is ringgate ipconfig; GET /v1/gateways lists the gateways");
        let fault = received.fault.or_else(|| (!received.frames.is_empty()).then(|| misplaced().into()));
        is_done = fault.is_some() || wire.has_ended();
        match fault {
            Some(fault) => wire.write_goodbye(fault),
            None if is_done => wire.finish(),
            None => {}
        }
        while let Some(bytes) = wire.take_output() {
            stream.write_all(&bytes).await?;
            wire.handle_flushed();
        }
        if is_done {
            stream.shutdown().await?;
        }
    }
    Ok(())
}
