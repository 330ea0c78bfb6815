//! The bounded queues into each shard, and the outcomes' way to the backend and the scheduler.
//!
//! | Queue | When it is full |
//! |---|---|
//! | outcomes, cluster events, hand-over commands | the store's, the cluster's or the hand-over's thread waits |
//! | arrivals | the connection stays with its sender, which tries again |
//! | relays | the signals are dropped, and counted |
//! | presence requests | the backend is answered `UNAVAILABLE` |

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, bounded};
use prometheus_client::metrics::gauge::Gauge;
use ringgate_core::ledger::{Addressee, Epoch, Outcome};
use ringgate_core::queue;
use ringgate_core::shard::{ClusterEvent, Homes, Login, Presence, Relay};
use ringgate_protocol::Id;
use ringgate_ring::Waker;
use ringgate_store as store;
use tokio::sync::{mpsc, oneshot};

use super::handover::HandoverCommand;
use super::pending_replies::PendingReplies;

const OUTCOME_BATCHES: usize = 128;
const HANDOVER_COMMANDS: usize = 4;
const ARRIVALS: usize = 256;
const RELAY_BATCHES: usize = 4096;
const PRESENCE_REQUESTS: usize = 1024;
const RELAY_BYTES: usize = 16 << 20;

/// A connection on its way home.
pub struct Arrival {
    pub login: Login,
    pub socket: OwnedFd,
}

/// Asks a user's home which of their devices are online.
pub struct PresenceRequest {
    pub user: Id,
    pub reply: oneshot::Sender<Vec<Presence>>,
}

/// The sending ends of every shard's queues.
#[derive(Clone)]
pub struct ShardRouter {
    homes: Homes,
    senders: Arc<[ShardSender]>,
    pending_replies: Arc<PendingReplies>,
    scheduler: mpsc::Sender<Vec<Outcome>>,
    depth: Gauge,
}

/// The receiving ends of one shard's queues.
pub struct ShardReceiver {
    outcomes: Receiver<Vec<Outcome>>,
    arrivals: Receiver<Arrival>,
    cluster_events: Receiver<Vec<ClusterEvent>>,
    handover_commands: Receiver<HandoverCommand>,
    relays: queue::Receiver<Vec<Relay>>,
    presence_requests: Receiver<PresenceRequest>,
    depth: Gauge,
}

struct ShardSender {
    outcomes: Sender<Vec<Outcome>>,
    arrivals: Sender<Arrival>,
    cluster_events: Sender<Vec<ClusterEvent>>,
    handover_commands: Sender<HandoverCommand>,
    relays: queue::Sender<Vec<Relay>>,
    presence_requests: Sender<PresenceRequest>,
    waker: Waker,
}

impl ShardRouter {
    /// `depth` follows how much is in the shards' queues. The third result has the outcomes for the scheduler.
    pub fn new(
        homes: Homes,
        wakers: impl Iterator<Item = Waker>,
        depth: &Gauge,
    ) -> (Self, Vec<ShardReceiver>, mpsc::Receiver<Vec<Outcome>>) {
        let ends = wakers.map(|waker| {
            let (outcomes, arrivals, cluster_events) =
                (bounded(OUTCOME_BATCHES), bounded(ARRIVALS), bounded(OUTCOME_BATCHES));
            let (relays, presence_requests) = (queue::weighed(RELAY_BATCHES, RELAY_BYTES), bounded(PRESENCE_REQUESTS));
            let handover_commands = bounded(HANDOVER_COMMANDS);
            let receiver = ShardReceiver {
                outcomes: outcomes.1,
                arrivals: arrivals.1,
                relays: relays.1,
                presence_requests: presence_requests.1,
                cluster_events: cluster_events.1,
                handover_commands: handover_commands.1,
                depth: depth.clone(),
            };
            (
                ShardSender {
                    outcomes: outcomes.0,
                    arrivals: arrivals.0,
                    relays: relays.0,
                    presence_requests: presence_requests.0,
                    cluster_events: cluster_events.0,
                    handover_commands: handover_commands.0,
                    waker,
                },
                receiver,
            )
        });
        let (senders, receivers): (Vec<_>, _) = ends.unzip();
        let (scheduler, scheduler_outcomes) = mpsc::channel(OUTCOME_BATCHES);
        (
            Self { homes, senders: senders.into(), pending_replies: Arc::default(), scheduler, depth: depth.clone() },
            receivers,
            scheduler_outcomes,
        )
    }

    pub fn wake_all(&self) {
        self.senders.iter().for_each(|sender| sender.waker.wake());
    }

    pub fn pending_replies(&self) -> &PendingReplies {
        &self.pending_replies
    }

    /// The user's devices on this gateway. `None` if their home has too many presence requests waiting, or has stopped.
    pub async fn presence(&self, user: Id) -> Option<Vec<Presence>> {
        let (sender, (reply, answer)) = (&self.senders[self.homes.of(&user) as usize], oneshot::channel());
        sender.presence_requests.try_send(PresenceRequest { user, reply }).ok()?;
        self.notify(sender);
        answer.await.ok()
    }

    /// Sends connections to their home shards. Those for which there is no room stay in `departures`.
    pub(super) fn send_home(&self, departures: &mut VecDeque<Arrival>) {
        for _ in 0..departures.len() {
            let arrival = departures.pop_front().expect("counted above");
            let sender = &self.senders[arrival.login.home as usize];
            match sender.arrivals.try_send(arrival) {
                Ok(()) => self.notify(sender),
                Err(refused) => departures.push_back(refused.into_inner()),
            }
        }
    }

