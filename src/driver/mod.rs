//! Joins a shard to its ring and its queues: the loop that one pinned thread runs.
//!
//! The loop waits only on its ring. Every queue that it writes to is tried, and has its own answer to being full.

mod cluster_sender;
mod duty;
mod mail;
mod pending_replies;
mod store_client;

use std::collections::VecDeque;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use ringgate_core::clock::Clock;
use ringgate_core::ledger;
use ringgate_core::shard::{HookRequest, Order, Shard};
use ringgate_ring::{Accepting, Event, Place, Ring, prefetch};
use tokio::sync::mpsc;

use crate::metrics::Metrics;
pub use cluster_sender::{ClusterMessage, ClusterReceiver, ClusterSender, Lag, Moves};
pub use duty::{Chunk, HandoverCommand};
use mail::{Arrival, Inquiry};
pub use mail::{Mailbox, ShardRouter};
pub use store_client::StoreClient;

/// Connections taken in from other shards in one turn.
const ARRIVALS_PER_TURN: usize = 64;
/// What accepting freely may bring in one turn. With fewer descriptors to spare, that could take the store's.
const ACCEPT_BURST: usize = 8192;
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(1);
const ACCEPT_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// How the main thread steers the shards. It wakes them after a change.
#[derive(Default)]
pub struct Control {
    /// It wants no new clients.
    pub leaving: AtomicBool,
    /// Unless it is 0, the sessions are drained evenly until the clock reads this.
    pub shed_until_ms: AtomicU64,
    /// All that is left is drained, and the backend is refused too.
    pub draining: AtomicBool,
    /// How many shards have nothing left to finish.
    pub drained: AtomicUsize,
    pub stopped: AtomicBool,
}

/// What all drivers have in common.
#[derive(Clone)]
pub struct Context {
    pub clock: Clock,
    pub router: ShardRouter,
    pub store: crate::store_threads::Handle,
    pub control: Arc<Control>,
    pub metrics: Arc<Metrics>,
    /// To `hooks.before_send`, where that is set.
    pub gate: Option<mpsc::Sender<Vec<HookRequest>>>,
    /// Where there may be other gateways.
    pub cluster_sender: Option<ClusterSender>,
}

pub struct Driver {
    shard: Shard,
    ring: Ring,
    mailbox: Mailbox,
    cx: Context,
    /// Connections whose home had no room in its queue yet. They count as in the lobby, which bounds them.
    departures: VecDeque<Arrival>,
    drained: bool,
    /// After a hand-over, it goes on until its last connection has ended.
    has_left: bool,
    housekeeping_at: Instant,
    accept_log_at: Instant,
}

impl Driver {
    pub fn new(shard: Shard, ring: Ring, mailbox: Mailbox, cx: Context) -> Self {
        let (departures, now) = (VecDeque::new(), Instant::now());
        Self {
            shard,
            ring,
            mailbox,
            cx,
            departures,
            drained: false,
            has_left: false,
            housekeeping_at: now,
            accept_log_at: now,
        }
    }

    pub fn run(mut self) -> io::Result<()> {
        let mut timeout = Duration::ZERO;
        while self.has_left || !self.cx.control.stopped.load(SeqCst) {
            self.ring.wait(timeout)?;
            self.ring.look_ahead(|key| self.shard.state_of(key).into_iter().for_each(prefetch));
            let started = Instant::now();
            self.shard.begin_turn(self.cx.clock.now());
            self.take_events();
            self.take_mail();
            if let until_ms @ 1.. = self.cx.control.shed_until_ms.load(SeqCst) {
                self.shard.shed_until(until_ms);
            }
            if self.cx.control.draining.load(SeqCst) {
                self.shard.drain();
            }
            self.carry_out_effects();
            self.keep_house(started);
            self.cx.metrics.loop_lag.observe(started.elapsed());
            if !self.do_duties()? {
                break;
            }
            timeout = self.timeout();
        }
        Ok(())
    }

