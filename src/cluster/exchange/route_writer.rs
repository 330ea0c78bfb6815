//! Writes this gateway's routes as its clients come and go, and acts on the other routes that it finds beside them.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use foldhash::HashMap;
use ringgate_core::ledger::Read;
use ringgate_core::ledger::jobs::Event;
use ringgate_core::queue;
use ringgate_core::shard::{self, Claim, Claimant, ClusterEvent, Route, RouteResync, RouteUpdate};
use ringgate_protocol::{Address, Id};
use ringgate_store::OutcomeSink;

use super::IDLE_CHECK;
use super::envelope::Mailbag;
use super::routes::{Foreign, Found, LIFE, PLACES_AT_ONCE, Transaction};
use super::term::{Incarnation, IncarnationId, Line};
use crate::driver::{Context, Lag, Moves};

/// Routes are written again long before they expire.
const RECITE_EVERY: Duration = Duration::from_secs(LIFE.as_secs() / 3);
/// While Redis evicts keys, routes are written again after this rest, or after ten times as long as the last recital took.
const LEAST_REST: Duration = Duration::from_secs(5);
/// After a round that takes longer, logins no longer wait for their routes.
const SLOW_ROUND: Duration = Duration::from_millis(500);
const BYTES_AT_ONCE: usize = PLACES_AT_ONCE * size_of::<RouteUpdate>();

pub struct RouteWriter {
    line: Line,
    cx: Context,
    lag: Arc<Lag>,
    recited: Option<LastRecital>,
    /// By shard and serial: logins that await their welcome, and found their user on other gateways.
    joining: HashMap<(u32, u64), Vec<(IncarnationId, Claim)>>,
}

#[derive(Clone, Copy)]
struct LastRecital {
    term: IncarnationId,
    number: u64,
    began: Instant,
    /// From its beginning to its latest step.
    took: Duration,
}

/// What a batch of moves leads to.
#[derive(Default)]
struct Consequences {
    mailbag: Mailbag,
    events: HashMap<u32, Vec<Event>>,
    cluster_events: Vec<(u32, ClusterEvent)>,
}

impl RouteWriter {
    pub fn new(line: Line, cx: Context, lag: Arc<Lag>) -> Self {
        Self { line, cx, lag, recited: None, joining: HashMap::default() }
    }

    /// Until the shards have stopped. It then drops `_at_work`.
    pub fn run(mut self, queue: &queue::Receiver<Moves>, _at_work: Sender<()>) {
        loop {
            let batches = queue.gather(Instant::now() + IDLE_CHECK, BYTES_AT_ONCE).unwrap_or_default();
            if batches.is_empty() && self.cx.control.stopped.load(SeqCst) {
                return;
            }
            self.recite_if_due();
            let (mut moves, mut reads) = (Vec::new(), Vec::new());
            for batch in batches {
                moves.extend(batch.moves.into_iter().map(|one| (batch.shard, one)));
                reads.extend(batch.reads);
            }
            if self.lag.is_slow.load(SeqCst) {
                self.release(std::mem::take(&mut reads));
            }
            let mut moves = moves.into_iter().peekable();
            while moves.peek().is_some() {
                let began = Instant::now();
                self.register(moves.by_ref().take(PLACES_AT_ONCE).collect());
                self.note_pace(began.elapsed());
            }
            self.release(reads);
            self.line.keep_alive();
        }
    }

    fn release(&self, reads: Vec<Read>) {
        self.cx.router.deliver(self.cx.store.read(reads));
    }

    /// A Redis that has not answered at all has ended the term, and is no longer asked.
    fn note_pace(&self, round: Duration) {
        let is_slow = round > SLOW_ROUND && self.line.term().is_some();
        match (self.lag.is_slow.swap(is_slow, SeqCst), is_slow) {
            (false, true) => tracing::warn!("Redis has taken {round:.1?} to write routes; logins do not wait for it"),
            (true, false) if self.line.term().is_some() => tracing::info!("Redis writes routes in time again"),
            _ => {}
        }
    }

