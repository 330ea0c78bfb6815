//! Writes this gateway's routes as its clients come and go.
//!
//! Where the backend is to be told that a user came online or went offline, the write also reads the user's routes on other
//! gateways. If they are online there, nothing has changed for the backend.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use foldhash::HashMap;
use ringgate_core::ledger::Read;
use ringgate_core::queue;
use ringgate_core::shard::{self, ClusterEvent, RouteResync, RouteUpdate};
use ringgate_protocol::{Address, Id};
use ringgate_store::OutcomeSink;

use super::incarnation::{IDLE_CHECK, Incarnation, IncarnationId, RedisSession};
use super::routes::{ADDRESSES_AT_ONCE, Change, LIFE, RemoteRoute, RouteCommands};
use crate::driver::{Context, RouteBatch, RouteLag};

/// Routes are written again long before they expire.
const RESYNC_EVERY: Duration = Duration::from_secs(LIFE.as_secs() / 3);
/// While Redis evicts keys, routes are written again after this pause, or after ten times as long as the last resync
/// took.
const LEAST_REST: Duration = Duration::from_secs(5);
/// After a round that takes longer, logins no longer wait for their routes.
const SLOW_ROUND: Duration = Duration::from_millis(500);
const BYTES_AT_ONCE: usize = ADDRESSES_AT_ONCE * size_of::<RouteUpdate>();

/// The thread that writes routes. A login's first read of the store waits here until its route is written, so that a
/// commit on another gateway is either read or announced.
pub struct RouteWriter {
    session: RedisSession,
    cx: Context,
    lag: Arc<RouteLag>,
    last_resync: Option<LastResync>,
}

#[derive(Clone, Copy)]
struct LastResync {
    incarnation: IncarnationId,
    number: u64,
    began: Instant,
    /// The time from the start of the resync to its latest step.
    took: Duration,
}

impl RouteWriter {
    pub fn new(session: RedisSession, cx: Context, lag: Arc<RouteLag>) -> Self {
        Self { session, cx, lag, last_resync: None }
    }

    /// Writes routes until the shards have stopped. Dropping `_at_work` then tells the heartbeat to end.
    pub fn run(mut self, queue: &queue::Receiver<RouteBatch>, _at_work: Sender<()>) {
        loop {
            let batches = queue.gather(Instant::now() + IDLE_CHECK, BYTES_AT_ONCE).unwrap_or_default();
            if batches.is_empty() && self.cx.control.stopped.load(SeqCst) {
                return;
            }
            self.resync_if_due();
            let (mut updates, mut reads) = (Vec::new(), Vec::new());
            for batch in batches {
                updates.extend(batch.updates.into_iter().map(|update| (batch.shard, update)));
                reads.extend(batch.reads);
            }
            if self.lag.is_slow.load(SeqCst) {
                self.start_reads(std::mem::take(&mut reads));
            }
            let mut updates = updates.into_iter().peekable();
            while updates.peek().is_some() {
                let began = Instant::now();
                self.write_routes(updates.by_ref().take(ADDRESSES_AT_ONCE).collect());
                self.note_pace(began.elapsed());
            }
            self.start_reads(reads);
            self.session.keep_alive();
        }
    }

    /// Passes the reads that waited for their routes on to the store.
    fn start_reads(&self, reads: Vec<Read>) {
        self.cx.router.deliver(self.cx.store.read(reads));
    }

    /// Records whether Redis is too slow for logins to wait. A Redis that has not answered at all has ended the
    /// incarnation, and delays nobody.
    fn note_pace(&self, round: Duration) {
        let is_slow = round > SLOW_ROUND && self.session.incarnation().is_some();
        match (self.lag.is_slow.swap(is_slow, SeqCst), is_slow) {
            (false, true) => tracing::warn!("Redis has taken {round:.1?} to write routes; logins do not wait for it"),
            (true, false) if self.session.incarnation().is_some() => {
                tracing::info!("Redis writes routes in time again")
            }
            _ => {}
        }
    }

