//! The bounded queues into each shard, and the outcomes' way to the backend and the scheduler.
//!
//! | Queue | When it is full |
//! |---|---|
//! | outcomes | see [`Mailbox`] |
//! | cluster events, hand-over commands | the cluster's or the hand-over's thread waits |
//! | arrivals | the connection stays with its sender, which tries again |
//! | relays | the signals are dropped, and counted |
//! | inspections | the backend is answered `UNAVAILABLE` |

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, bounded};
use ringgate_core::ledger::{Addressee, Epoch, Outcome};
use ringgate_core::queue;
use ringgate_core::shard::{Audience, ClusterEvent, Homes, Inspection, Login, Relay, Shard, SharedCounters};
use ringgate_protocol::Id;
use ringgate_ring::Waker;
use ringgate_store as store;
use tokio::sync::{mpsc, oneshot};

use super::handover::HandoverCommand;
use super::mailbox::Mailbox;
use super::pending_replies::PendingReplies;

const OUTCOME_BATCHES: usize = 128;
const HANDOVER_COMMANDS: usize = 4;
const ARRIVALS: usize = 256;
const RELAY_BATCHES: usize = 4096;
const INSPECTIONS: usize = 1024;
const RELAY_BYTES: usize = 16 << 20;

/// A connection on its way home.
pub struct Arrival {
    pub login: Login,
    pub socket: OwnedFd,
}

/// The sending ends of every shard's queues.
#[derive(Clone)]
pub struct ShardRouter {
    homes: Homes,
    senders: Arc<[ShardSender]>,
    pending_replies: Arc<PendingReplies>,
    scheduler: mpsc::Sender<Vec<Outcome>>,
    shared_counters: Arc<SharedCounters>,
}

/// The receiving ends of one shard's queues.
pub struct ShardReceiver {
    outcomes: Arc<Mailbox>,
    arrivals: Receiver<Arrival>,
    cluster_events: Receiver<Vec<ClusterEvent>>,
    handover_commands: Receiver<HandoverCommand>,
    relays: queue::Receiver<Vec<Relay>>,
    inspections: Receiver<Inspection>,
}

struct ShardSender {
    outcomes: Arc<Mailbox>,
    arrivals: Sender<Arrival>,
    cluster_events: Sender<Vec<ClusterEvent>>,
    handover_commands: Sender<HandoverCommand>,
    relays: queue::Sender<Vec<Relay>>,
    inspections: Sender<Inspection>,
    waker: Waker,
}