    fn recite_if_due(&mut self) {
        let Some(term) = self.line.term() else {
            return;
        };
        if self.lag.has_lost_moves.swap(false, SeqCst) {
            return term.end("it has fallen too far behind the logins");
        }
        let is_due = |last: LastRecital| {
            let has_rested = last.began.elapsed() >= LEAST_REST.max(last.took * 10);
            last.term != term.id
                || last.began.elapsed() >= RECITE_EVERY
                || (has_rested && term.may_lack_routes.load(SeqCst))
        };
        if self.recited.is_none_or(is_due) {
            term.may_lack_routes.store(false, SeqCst);
            let number = self.recited.map_or(0, |last| last.number + 1);
            self.recited = Some(LastRecital { term: term.id, number, began: Instant::now(), took: Duration::ZERO });
            let router = &self.cx.router;
            router.send_cluster_events(router.for_all(ClusterEvent::Recite(RouteResync { number, from: 0 })));
        }
    }

    /// Without Redis it goes on as if it had found no other route.
    fn register(&mut self, moves: Vec<(u32, RouteUpdate)>) {
        let term = self.line.term();
        let answers = term.as_ref().and_then(|term| {
            let transaction = transaction_of(term, &moves);
            self.line.talk(term, |connection| transaction.run(connection))
        });
        let (mut found, mut consequences) = (answers.into_iter().flat_map(|all| all.routes), Consequences::default());
        for (shard, one) in moves {
            let before = login_to_look_up(&one).and_then(|_| found.next()).unwrap_or_default();
            self.follow_up(term.as_deref(), shard, one, &before, &mut consequences);
        }
        let (Consequences { mailbag, events, cluster_events }, Context { router, store, .. }) =
            (consequences, &self.cx);
        if let Some(term) = term.filter(|_| !mailbag.is_empty()) {
            self.line.talk(&term, |connection| mailbag.send(&term, connection));
        }
        // Nobody waits for their answers.
        _ = store.write(events.into_iter().map(|(shard, events)| shard::announcement(shard, events)).collect());
        router.send_cluster_events(cluster_events);
    }

    fn follow_up(
        &mut self,
        term: Option<&Incarnation>,
        shard: u32,
        one: RouteUpdate,
        before: &Found,
        consequences: &mut Consequences,
    ) {
        let claims = term.map_or_else(Vec::new, |term| claims_of(term.id, &one, before));
        let Consequences { mailbag, events, cluster_events } = consequences;
        let mut send = |claims: Vec<_>| claims.into_iter().for_each(|(term, claim)| mailbag.to(term).add_claim(claim));
        let mut tell = |event: Option<Box<Event>>| {
            let event = event.filter(|_| !before.others.iter().any(Foreign::is_welcomed));
            event.into_iter().for_each(|event| events.entry(shard).or_default().push(*event));
        };
        match one {
            RouteUpdate::Arrived(route) | RouteUpdate::Recited(route) | RouteUpdate::Contested(route, _)
                if !claims.is_empty() =>
            {
                match route.is_welcomed {
                    true => send(claims),
                    false => self.joining.entry((shard, route.serial)).or_default().extend(claims),
                }
            }
            RouteUpdate::Welcomed { serial, event, .. } => {
                // These first: a login that they end no longer contests the next.
                send(self.joining.remove(&(shard, serial)).unwrap_or_default());
                send(claims);
                tell(event);
            }
            RouteUpdate::Left { serial, event, .. } => {
                self.joining.remove(&(shard, serial));
                tell(event);
            }
            RouteUpdate::RecitedUpTo(resync) => {
                if let Some(last) = self.recited.as_mut().filter(|last| last.number == resync.number) {
                    last.took = last.began.elapsed();
                    cluster_events.push((shard, ClusterEvent::Recite(resync)));
                }
            }
            _ => {}
        }
    }
}

