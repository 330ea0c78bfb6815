//! The bounded queues into each shard, and the outcomes' way to the backend and the agenda.
//!
//! | Queue | When it is full |
//! |---|---|
//! | outcomes, errands, duties | the store's, the fleet's or the hand-over's thread waits |
//! | arrivals | the connection stays with its sender, which tries again |
//! | relays | the signals are dropped, and counted |
//! | inquiries | the backend is answered `UNAVAILABLE` |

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

use super::HandoverCommand;
use super::pending_replies::PendingReplies;

const OUTCOME_BATCHES: usize = 128;
const DUTIES: usize = 4;
const ARRIVALS: usize = 256;
const RELAY_BATCHES: usize = 4096;
const INQUIRIES: usize = 1024;
const RELAY_BYTES: usize = 16 << 20;

/// A connection on its way home.
pub struct Arrival {
    pub login: Login,
    pub socket: OwnedFd,
}

/// Asks a user's home which of their devices are online.
pub struct Inquiry {
    pub user: Id,
    pub reply: oneshot::Sender<Vec<Presence>>,
}

/// The sending ends, for every shard.
#[derive(Clone)]
pub struct ShardRouter {
    homes: Homes,
    addresses: Arc<[Address]>,
    pending_replies: Arc<PendingReplies>,
    scheduler: mpsc::Sender<Vec<Outcome>>,
    depth: Gauge,
}

/// One shard's receiving ends.
pub struct Mailbox {
    outcomes: Receiver<Vec<Outcome>>,
    arrivals: Receiver<Arrival>,
    cluster_events: Receiver<Vec<ClusterEvent>>,
    duties: Receiver<HandoverCommand>,
    relays: queue::Receiver<Vec<Relay>>,
    inquiries: Receiver<Inquiry>,
    depth: Gauge,
}

struct Address {
    outcomes: Sender<Vec<Outcome>>,
    arrivals: Sender<Arrival>,
    cluster_events: Sender<Vec<ClusterEvent>>,
    duties: Sender<HandoverCommand>,
    relays: queue::Sender<Vec<Relay>>,
    inquiries: Sender<Inquiry>,
    waker: Waker,
}

impl ShardRouter {
    /// `depth` follows how much is in the shards' queues. The last of the three is for the agenda.
    pub fn new(
        homes: Homes,
        wakers: impl Iterator<Item = Waker>,
        depth: &Gauge,
    ) -> (Self, Vec<Mailbox>, mpsc::Receiver<Vec<Outcome>>) {
        let ends = wakers.map(|waker| {
            let (outcomes, arrivals, cluster_events) =
                (bounded(OUTCOME_BATCHES), bounded(ARRIVALS), bounded(OUTCOME_BATCHES));
            let (relays, inquiries) = (queue::weighed(RELAY_BATCHES, RELAY_BYTES), bounded(INQUIRIES));
            let duties = bounded(DUTIES);
            let mailbox = Mailbox {
                outcomes: outcomes.1,
                arrivals: arrivals.1,
                relays: relays.1,
                inquiries: inquiries.1,
                cluster_events: cluster_events.1,
                duties: duties.1,
                depth: depth.clone(),
            };
            (
                Address {
                    outcomes: outcomes.0,
                    arrivals: arrivals.0,
                    relays: relays.0,
                    inquiries: inquiries.0,
                    cluster_events: cluster_events.0,
                    duties: duties.0,
                    waker,
                },
                mailbox,
            )
        });
        let (addresses, mailboxes): (Vec<_>, _) = ends.unzip();
        let (scheduler, news) = mpsc::channel(OUTCOME_BATCHES);
        (
            Self {
                homes,
                addresses: addresses.into(),
                pending_replies: Arc::default(),
                scheduler,
                depth: depth.clone(),
            },
            mailboxes,
            news,
        )
    }

    pub fn wake_all(&self) {
        self.addresses.iter().for_each(|address| address.waker.wake());
    }

    pub fn pending_replies(&self) -> &PendingReplies {
        &self.pending_replies
    }

    /// `None` if their home has too many inquiries waiting, or has stopped.
    pub async fn presence(&self, user: Id) -> Option<Vec<Presence>> {
        let (address, (reply, answer)) = (&self.addresses[self.homes.of(&user) as usize], oneshot::channel());
        address.inquiries.try_send(Inquiry { user, reply }).ok()?;
        self.announce(address);
        answer.await.ok()
    }

    /// Those for which there is no room stay in `departures`.
    pub(super) fn send_home(&self, departures: &mut VecDeque<Arrival>) {
        for _ in 0..departures.len() {
            let arrival = departures.pop_front().expect("counted above");
            let address = &self.addresses[arrival.login.home as usize];
            match address.arrivals.try_send(arrival) {
                Ok(()) => self.announce(address),
                Err(refused) => departures.push_back(refused.into_inner()),
            }
        }
    }

