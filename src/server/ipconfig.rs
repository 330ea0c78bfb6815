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

use super::{StopSignals, claims, shard_config};
use crate::cluster::discovery;

/// Further ones wait in the backlog.
const MOST_CONNECTIONS: usize = 16_384;
const ACCEPT_REST: Duration = Duration::from_millis(100);

/// Until SIGTERM or SIGINT.
pub fn serve(settings: &Settings, on_ready: impl FnOnce(SocketAddr)) -> anyhow::Result<()> {
    let etcd = discovery::Etcd::new(settings.etcd()?)?;
    let most = MOST_CONNECTIONS.min(host::raise_open_file_limit().context("cannot read the open-file limit")? / 2);
    crate::runtime::new()?.block_on(async {
        let mut stop_signals = StopSignals::new()?;
        let policy = Arc::new(shard_config::transport(settings, signal(SignalKind::hangup())?, Gauge::default())?);
        let listener = TcpListener::from_std(claims::listen("listen", settings.listen)?)?;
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

/// A connection that fails concerns only its client.
async fn answer(mut stream: TcpStream, peer: SocketAddr, policy: Arc<Policy>) -> std::io::Result<()> {
    let (mut wire, mut buffer, mut is_done) = (Wire::accepted_from(peer.ip(), &policy), [0; 2048], false);
    // Also after the answer: closing on unread bytes resets the connection, which can destroy that.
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