    /// Empties `relays`, and returns for how many users they were dropped.
    pub fn relay(&self, relays: &mut Vec<(u32, Relay)>) -> u64 {
        let mut dropped = 0;
        for (sender, batch) in self.batch_by_shard(relays.drain(..)) {
            let bytes = Relay::weigh(&batch);
            match sender.relays.try_send(batch, bytes) {
                Ok(()) => self.notify(sender),
                Err(batch) => dropped += batch.iter().map(Relay::count).sum::<u64>(),
            }
        }
        dropped
    }

    pub fn homes(&self) -> Homes {
        self.homes
    }

    /// Tells the shards what a commit of another gateway has done.
    pub fn deliver_remote_commit(&self, epoch: Epoch, outcomes: impl Iterator<Item = Outcome>) {
        let mut cluster_events = Vec::new();
        for outcome in outcomes {
            match outcome.addressee() {
                Addressee::HomeOf(user) => {
                    cluster_events.push((self.homes.of(user), ClusterEvent::Committed(epoch, outcome)))
                }
                _ => cluster_events.extend(self.for_all(ClusterEvent::Committed(epoch, outcome))),
            }
        }
        self.send_cluster_events(cluster_events);
    }

    /// Sends each event to the shard that it is paired with, and waits for room.
    pub fn send_cluster_events(&self, cluster_events: impl IntoIterator<Item = (u32, ClusterEvent)>) {
        for (sender, batch) in self.batch_by_shard(cluster_events.into_iter()) {
            if sender.cluster_events.send(batch).is_ok() {
                self.notify(sender);
            }
        }
    }

    /// Sends a command to one shard, and waits for room.
    pub fn send_handover_command(&self, shard: u32, command: HandoverCommand) {
        let sender = &self.senders[shard as usize];
        _ = sender.handover_commands.send(command);
        sender.waker.wake();
    }

    /// Sends every shard the command that `command` makes.
    pub fn broadcast_handover_command(&self, command: impl Fn() -> HandoverCommand) {
        (0..self.homes.count() as u32).for_each(|shard| self.send_handover_command(shard, command()));
    }

    /// Pairs a copy of `item` with each shard's index.
    pub fn for_all<T: Clone>(&self, item: T) -> impl Iterator<Item = (u32, T)> + use<T> {
        (0..self.homes.count() as u32).map(move |shard| (shard, item.clone()))
    }

    /// Makes one batch for each shard that has items, in their order.
    fn batch_by_shard<T>(&self, items: impl Iterator<Item = (u32, T)>) -> impl Iterator<Item = (&ShardSender, Vec<T>)> {
        let mut batches = Vec::new();
        for (shard, item) in items {
            batches.resize_with(self.senders.len(), Vec::new);
            batches[shard as usize].push(item);
        }
        self.senders.iter().zip(batches).filter(|(_, batch)| !batch.is_empty())
    }

    /// Wakes a shard for which something has been queued.
    fn notify(&self, sender: &ShardSender) {
        self.depth.inc();
        sender.waker.wake();
    }
}

impl store::OutcomeSink for ShardRouter {
    fn deliver(&self, outcomes: Vec<Outcome>) {
        let (mut for_shards, mut for_backend, mut for_scheduler) =
            (Vec::with_capacity(outcomes.len()), Vec::new(), Vec::new());
        for outcome in outcomes {
            match outcome.addressee() {
                Addressee::Shard(shard) => for_shards.push((shard, outcome)),
                Addressee::HomeOf(user) => for_shards.push((self.homes.of(user), outcome)),
                Addressee::AllShards => for_shards.extend(self.for_all(outcome)),
                Addressee::Backend(serial) => for_backend.push((serial, outcome)),
                Addressee::Scheduler => for_scheduler.push(outcome),
            }
        }
        for (sender, batch) in self.batch_by_shard(for_shards.into_iter()) {
            // Sending fails only for a shard that has stopped.
            if sender.outcomes.send(batch).is_ok() {
                self.notify(sender);
            }
        }
        if !for_scheduler.is_empty() {
            // Sending fails only once the scheduler has stopped.
            _ = self.scheduler.blocking_send(for_scheduler);
        }
        // The backend is answered last, so that whatever it does next reaches the shards after the effects of what it
        // did before.
        for_backend.into_iter().for_each(|(serial, outcome)| self.pending_replies.complete(serial, outcome));
    }
}

impl ShardReceiver {
    pub(super) fn outcomes(&self) -> impl Iterator<Item = Outcome> {
        self.waiting(&self.outcomes).flatten()
    }

    pub(super) fn relays(&self) -> impl Iterator<Item = Relay> {
        self.relays.waiting().inspect(|_| _ = self.depth.dec()).flatten()
    }

    pub(super) fn cluster_events(&self) -> impl Iterator<Item = ClusterEvent> {
        self.waiting(&self.cluster_events).flatten()
    }

    pub(super) fn presence_requests(&self) -> impl Iterator<Item = PresenceRequest> {
        self.waiting(&self.presence_requests)
    }

    pub(super) fn arrivals(&self) -> impl Iterator<Item = Arrival> {
        self.waiting(&self.arrivals)
    }

    pub(super) fn handover_command(&self, waits: bool) -> Option<HandoverCommand> {
        if waits { self.handover_commands.recv().ok() } else { self.handover_commands.try_recv().ok() }
    }

    pub(super) fn has_arrivals(&self) -> bool {
        !self.arrivals.is_empty()
    }

    /// Takes only what is in the queue now, so that a busy sender cannot keep the turn going.
    fn waiting<T>(&self, queue: &Receiver<T>) -> impl Iterator<Item = T> {
        queue.try_iter().take(queue.len()).inspect(|_| _ = self.depth.dec())
    }
}