impl ShardRouter {
    /// The third result has the outcomes for the scheduler.
    pub fn new(
        homes: Homes,
        wakers: impl Iterator<Item = Waker>,
        shared_counters: Arc<SharedCounters>,
    ) -> (Self, Vec<ShardReceiver>, mpsc::Receiver<Vec<Outcome>>) {
        let ends = wakers.map(|waker| {
            let (outcomes, arrivals, cluster_events) =
                (Arc::<Mailbox>::default(), bounded(ARRIVALS), bounded(OUTCOME_BATCHES));
            let (relays, inspections) = (queue::weighed(RELAY_BATCHES, RELAY_BYTES), bounded(INSPECTIONS));
            let handover_commands = bounded(HANDOVER_COMMANDS);
            let receiver = ShardReceiver {
                outcomes: outcomes.clone(),
                arrivals: arrivals.1,
                relays: relays.1,
                inspections: inspections.1,
                cluster_events: cluster_events.1,
                handover_commands: handover_commands.1,
            };
            (
                ShardSender {
                    outcomes,
                    arrivals: arrivals.0,
                    relays: relays.0,
                    inspections: inspections.0,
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
            Self { homes, senders: senders.into(), pending_replies: Arc::default(), scheduler, shared_counters },
            receivers,
            scheduler_outcomes,
        )
    }

    pub fn wake_all(&self) {
        self.senders.iter().for_each(|sender| sender.waker.wake());
    }

    /// How many connections and batches wait for the shards.
    pub fn queue_depth(&self) -> usize {
        let depth = |sender: &ShardSender| {
            let ShardSender { outcomes, arrivals, cluster_events, relays, inspections, .. } = sender;
            outcomes.waiting_batches()
                + arrivals.len()
                + cluster_events.len()
                + relays.waiting_items()
                + inspections.len()
        };
        self.senders.iter().map(depth).sum()
    }

    pub fn pending_replies(&self) -> &PendingReplies {
        &self.pending_replies
    }

    /// Has a shard run `ask` in its next turn. `None` if it has too many inspections waiting, or has stopped.
    pub async fn inspect<T: Send + 'static>(
        &self,
        shard: u32,
        ask: impl FnOnce(&mut Shard) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, (reply, answer)) = (&self.senders[shard as usize], oneshot::channel());
        sender.inspections.try_send(Box::new(|shard| _ = reply.send(ask(shard)))).ok()?;
        sender.waker.wake();
        answer.await.ok()
    }

    /// Sends connections to their home shards. Those for which there is no room stay in `departures`.
    pub(super) fn send_home(&self, departures: &mut VecDeque<Arrival>) {
        for _ in 0..departures.len() {
            let arrival = departures.pop_front().expect("counted above");
            let sender = &self.senders[arrival.login.home as usize];
            match sender.arrivals.try_send(arrival) {
                Ok(()) => sender.waker.wake(),
                Err(refused) => departures.push_back(refused.into_inner()),
            }
        }
    }

    /// Empties `relays`, and returns for how many users they were dropped.
    pub fn relay(&self, relays: &mut Vec<(u32, Relay)>) -> u64 {
        let mut dropped = 0;
        let wanted = relays.drain(..).filter(|(shard, relay)| match &relay.audience {
            Audience::Subscribers(channel) => self.shared_counters.subscribers.may_have(*shard, channel),
            Audience::Users(_) => true,
        });
        for (sender, batch) in self.batch_by_shard(wanted) {
            let bytes = Relay::weigh(&batch);
            match sender.relays.try_send(batch, bytes) {
                Ok(()) => sender.waker.wake(),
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
                Addressee::SubscribersOf(channel) => {
                    let event = |shard| (shard, ClusterEvent::Committed(epoch, outcome.clone()));
                    cluster_events.extend(self.subscribed_shards(channel).map(event));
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
                sender.waker.wake();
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

    fn subscribed_shards(&self, channel: &Id) -> impl Iterator<Item = u32> {
        (0..self.homes.count() as u32).filter(|&shard| self.shared_counters.subscribers.may_have(shard, channel))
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
}

impl store::OutcomeSink for ShardRouter {
    fn deliver(&self, outcomes: Vec<Outcome>) {
        let (shards, mut for_backend, mut for_scheduler) = (self.senders.len(), Vec::new(), Vec::new());
        let (mut batches, expected) = (vec![Vec::new(); shards], outcomes.len().div_ceil(shards));
        let mut add = |shard: u32, outcome: Outcome| {
            let batch = &mut batches[shard as usize];
            if batch.is_empty() {
                batch.reserve(expected + expected / 8);
            }
            batch.push(outcome);
        };
        for outcome in outcomes {
            match outcome.addressee() {
                Addressee::Shard(shard) => add(shard, outcome),
                Addressee::HomeOf(user) => add(self.homes.of(user), outcome),
                Addressee::SubscribersOf(channel) => {
                    self.subscribed_shards(channel).for_each(|shard| add(shard, outcome.clone()));
                }
                Addressee::AllShards => self.for_all(outcome).for_each(|(shard, copy)| add(shard, copy)),
                Addressee::Backend(serial) => for_backend.push((serial, outcome)),
                Addressee::Scheduler => for_scheduler.push(outcome),
            }
        }
        for (sender, batch) in self.senders.iter().zip(batches).filter(|(_, batch)| !batch.is_empty()) {
            sender.outcomes.put(batch);
            sender.waker.wake();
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
        self.outcomes.take()
    }

    pub(super) fn relays(&self) -> impl Iterator<Item = Relay> {
        self.relays.waiting().flatten()
    }

    pub(super) fn cluster_events(&self) -> impl Iterator<Item = ClusterEvent> {
        waiting(&self.cluster_events).flatten()
    }

    pub(super) fn inspections(&self) -> impl Iterator<Item = Inspection> {
        waiting(&self.inspections)
    }

    pub(super) fn arrivals(&self) -> impl Iterator<Item = Arrival> {
        waiting(&self.arrivals)
    }

    pub(super) fn handover_command(&self, waits: bool) -> Option<HandoverCommand> {
        if waits { self.handover_commands.recv().ok() } else { self.handover_commands.try_recv().ok() }
    }

    pub(super) fn has_inspections(&self) -> bool {
        !self.inspections.is_empty()
    }

    pub(super) fn has_arrivals(&self) -> bool {
        !self.arrivals.is_empty()
    }
}

impl Drop for ShardReceiver {
    fn drop(&mut self) {
        self.outcomes.close();
    }
}

/// Takes only what is in the queue now, so that a busy sender cannot keep the turn going.
fn waiting<T>(queue: &Receiver<T>) -> impl Iterator<Item = T> {
    queue.try_iter().take(queue.len())
}