    /// Empties `relays`, and returns for how many users they were dropped.
    pub fn relay(&self, relays: &mut Vec<(u32, Relay)>) -> u64 {
        let mut dropped = 0;
        for (address, batch) in self.sort(relays.drain(..)) {
            let bytes = Relay::weigh(&batch);
            match address.relays.try_send(batch, bytes) {
                Ok(()) => self.announce(address),
                Err(batch) => dropped += batch.iter().map(Relay::count).sum::<u64>(),
            }
        }
        dropped
    }

    pub fn homes(&self) -> Homes {
        self.homes
    }

    /// Tells the shards what a commit of another gateway has done.
    pub fn hear(&self, epoch: Epoch, outcomes: impl Iterator<Item = Outcome>) {
        let mut cluster_events = Vec::new();
        for outcome in outcomes {
            match outcome.addressee() {
                Addressee::HomeOf(user) => {
                    cluster_events.push((self.homes.of(user), ClusterEvent::Heard(epoch, outcome)))
                }
                _ => cluster_events.extend(self.for_all(ClusterEvent::Heard(epoch, outcome))),
            }
        }
        self.send_cluster_events(cluster_events);
    }

    /// Each with its shard. It waits for room.
    pub fn send_cluster_events(&self, cluster_events: impl IntoIterator<Item = (u32, ClusterEvent)>) {
        for (address, batch) in self.sort(cluster_events.into_iter()) {
            if address.cluster_events.send(batch).is_ok() {
                self.announce(address);
            }
        }
    }

    /// It waits for room.
    pub fn give_duty(&self, shard: u32, duty: HandoverCommand) {
        let address = &self.addresses[shard as usize];
        _ = address.duties.send(duty);
        address.waker.wake();
    }

    /// One for each shard.
    pub fn give_duties(&self, duty: impl Fn() -> HandoverCommand) {
        (0..self.homes.count() as u32).for_each(|shard| self.give_duty(shard, duty()));
    }

    /// A copy for each shard.
    pub fn for_all<T: Clone>(&self, item: T) -> impl Iterator<Item = (u32, T)> + use<T> {
        (0..self.homes.count() as u32).map(move |shard| (shard, item.clone()))
    }

    /// One batch for each shard that has items, in their order.
    fn sort<T>(&self, items: impl Iterator<Item = (u32, T)>) -> impl Iterator<Item = (&Address, Vec<T>)> {
        let mut batches = Vec::new();
        for (shard, item) in items {
            batches.resize_with(self.addresses.len(), Vec::new);
            batches[shard as usize].push(item);
        }
        self.addresses.iter().zip(batches).filter(|(_, batch)| !batch.is_empty())
    }

    fn announce(&self, address: &Address) {
        self.depth.inc();
        address.waker.wake();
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
        for (address, batch) in self.sort(for_shards.into_iter()) {
            // It fails only for a shard that has stopped.
            if address.outcomes.send(batch).is_ok() {
                self.announce(address);
            }
        }
        if !for_scheduler.is_empty() {
            // Likewise.
            _ = self.scheduler.blocking_send(for_scheduler);
        }
        // Last, so that whatever the backend does next reaches the shards after the effects of what it did before.
        for_backend.into_iter().for_each(|(serial, outcome)| self.pending_replies.complete(serial, outcome));
    }
}

impl Mailbox {
    pub(super) fn outcomes(&self) -> impl Iterator<Item = Outcome> {
        self.waiting(&self.outcomes).flatten()
    }

    pub(super) fn relays(&self) -> impl Iterator<Item = Relay> {
        self.relays.waiting().inspect(|_| _ = self.depth.dec()).flatten()
    }

    pub(super) fn cluster_events(&self) -> impl Iterator<Item = ClusterEvent> {
        self.waiting(&self.cluster_events).flatten()
    }

    pub(super) fn inquiries(&self) -> impl Iterator<Item = Inquiry> {
        self.waiting(&self.inquiries)
    }

    pub(super) fn arrivals(&self) -> impl Iterator<Item = Arrival> {
        self.waiting(&self.arrivals)
    }

    pub(super) fn duty(&self, waits: bool) -> Option<HandoverCommand> {
        if waits { self.duties.recv().ok() } else { self.duties.try_recv().ok() }
    }

    pub(super) fn has_arrivals(&self) -> bool {
        !self.arrivals.is_empty()
    }

    /// Only what is there now, so that a busy sender cannot keep the turn going.
    fn waiting<T>(&self, queue: &Receiver<T>) -> impl Iterator<Item = T> {
        queue.try_iter().take(queue.len()).inspect(|_| _ = self.depth.dec())
    }
}