    /// Asks the shards for all their routes: in a new incarnation, before the routes expire, and after evictions.
    fn resync_if_due(&mut self) {
        let Some(incarnation) = self.session.incarnation() else {
            return;
        };
        if self.lag.has_lost_updates.swap(false, SeqCst) {
            return incarnation.end("it has fallen too far behind the logins");
        }
        let is_due = |last: LastResync| {
            let has_rested = last.began.elapsed() >= LEAST_REST.max(last.took * 10);
            last.incarnation != incarnation.id
                || last.began.elapsed() >= RESYNC_EVERY
                || (has_rested && incarnation.may_lack_routes.load(SeqCst))
        };
        if self.last_resync.is_none_or(is_due) {
            incarnation.may_lack_routes.store(false, SeqCst);
            let number = self.last_resync.map_or(0, |last| last.number + 1);
            self.last_resync =
                Some(LastResync { incarnation: incarnation.id, number, began: Instant::now(), took: Duration::ZERO });
            let router = &self.cx.router;
            router.send_cluster_events(router.for_all(ClusterEvent::Resync(RouteResync { number, from: 0 })));
        }
    }

    /// Writes the updates, and does what follows from them. Without Redis, no other route is found.
    fn write_routes(&mut self, updates: Vec<(u32, RouteUpdate)>) {
        let answers = self.session.incarnation().and_then(|incarnation| {
            let commands = commands_of(&incarnation, &updates);
            self.session.run(&incarnation, |masters| commands.run(masters))
        });
        let mut found = answers.into_iter().flat_map(|answers| answers.routes);
        let (mut events, mut resyncs) = (HashMap::<_, Vec<_>>::default(), Vec::new());
        for (shard, update) in updates {
            match update {
                RouteUpdate::Welcomed { event: Some(event), .. } | RouteUpdate::Left { event: Some(event), .. } => {
                    let is_elsewhere = found.next().is_some_and(|others| others.iter().any(RemoteRoute::is_welcomed));
                    if !is_elsewhere {
                        events.entry(shard).or_default().push(*event);
                    }
                }
                RouteUpdate::ResyncedUpTo(resync) => {
                    if let Some(last) = self.last_resync.as_mut().filter(|last| last.number == resync.number) {
                        last.took = last.began.elapsed();
                        resyncs.push((shard, ClusterEvent::Resync(resync)));
                    }
                }
                _ => {}
            }
        }
        // Nobody waits for the answers to these events, so refusals are ignored.
        _ = self
            .cx
            .store
            .write(events.into_iter().map(|(shard, events)| shard::presence_write(shard, events)).collect());
        self.cx.router.send_cluster_events(resyncs);
    }
}

/// Returns the commands for the updates, with a look-up for each that has an event.
fn commands_of<'a>(incarnation: &'a Incarnation, updates: &[(u32, RouteUpdate)]) -> RouteCommands<'a> {
    let (user, channel) = (|id: &Id| Address::User(id.clone()), |id: &Id| Address::Channel(id.clone()));
    let mut commands = RouteCommands::new(incarnation);
    for (shard, update) in updates {
        let (address, change, has_event) = match update {
            RouteUpdate::Present(route) => (user(&route.user), Change::Write(route.serial, Some(route)), false),
            RouteUpdate::Welcomed { route, event } => {
                (user(&route.user), Change::Write(route.serial, Some(route)), event.is_some())
            }
            RouteUpdate::Left { user: id, serial, event } => (user(id), Change::Erase(*serial), event.is_some()),
            RouteUpdate::Subscribed(id) => (channel(id), Change::Write((*shard).into(), None), false),
            RouteUpdate::Unsubscribed(id) => (channel(id), Change::Erase((*shard).into()), false),
            RouteUpdate::ResyncedUpTo(_) => continue,
        };
        if has_event { commands.look_up_and_change(&address, change) } else { commands.change(&address, change) }
    }
    commands
}
