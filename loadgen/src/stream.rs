//! A run's JetStream stream: made before any client logs in, and deleted when the run is over.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Context, anyhow, bail, ensure};
use ringgate_command::tell;

use crate::plan::Plan;
use crate::protocol::{JetStream, Notice, Packet, nats};
use crate::target::FIRST_CONTACT_PATIENCE;
use crate::transport::Wire;

pub struct Stream<'a>(&'a Plan);

impl<'a> Stream<'a> {
    pub fn make(plan: &'a Plan, delivery: JetStream) -> anyhow::Result<Self> {
        ask(plan, &nats::make_stream(&plan.names, delivery))
            .with_context(|| format!("cannot make a stream at {}", plan.route.target))?;
        Ok(Self(plan))
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        if let Err(error) = ask(self.0, &nats::delete_stream(&self.0.names)) {
            tell(format_args!("ringgate-loadgen: warning: cannot delete the stream {}: {error:#}", self.0.names.run));
        }
    }
}

fn ask(plan: &Plan, request: &[u8]) -> anyhow::Result<()> {
    let mut socket = TcpStream::connect_timeout(&plan.route.target.address, FIRST_CONTACT_PATIENCE)?;
    socket.set_read_timeout(Some(plan.timeout))?;
    let (started, mut wire, mut buffer) = (Instant::now(), Wire::open(&plan.route), [0; 4096]);
    wire.write_encoded(request);
    while started.elapsed() < plan.timeout {
        socket.write_all(&wire.take_output())?;
        let length = match socket.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            // The kernel interrupts the thread that made a ring when it takes that ring down.
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            result => result?,
        };
        ensure!(length > 0, "the server closed the connection; check --target and --protocol");
        let mut answer = None;
        let result = wire.receive(&buffer[..length], &plan.route, |packet| {
            if let Packet::Notice(Notice::Answer(given)) = packet {
                answer = Some(given);
            }
        });
        if let Some(answer) = answer {
            return answer.map_err(|why| anyhow!("JetStream refused: {why}"));
        }
        result?;
    }
    bail!("JetStream did not answer in {:?} (--timeout); is it on? nats-server takes --jetstream", plan.timeout)
}