fn transaction_of<'a>(term: &'a Incarnation, moves: &[(u32, RouteUpdate)]) -> Transaction<'a> {
    let (mut transaction, user) = (Transaction::new(term), |id: &Id| Address::User(id.clone()));
    for (shard, one) in moves {
        if let Some((id, serial)) = login_to_look_up(one) {
            transaction.look_up(&user(id), Some(serial));
        }
        if let Some(route) = route_to_write(one) {
            transaction.write(&user(&route.user), route.serial, Some(route));
        }
        match one {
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

fn route_to_write(one: &RouteUpdate) -> Option<&Route> {
    match one {
        RouteUpdate::Arrived(route) | RouteUpdate::Recited(route) | RouteUpdate::Contested(route, _) => Some(route),
        RouteUpdate::Welcomed { route, .. } => route.as_deref(),
        _ => None,
    }
}

/// Its user and serial, where what follows depends on the user's other routes.
fn login_to_look_up(one: &RouteUpdate) -> Option<(&Id, u64)> {
    match one {
        RouteUpdate::Left { user, serial, event: Some(_) } => Some((user, *serial)),
        _ => route_to_write(one).map(|route| (&route.user, route.serial)),
    }
}

/// One for each login elsewhere that has the same device, and that this move is to end.
fn claims_of(term: IncarnationId, one: &RouteUpdate, before: &Found) -> Vec<(IncarnationId, Claim)> {
    let Some(Route { user, serial, presence, attempt, .. }) = route_to_write(one) else {
        return Vec::new();
    };
    // Where Redis has put two logins in order, the later claims. A claim by the clocks as well could end both.
    let is_rival = |other: &&Foreign| match one {
        RouteUpdate::Arrived(_) => true,
        RouteUpdate::Contested(_, claimant) if (other.term.0, other.number) == (claimant.term, claimant.serial) => true,
        // Whichever move writes a route first claims by the clocks, since no later one will.
        _ => !before.has_own,
    };
    let has_device = |other: &&Foreign| other.presence().is_some_and(|theirs| theirs.device == presence.device);
    let since_unix_ms = (!matches!(one, RouteUpdate::Arrived(_))).then_some(presence.since_unix_ms);
    let by = Claimant { term: term.0, serial: *serial };
    let claim = |serial| Claim { user: user.clone(), serial, by, attempt: *attempt, since_unix_ms };
    before.others.iter().filter(is_rival).filter(has_device).map(|rival| (rival.term, claim(rival.number))).collect()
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

    /// The serials that it claims, of two logins of its device and one of another.
    fn claimed(one: &RouteUpdate, has_own: bool) -> Vec<u64> {
        let others = [route(2, "phone"), route(3, "phone"), route(4, "desk")];
        let before =
            Found { others: others.iter().map(|route| Foreign::new(IncarnationId(20), route)).collect(), has_own };
        claims_of(IncarnationId(10), one, &before).iter().map(|(_, claim)| claim.serial).collect()
    }

    fn contested(term: u64) -> RouteUpdate {
        RouteUpdate::Contested(route(1, "phone"), Claimant { term, serial: 3 })
    }

    #[test]
    fn whichever_move_writes_a_route_first_claims_its_device() {
        let own = || route(1, "phone");
        let welcomed = RouteUpdate::Welcomed { serial: 1, route: Some(Box::new(own())), event: None };
        for one in [RouteUpdate::Arrived(own()), RouteUpdate::Recited(own()), welcomed, contested(19)] {
            assert_eq!(claimed(&one, false), [2, 3], "{one:?}");
        }
    }

    #[test]
    fn a_route_that_redis_has_claims_only_from_its_claimant() {
        assert_eq!(claimed(&contested(20), true), [3]);
        assert!(claimed(&contested(19), true).is_empty());
        assert!(claimed(&RouteUpdate::Recited(route(1, "phone")), true).is_empty());
    }
}
