//! Writes this gateway's routes as its clients come and go.
//!
//! Each write also reads the user's routes on other gateways. Those decide whether a login must end another of the same
//! device, and whether the backend is told that the user came online or went offline.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use foldhash::HashMap;
use ringgate_core::ledger::Read;
use ringgate_core::ledger::jobs::Event;
use ringgate_core::queue;
use ringgate_core::shard::{self, ClusterEvent, LoginId, Route, RouteResync, RouteUpdate, Takeover};
use ringgate_protocol::{Address, Id};
use ringgate_store::OutcomeSink;

use super::envelope::Outbox;
use super::incarnation::{IDLE_CHECK, Incarnation, IncarnationId, RedisSession};
use super::routes::{ADDRESSES_AT_ONCE, Found, LIFE, RemoteRoute, Transaction};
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
    /// The takeovers of logins that are not welcomed yet, by shard and serial. They are sent with the welcome, so that
    /// only a live session ends another.
    pending_takeovers: HashMap<(u32, u64), Vec<(IncarnationId, Takeover)>>,
}

#[derive(Clone, Copy)]
struct LastResync {
    incarnation: IncarnationId,
    number: u64,
    began: Instant,
    /// The time from the start of the resync to its latest step.
    took: Duration,
}

/// What must be sent after a batch of route updates.
#[derive(Default)]
struct FollowUps {
    outbox: Outbox,
    events: HashMap<u32, Vec<Event>>,
    cluster_events: Vec<(u32, ClusterEvent)>,
}

impl RouteWriter {
    pub fn new(session: RedisSession, cx: Context, lag: Arc<RouteLag>) -> Self {
        Self { session, cx, lag, last_resync: None, pending_takeovers: HashMap::default() }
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

    /// Writes the updates in one transaction, and acts on the other routes found. Without Redis, none is found.
    fn write_routes(&mut self, updates: Vec<(u32, RouteUpdate)>) {
        let incarnation = self.session.incarnation();
        let answers = incarnation.as_ref().and_then(|incarnation| {
            let transaction = transaction_of(incarnation, &updates);
            self.session.run(incarnation, |connection| transaction.run(connection))
        });
        let (mut found, mut follow_ups) = (answers.into_iter().flat_map(|all| all.routes), FollowUps::default());
        for (shard, update) in updates {
            let before = login_to_look_up(&update).and_then(|_| found.next()).unwrap_or_default();
            self.follow_up(incarnation.as_deref(), shard, update, &before, &mut follow_ups);
        }
        let (FollowUps { outbox, events, cluster_events }, Context { router, store, .. }) = (follow_ups, &self.cx);
        if let Some(incarnation) = incarnation.filter(|_| !outbox.is_empty()) {
            self.session.run(&incarnation, |connection| outbox.send(&incarnation, connection));
        }
        // Nobody waits for the answers to these events, so refusals are ignored.
        _ = store.write(events.into_iter().map(|(shard, events)| shard::presence_write(shard, events)).collect());
        router.send_cluster_events(cluster_events);
    }

    /// Works out what one update leads to, given the routes that Redis had `before` it.
    fn follow_up(
        &mut self,
        incarnation: Option<&Incarnation>,
        shard: u32,
        update: RouteUpdate,
        before: &Found,
        follow_ups: &mut FollowUps,
    ) {
        let takeovers = incarnation.map_or_else(Vec::new, |incarnation| takeovers_of(incarnation.id, &update, before));
        let FollowUps { outbox, events, cluster_events } = follow_ups;
        let mut send = |takeovers: Vec<_>| {
            takeovers.into_iter().for_each(|(incarnation, takeover)| outbox.to(incarnation).add_takeover(takeover))
        };
        let mut tell = |event: Option<Box<Event>>| {
            let event = event.filter(|_| !before.others.iter().any(RemoteRoute::is_welcomed));
            if let Some(event) = event {
                events.entry(shard).or_default().push(*event);
            }
        };
        match update {
            RouteUpdate::Arrived(route) | RouteUpdate::Resynced(route) | RouteUpdate::Contested(route, _)
                if !takeovers.is_empty() =>
            {
                match route.is_welcomed {
                    true => send(takeovers),
                    false => self.pending_takeovers.entry((shard, route.serial)).or_default().extend(takeovers),
                }
            }
            RouteUpdate::Welcomed { serial, event, .. } => {
                // The waiting takeovers go first: a login that they end no longer contests the next.
                send(self.pending_takeovers.remove(&(shard, serial)).unwrap_or_default());
                send(takeovers);
                tell(event);
            }
            RouteUpdate::Left { serial, event, .. } => {
                self.pending_takeovers.remove(&(shard, serial));
                tell(event);
            }
            RouteUpdate::ResyncedUpTo(resync) => {
                if let Some(last) = self.last_resync.as_mut().filter(|last| last.number == resync.number) {
                    last.took = last.began.elapsed();
                    cluster_events.push((shard, ClusterEvent::Resync(resync)));
                }
            }
            _ => {}
        }
    }
}

fn transaction_of<'a>(incarnation: &'a Incarnation, updates: &[(u32, RouteUpdate)]) -> Transaction<'a> {
    let (mut transaction, user) = (Transaction::new(incarnation), |id: &Id| Address::User(id.clone()));
    for (shard, update) in updates {
        if let Some((id, serial)) = login_to_look_up(update) {
            transaction.look_up(&user(id), Some(serial));
        }
        if let Some(route) = route_to_write(update) {
            transaction.write(&user(&route.user), route.serial, Some(route));
        }
        match update {
            RouteUpdate::Left { user: id, serial, .. } => transaction.erase(&user(id), *serial),
            RouteUpdate::Subscribed(channel) => {
                transaction.write(&Address::Channel(channel.clone()), (*shard).into(), None)
            }
            RouteUpdate::Unsubscribed(channel) => {
                transaction.erase(&Address::Channel(channel.clone()), (*shard).into())
            }
            _ => {}
        }
    }
    transaction
}

