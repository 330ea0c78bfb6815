//! One connection of the probe, on `tokio-uring`. It repeats nothing, so that every failure is seen.

use std::collections::VecDeque;

use anyhow::{Context, bail, ensure};
use ringgate_protocol::wire::{self, client_frame, server_frame::Kind};
use tokio_uring::net::TcpStream;

use crate::protocol::{Ending, Packet, ringgate};
use crate::transport::{Route, Wire};

const READ_BYTES: usize = 4096;

pub struct Link<'a> {
    route: &'a Route,
    stream: TcpStream,
    wire: Wire,
    /// The frames that the last read brought. The connection's end is queued behind the goodbye that explains it.
    received: VecDeque<Result<wire::ServerFrame, Ending>>,
}

impl<'a> Link<'a> {
    pub async fn open(route: &'a Route) -> anyhow::Result<Self> {
        let target = &route.target;
        let stream = TcpStream::connect(target.address).await.with_context(|| format!("cannot connect to {target}"))?;
        stream.set_nodelay(true)?;
        Ok(Self { route, stream, wire: Wire::open(route), received: VecDeque::new() })
    }

    pub async fn say(&mut self, kind: client_frame::Kind) -> anyhow::Result<()> {
        self.wire.write(&kind.into());
        self.flush().await
    }

    /// Passes over frames until `pick` takes one. A goodbye or a refusal is an error.
    pub async fn expect<T>(&mut self, mut pick: impl FnMut(Kind) -> Option<T>) -> anyhow::Result<T> {
        loop {
            let Some(frame) = self.received.pop_front() else {
                self.read().await?;
                continue;
            };
            match frame?.kind {
                Some(Kind::Goodbye(problem)) => bail!("goodbye {problem}"),
                Some(Kind::Refused(refused)) => bail!("refused {}", refused.problem.unwrap_or_default()),
                Some(kind) => {
                    if let Some(picked) = pick(kind) {
                        return Ok(picked);
                    }
                }
                None => {}
            }
        }
    }

    async fn read(&mut self) -> anyhow::Result<()> {
        // What was read may call for an answer, such as the next step of a handshake or a pong.
        self.flush().await?;
        let (length, bytes) = self.stream.read(Vec::with_capacity(READ_BYTES)).await;
        ensure!(length? > 0, "the gateway closed the connection");
        let result = self.wire.receive(&bytes, self.route, |packet| {
            if let Packet::Frame(frame) = packet {
                self.received.push_back(ringgate::decode(frame));
            }
        });
        self.received.extend(result.err().map(Err));
        Ok(())
    }

    async fn flush(&mut self) -> anyhow::Result<()> {
        Ok(self.stream.write_all(self.wire.take_output()).await.0?)
    }
}
