//! The loop of a shard's thread: it waits for the ring, runs a turn, and follows the commands of a hand-over.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use prost::Message as _;
use ringgate_core::clock;
use ringgate_core::shard::{Shard, ShardIo as _};
use ringgate_ring::{Ring, prefetch};

use super::context::Context;
use super::handover::{Chunk, HandoverCommand};
use super::io::RingIo;
use super::router::ShardReceiver;

const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(1);
/// A chunk of a hand-over ends with the connection that reaches this size.
const CHUNK_BYTES: usize = 4 << 20;
const STILLNESS_CHECK: Duration = Duration::from_millis(1);

/// Runs one shard on the calling thread.
pub struct Driver {
    shard: Shard,
    io: RingIo,
    /// Whether this shard is counted in `Control::drained`.
    drained: bool,
    /// Set after a hand-over. The driver then goes on until its last connection has ended.
    has_left: bool,
    housekeeping_at: Instant,
}

impl Driver {
    pub fn new(shard: Shard, ring: Ring, receiver: ShardReceiver, cx: Context) -> Self {
        let io = RingIo::new(ring, receiver, cx);
        Self { shard, io, drained: false, has_left: false, housekeeping_at: Instant::now() }
    }

    pub fn run(mut self) -> io::Result<()> {
        let mut timeout = Duration::ZERO;
        while self.has_left || !self.io.cx.control.stopped.load(SeqCst) {
            self.io.ring.wait(timeout)?;
            self.io.ring.look_ahead(|key| {
                if let Some(state) = self.shard.state_of(key) {
                    prefetch(state);
                }
            });
            let started = Instant::now();
            self.shard.set_arrival_time(clock::unix_us());
            self.shard.run_turn(self.io.cx.clock.now(), &mut self.io);
            self.do_housekeeping(started);
            self.io.cx.metrics.loop_lag.observe(started.elapsed());
            if !self.follow_handover_commands()? {
                break;
            }
            timeout = self.timeout();
        }
        Ok(())
    }

    fn do_housekeeping(&mut self, now: Instant) {
        let drained = self.shard.is_drained();
        match (std::mem::replace(&mut self.drained, drained), drained) {
            (false, true) => _ = self.io.cx.control.drained.fetch_add(1, SeqCst),
            (true, false) => _ = self.io.cx.control.drained.fetch_sub(1, SeqCst),
            _ => {}
        }
        // mimalloc gives memory back only while it is being called, so after a burst an idle shard would keep it.
        if now >= self.housekeeping_at {
            self.housekeeping_at = now + HOUSEKEEPING_INTERVAL;
            mimalloc::collect(false);
        }
    }

    /// How long the ring may wait. Nothing wakes the shard when a full queue of arrivals has room again, so it polls.
    fn timeout(&self) -> Duration {
        let most_ms =
            match (self.io.receiver.has_arrivals() || self.io.receiver.has_inspections(), self.io.has_departures()) {
                (true, _) => 0,
                (false, true) => 1,
                (false, false) => u64::MAX,
            };
        Duration::from_millis(self.shard.idle_ms().min(most_ms))
    }

    /// Follows the commands of a hand-over, between two turns. Returns false if the driver has nothing left to do.
    pub(super) fn follow_handover_commands(&mut self) -> io::Result<bool> {
        let mut is_still = false;
        while let Some(command) = self.io.receiver.handover_command(is_still) {
            self.shard.set_time(self.io.cx.clock.now());
            match command {
                HandoverCommand::Freeze => self.shard.freeze(),
                HandoverCommand::Check { is_late, is_settled } => {
                    let is_on_the_way = self.io.has_departures() || self.io.receiver.has_arrivals();
                    _ = is_settled.send(self.shard.is_settled(is_late) && !is_on_the_way);
                }
                HandoverCommand::StandStill => {
                    self.stand_still()?;
                    is_still = true;
                }
                HandoverCommand::Pack(most, chunks) => self.pack(most, &chunks),
                HandoverCommand::Leave { .. } if !self.shard.has_remainder() => return Ok(false),
                HandoverCommand::Leave { until_ms } => {
                    self.shard.leave_to_successor(until_ms);
                    is_still = false;
                    self.has_left = true;
                }
                HandoverCommand::Resume => {
                    self.shard.resume();
                    is_still = false;
                }
            }
        }
        Ok(!(is_still || self.has_left && self.shard.is_empty()))
    }

    fn stand_still(&mut self) -> io::Result<()> {
        // The store has closed, and its last outcomes may still be queued.
        self.shard.take_queued(&mut self.io);
        self.shard.stand_still();
        loop {
            self.shard.end_turn_into(&mut self.io);
            if self.io.ring.is_still() {
                return Ok(());
            }
            self.io.ring.wait(STILLNESS_CHECK)?;
            self.io.report_socket_events(&mut self.shard);
        }
    }

    fn pack(&mut self, most: usize, chunks: &Sender<io::Result<Chunk>>) {
        let mut packed = self.shard.pack().peekable();
        while packed.peek().is_some() {
            let (mut keys, mut connections, mut bytes) = (Vec::new(), Vec::new(), 0);
            while let Some((key, connection)) = packed.next_if(|_| keys.len() < most && bytes < CHUNK_BYTES) {
                bytes += connection.encoded_len();
                keys.push(key);
                connections.push(connection);
            }
            // Sending fails once the hand-over has been given up.
            if chunks.send(self.io.ring.duplicate(&keys).map(|sockets| Chunk { connections, sockets })).is_err() {
                return;
            }
        }
    }
}