fn route_to_write(update: &RouteUpdate) -> Option<&Route> {
    match update {
        RouteUpdate::Arrived(route) | RouteUpdate::Resynced(route) | RouteUpdate::Contested(route, _) => Some(route),
        RouteUpdate::Welcomed { route, .. } => route.as_deref(),
        _ => None,
    }
}

/// Returns the login's user and serial, if the update's consequences depend on the user's other routes.
fn login_to_look_up(update: &RouteUpdate) -> Option<(&Id, u64)> {
    match update {
        RouteUpdate::Left { user, serial, event: Some(_) } => Some((user, *serial)),
        _ => route_to_write(update).map(|route| (&route.user, route.serial)),
    }
}

/// Returns a takeover for each login of the same device on another gateway that `update` is to end.
fn takeovers_of(incarnation: IncarnationId, update: &RouteUpdate, before: &Found) -> Vec<(IncarnationId, Takeover)> {
    let Some(Route { user, serial, presence, attempt, .. }) = route_to_write(update) else {
        return Vec::new();
    };
    // Where Redis has put two logins in order, only the later takes over. Going by the clocks as well could end both.
    let is_rival = |other: &&RemoteRoute| match update {
        RouteUpdate::Arrived(_) => true,
        RouteUpdate::Contested(_, contender)
            if (other.incarnation.0, other.number) == (contender.incarnation, contender.serial) =>
        {
            true
        }
        // The first update to write a route takes over by the clocks, since no later one will.
        _ => !before.has_own,
    };
    let has_device = |other: &&RemoteRoute| other.presence().is_some_and(|theirs| theirs.device == presence.device);
    let since_unix_ms = (!matches!(update, RouteUpdate::Arrived(_))).then_some(presence.since_unix_ms);
    let by = LoginId { incarnation: incarnation.0, serial: *serial };
    let takeover = |serial| Takeover { user: user.clone(), serial, by, attempt: *attempt, since_unix_ms };
    before
        .others
        .iter()
        .filter(is_rival)
        .filter(has_device)
        .map(|rival| (rival.incarnation, takeover(rival.number)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use ringgate_core::shard::{Attempt, Presence};

    fn route(serial: u64, device: &str) -> Route {
        let presence = Presence { device: device.parse().unwrap(), address: [127, 0, 0, 1].into(), since_unix_ms: 5 };
        let attempt = Attempt { run: 7, number: 2 };
        Route { user: "ana".parse().unwrap(), serial, presence, attempt, is_welcomed: true }
    }

    /// Returns the serials that `update` takes over, among two logins of its device and one of another.
    fn taken_over(update: &RouteUpdate, has_own: bool) -> Vec<u64> {
        let others = [route(2, "phone"), route(3, "phone"), route(4, "desk")];
        let before =
            Found { others: others.iter().map(|route| RemoteRoute::new(IncarnationId(20), route)).collect(), has_own };
        takeovers_of(IncarnationId(10), update, &before).iter().map(|(_, takeover)| takeover.serial).collect()
    }

    fn contested(incarnation: u64) -> RouteUpdate {
        RouteUpdate::Contested(route(1, "phone"), LoginId { incarnation, serial: 3 })
    }

    #[test]
    fn whichever_update_writes_a_route_first_takes_its_device_over() {
        let own = || route(1, "phone");
        let welcomed = RouteUpdate::Welcomed { serial: 1, route: Some(Box::new(own())), event: None };
        for update in [RouteUpdate::Arrived(own()), RouteUpdate::Resynced(own()), welcomed, contested(19)] {
            assert_eq!(taken_over(&update, false), [2, 3], "{update:?}");
        }
    }

    #[test]
    fn a_route_that_redis_has_takes_over_only_from_its_challenger() {
        assert_eq!(taken_over(&contested(20), true), [3]);
        assert!(taken_over(&contested(19), true).is_empty());
        assert!(taken_over(&RouteUpdate::Resynced(route(1, "phone")), true).is_empty());
    }
}
