//! The bounded queues from a gateway's shards, committer and API towards the rest of its fleet.
//!
//! | Queue | When it is full |
//! |---|---|
//! | moves | all routes are given up and written anew; logins go on meanwhile |
//! | parcels: commits | the other gateways learn of them from MySQL |
//! | parcels: signals | they are dropped, and counted |
//! | parcels: inquiries | the backend is answered `UNAVAILABLE` |

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ringgate_core::ledger::{Epoch, Notification, Outcome, Query, Read};
use ringgate_core::queue;
use ringgate_core::shard::{Presence, Relay, RouteUpdate};
use ringgate_protocol::Id;
use tokio::sync::oneshot;

const BATCHES: usize = 16_384;
const MOVE_BYTES: usize = 128 << 20;
const PARCEL_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct ClusterSender {
    moves: queue::Sender<Moves>,
    lag: Arc<Lag>,
    parcels: queue::Sender<ClusterMessage>,
}

/// The receiving ends.
pub struct ClusterReceiver {
    pub moves: queue::Receiver<Moves>,
    pub lag: Arc<Lag>,
    pub parcels: queue::Receiver<ClusterMessage>,
}

/// How far Redis is behind the moves.
#[derive(Default)]
pub struct Lag {
    pub has_lost_moves: AtomicBool,
    /// No read waits for routes meanwhile. What a login misses so, it learns through MySQL within a second.
    pub is_slow: AtomicBool,
}

/// Of one turn.
pub struct Moves {
    pub shard: u32,
    pub moves: Vec<RouteUpdate>,
    /// For the store, once these moves and all before them are in Redis. So whatever is committed too late to be read
    /// finds its route.
    pub reads: Vec<Read>,
}

pub enum ClusterMessage {
    /// Of a commit: those that are for whoever is online.
    Outcomes(Epoch, Vec<Outcome>),
    Signals(Vec<Relay>),
    /// Which of this user's devices are on other gateways. It is dropped unanswered if that cannot be told.
    Inquiry(Id, oneshot::Sender<Vec<Presence>>),
}

impl ClusterSender {
    pub fn new() -> (Self, ClusterReceiver) {
        let (moves, parcels) = (queue::weighed(BATCHES, MOVE_BYTES), queue::weighed(BATCHES, PARCEL_BYTES));
        let lag = Arc::<Lag>::default();
        (
            Self { moves: moves.0, lag: lag.clone(), parcels: parcels.0 },
            ClusterReceiver { moves: moves.1, lag, parcels: parcels.1 },
        )
    }

    /// Takes the moves, and out of `reads` those that have to wait for routes.
    pub(super) fn register(&self, shard: u32, moves: Vec<RouteUpdate>, reads: &mut Vec<Read>) {
        let needs_route = |read: &mut Read| {
            matches!(read, Read::LoginState { .. } | Read::Query { query: Query::Channel { .. }, .. })
        };
        let is_slow = self.lag.is_slow.load(SeqCst);
        let waiting: Vec<_> = reads.extract_if(.., |read| !is_slow && needs_route(read)).collect();
        let bytes = size_of_val(&moves[..]) + size_of_val(&waiting[..]);
        if bytes > 0
            && let Err(refused) = self.moves.try_send(Moves { shard, moves, reads: waiting }, bytes)
        {
            self.lag.has_lost_moves.store(true, SeqCst);
            reads.extend(refused.reads);
        }
    }

    /// False if there is no room.
    pub fn announce(&self, epoch: Epoch, outcomes: Vec<Outcome>) -> bool {
        let mut last_body = None;
        let weight = |outcome: &Outcome| match outcome {
            // The members of a group share one.
            Outcome::Notification(Notification::Appended { entry, .. }) => {
                let body = entry.content.bytes();
                if last_body.replace(body.as_ptr()) == last_body { 0 } else { body.len() }
            }
            Outcome::Notification(Notification::Posted { post: Some(post), .. }) => post.weight(),
            _ => 0,
        };
        let bytes = size_of_val(&outcomes[..]) + outcomes.iter().map(weight).sum::<usize>();
        self.parcels.try_send(ClusterMessage::Outcomes(epoch, outcomes), bytes).is_ok()
    }

    /// Returns for how many users they were dropped.
    pub fn relay(&self, signals: Vec<Relay>) -> u64 {
        let (count, bytes) = (signals.iter().map(Relay::count).sum(), Relay::weigh(&signals));
        if signals.is_empty() || self.parcels.try_send(ClusterMessage::Signals(signals), bytes).is_ok() {
            0
        } else {
            count
        }
    }

    /// The user's devices on other gateways. `None` if Redis cannot say.
    pub async fn presence(&self, user: Id) -> Option<Vec<Presence>> {
        let (reply, answer) = oneshot::channel();
        self.parcels.try_send(ClusterMessage::Inquiry(user, reply), size_of::<ClusterMessage>()).ok()?;
        answer.await.ok()
    }
}
