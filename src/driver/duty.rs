//! A driver's part in a hand-over. Once it stands still it waits for its next duty, and no longer for its ring.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use crossbeam_channel::Sender;
use prost::Message as _;
use ringgate_core::shard::Packed;

use super::Driver;

/// A chunk ends with the connection that reaches this.
const CHUNK_BYTES: usize = 4 << 20;
const STILLNESS_CHECK: Duration = Duration::from_millis(1);

/// In the order in which they come. `Resume` may come at any point.
pub enum HandoverCommand {
    Hold,
    Check {
        is_late: bool,
        is_settled: Sender<bool>,
    },
    StandStill,
    /// In chunks of at most this many.
    Pack(usize, Sender<io::Result<Chunk>>),
    /// The successor has taken over. What it could not take is drained until the clock reads this.
    Leave {
        until_ms: u64,
    },
    Resume,
}

/// Connections, each with a copy of its descriptor.
pub struct Chunk {
    pub connections: Vec<Packed>,
    pub sockets: Vec<OwnedFd>,
}

impl Driver {
    /// At the end of a turn. False if the driver has nothing left to do.
    pub(super) fn do_duties(&mut self) -> io::Result<bool> {
        let mut is_still = false;
        while let Some(duty) = self.mailbox.duty(is_still) {
            self.shard.set_time(self.cx.clock.now());
            match duty {
                HandoverCommand::Hold => self.shard.hold(),
                HandoverCommand::Check { is_late, is_settled } => {
                    let is_on_the_way = !self.departures.is_empty() || self.mailbox.has_arrivals();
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
                    (is_still, self.has_left) = (false, true);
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
        // The store's last words.
        self.take_mail();
        self.shard.stand_still();
        loop {
            self.carry_out_effects();
            if self.ring.is_still() {
                return Ok(());
            }
            self.ring.wait(STILLNESS_CHECK)?;
            self.take_events();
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
            // It fails once the hand-over has been given up.
            if chunks.send(self.ring.duplicate(&keys).map(|sockets| Chunk { connections, sockets })).is_err() {
                return;
            }
        }
    }
}