    fn take_events(&mut self) {
        let mut received_bytes = 0;
        while let Some(event) = self.ring.next_event() {
            match event {
                Event::Received(key, bytes) => {
                    received_bytes += bytes.len() as u64;
                    self.shard.handle_received(key, bytes);
                }
                Event::Flushed(key) => self.shard.handle_flushed(key),
                Event::Recalled(key, rest) => self.shard.handle_recalled(key, rest),
                Event::Ended(key) => self.shard.handle_ended(key),
                Event::Broken(key, _) => self.shard.handle_broken(key),
                Event::Accepted(socket) => {
                    // It has none if it has been reset already, which its first read will show.
                    let peer = socket2::SockRef::from(&socket).peer_addr().ok().and_then(|peer| peer.as_socket());
                    let key = self.shard.handle_accepted(peer.map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip()));
                    self.ring.attach(key, socket, Place::Process);
                }
                Event::AcceptFailed(error) => self.note_accept_failure(&error),
                Event::Released(key, socket) => {
                    let departure = self.shard.handle_released(key).zip(socket);
                    self.departures.extend(departure.map(|(login, socket)| Arrival { login, socket }));
                }
            }
        }
        self.cx.metrics.received_bytes.inc_by(received_bytes);
    }

    fn take_mail(&mut self) {
        // Taken before the outcomes and answered after them, so an answer shows all that the backend was told before.
        let inquiries: Vec<_> = self.mailbox.inquiries().collect();
        self.mailbox.outcomes().for_each(|outcome| self.shard.handle_outcome(outcome));
        self.mailbox.cluster_events().for_each(|cluster_event| self.shard.handle_cluster_event(cluster_event));
        inquiries.into_iter().for_each(|Inquiry { user, reply }| _ = reply.send(self.shard.presence(&user)));
        self.mailbox.relays().for_each(|relay| self.shard.handle_relay(relay));
        for Arrival { login, socket } in self.mailbox.arrivals().take(ARRIVALS_PER_TURN) {
            let key = self.shard.handle_arrival(login, || ringgate_ring::peer_has_ended(&socket));
            self.ring.attach(key, socket, Place::Ring);
        }
    }

    fn carry_out_effects(&mut self) {
        let Context { router, store, metrics, gate, cluster_sender, .. } = &self.cx;
        let (index, effects, mut sent_bytes) = (self.shard.index(), self.shard.end_turn(), 0);
        self.ring.set_accepting(match effects.accept_room {
            0 => Accepting::No,
            1..ACCEPT_BURST => Accepting::Carefully,
            ACCEPT_BURST.. => Accepting::Freely,
        });
        for (key, order) in effects.orders.drain(..) {
            match order {
                Order::Read(reading) => self.ring.set_reading(key, reading),
                Order::Send(bytes) => {
                    sent_bytes += bytes.len() as u64;
                    self.ring.send(key, bytes);
                }
                Order::Recall => self.ring.recall(key),
                Order::ShutDown => self.ring.shut_down(key),
                Order::Close => self.ring.close(key),
                Order::Detach => self.ring.detach(key),
            }
        }
        router.send_home(&mut self.departures);
        effects.tally.signals_dropped += router.relay(&mut effects.relays);
        if let Some(cluster_sender) = cluster_sender {
            effects.tally.signals_dropped += cluster_sender.relay(std::mem::take(&mut effects.signals_abroad));
            cluster_sender.register(index, std::mem::take(&mut effects.moves), &mut effects.reads);
        }

        let tally = &mut effects.tally;
        let counts = [
            (&mut sent_bytes, &metrics.sent_bytes),
            (&mut tally.logins, &metrics.logins),
            (&mut tally.history_resets, &metrics.history_resets),
            (&mut tally.events_sent, &metrics.events_sent),
            (&mut tally.posts_sent, &metrics.posts_sent),
            (&mut tally.signals_sent, &metrics.signals_sent),
            (&mut tally.signals_dropped, &metrics.signals_dropped),
            (&mut tally.signals_offline, &metrics.signals_offline),
        ];
        for (count, counter) in counts.into_iter().filter(|(count, _)| **count > 0) {
            counter.inc_by(std::mem::take(count));
        }
        tally.handshakes.drain(..).for_each(|result| _ = metrics.tls_handshakes[result as usize].inc());
        tally.refusals.drain(..).for_each(|code| _ = metrics.refusals[code as usize].inc());
        tally.goodbyes.drain(..).for_each(|code| _ = metrics.goodbyes[code as usize].inc());

        let refused = [
            store.write(std::mem::take(&mut effects.writes)),
            store.read(std::mem::take(&mut effects.reads)),
            gate.as_ref().map_or_else(Vec::new, |gate| screen(gate, std::mem::take(&mut effects.screenings))),
        ];
        refused.into_iter().flatten().for_each(|outcome| self.shard.handle_outcome(outcome));
    }

    fn keep_house(&mut self, now: Instant) {
        let drained = self.shard.is_drained();
        match (std::mem::replace(&mut self.drained, drained), drained) {
            (false, true) => _ = self.cx.control.drained.fetch_add(1, SeqCst),
            (true, false) => _ = self.cx.control.drained.fetch_sub(1, SeqCst),
            _ => {}
        }
        // mimalloc gives memory back only while it is being called, so after a burst an idle shard would keep it.
        if now >= self.housekeeping_at {
            self.housekeeping_at = now + HOUSEKEEPING_INTERVAL;
            mimalloc::collect(false);
        }
    }

    fn timeout(&self) -> Duration {
        let most_ms = match (self.mailbox.has_arrivals(), self.departures.is_empty()) {
            (true, _) => 0,
            (false, false) => 1,
            (false, true) => u64::MAX,
        };
        Duration::from_millis(self.shard.idle_ms().min(most_ms))
    }

    fn note_accept_failure(&mut self, error: &io::Error) {
        // Draining shuts the listener down under the rings.
        if self.cx.control.draining.load(SeqCst) {
            return;
        }
        self.cx.metrics.accept_failures.inc();
        if Instant::now() >= self.accept_log_at {
            self.accept_log_at = Instant::now() + ACCEPT_LOG_INTERVAL;
            tracing::warn!(%error, "cannot accept connections; trying again shortly");
        }
    }
}

/// Returns the refusals, if there is no room.
fn screen(gate: &mpsc::Sender<Vec<HookRequest>>, screenings: Vec<HookRequest>) -> Vec<ledger::Outcome> {
    let refused = (!screenings.is_empty()).then(|| gate.try_send(screenings).err()).flatten();
    let refuse =
        |screening: HookRequest| screening.refuse(ledger::unavailable("the queue to the backend's hook is full"));
    refused.into_iter().flat_map(mpsc::error::TrySendError::into_inner).map(refuse).collect()
}
