//! One run of the gateway's process: its settings, its shards and its store, and the queues between them.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use ringgate_core::ledger::{Addressee, Command, Outcome, Source, Ticket, Write};
use ringgate_core::scheduler::{Call, Effects, Response, Scheduler};
use ringgate_core::shard::{ClusterEvent, Relay, Shard, ShardConfig, SharedCounters};
use ringgate_protocol::Now;
use ringgate_protocol::scan::SignalRef;

use super::cluster::{Arrived, Cluster};
use super::delayed::{Delayed, NEVER};
use super::disk::Disk;
use super::driver::{Driver, ShardMessage};
use super::faults::Fault;
use super::network::Link;
use super::redis::Redis;
use super::scene::Scene;
use super::settings::{draw_policy, draw_shard_config};
use super::store::Store;

pub struct Gateway {
    scene: Rc<Scene>,
    config: Arc<ShardConfig>,
    shared_counters: Arc<SharedCounters>,
    drivers: Vec<Driver>,
    store: Store,
    cluster: Option<Cluster>,
    scheduler: Scheduler,
    scheduler_due_ms: u64,
    responses: Delayed<(Call, Response)>,
}

impl Gateway {
    /// Each start has other settings, and gives the users other homes.
    pub fn start(
        scene: &Rc<Scene>,
        disk: &Rc<RefCell<Disk>>,
        redis: &Rc<RefCell<Redis>>,
        worker: u32,
        now: Now,
    ) -> Self {
        let (config, shared_counters) = (Arc::new(draw_shard_config(scene)), Arc::<SharedCounters>::default());
        let epoch = disk.borrow().synced.epoch();
        let shard = |index| Shard::new(index, config.clone(), shared_counters.clone(), epoch, now);
        let drivers = (0..config.homes.count() as u32).map(|index| Driver::new(scene.clone(), shard(index)));
        let (drivers, store) = (drivers.collect(), Store::open(scene.clone(), disk.clone(), worker, now));
        scene.note(format_args!(
            "gateway {worker} starts: window {}, rate {}, burst {}",
            config.window, config.rate, config.burst
        ));
        let (scheduler, responses) = (Scheduler::new(draw_policy(scene)), Delayed::new());
        Self {
            scene: scene.clone(),
            config,
            shared_counters,
            drivers,
            store,
            cluster: scene.is_fleet().then(|| Cluster::join(scene.clone(), disk.clone(), redis.clone(), worker)),
            scheduler,
            scheduler_due_ms: 0,
            responses,
        }
    }

    pub fn crash(self) {
        self.drivers.into_iter().for_each(Driver::crash);
        if let Some(cluster) = self.cluster {
            cluster.crash();
        }
    }

    pub fn connect(&mut self, link: Link) -> Rc<Link> {
        let (link, shard) = (Rc::new(link), self.scene.index(self.drivers.len()));
        self.drivers[shard].accept(link.clone());
        link
    }

    /// Takes the backend's command, and returns for how long its answer is worth waiting.
    pub fn command(&mut self, serial: u64, command: Command) -> u64 {
        let (ticket, timeout_ms) = (Ticket { shard: Ticket::BACKEND, key: 0, serial }, self.config.store_timeout_ms);
        let stale_at_ms = self.config.stale_at_ms(self.scene.now_ms() + timeout_ms);
        let refusals = self.store.write(vec![Write::Command { ticket, command, stale_at_ms }]);
        if refusals.is_empty() { timeout_ms } else { 0 }
    }

    /// Lends the scheduler, and makes it due so that it acts on what it is told.
    pub fn scheduler(&mut self) -> &mut Scheduler {
        self.scheduler_due_ms = 0;
        &mut self.scheduler
    }

    pub fn tick(&mut self) {
        self.drivers.iter_mut().for_each(Driver::tick);
    }

    pub fn store_has_failed(&self) -> bool {
        self.store.has_failed()
    }

    /// How many sessions it holds, if it has nothing on its way and no other connection.
    pub fn quiet_sessions(&self) -> Option<usize> {
        let sockets = self.drivers.iter().map(Driver::socket_count).sum();
        let is_quiet = self.store.is_idle()
            && self.cluster.as_ref().is_none_or(Cluster::is_idle)
            && !self.drivers.iter().any(Driver::has_queued)
            && [self.shared_counters.sessions.get(), self.shared_counters.lobby.get()] == [sockets, 0];
        is_quiet.then_some(sockets)
    }

    pub fn due_ms(&self) -> u64 {
        self.drivers
            .iter()
            .map(Driver::due_ms)
            .chain([
                self.scheduler_due_ms,
                self.responses.due_ms(),
                self.cluster.as_ref().map_or(NEVER, Cluster::due_ms),
            ])
            .fold(self.store.due_ms(), u64::min)
    }

    /// Runs all that is due, and returns the outcomes that are for the backend.
    pub fn run(&mut self, now: Now, call_backend: impl FnMut(&Call) -> Response) -> Vec<Outcome> {
        self.run_scheduler(now, call_backend);
        for index in 0..self.drivers.len() {
            if self.drivers[index].due_ms() <= now.ms {
                for (shard, message) in self.drivers[index].turn(now, &mut self.store, self.cluster.as_mut()) {
                    self.drivers[shard as usize].queue(message);
                }
            }
        }
        for arrived in self.cluster.as_mut().map(|cluster| cluster.run(&mut self.store)).unwrap_or_default() {
            self.pass_to_shards(arrived);
        }
        let outcomes = self.store.run(now);
        if outcomes.is_empty() { outcomes } else { self.deliver(now, outcomes) }
    }

    fn run_scheduler(&mut self, now: Now, mut call_backend: impl FnMut(&Call) -> Response) {
        while let Some((call, response)) = self.responses.pop(now.ms) {
            self.scheduler().handle_response(now, call, response);
        }
        if self.scheduler_due_ms > now.ms {
            return;
        }
        let (effects, idle_ms) = self.scheduler.poll(now);
        let Effects { writes, reads, calls, .. } = std::mem::take(effects);
        self.scheduler_due_ms = now.ms + idle_ms;
        for call in calls {
            let (response, slow_ms) = (call_backend(&call), self.scene.now_unless(Fault::CallbackSlow, 12_000));
            self.responses.push(slow_ms.max(self.scene.after_latency()), (call, response));
        }
        self.store.read(reads);
        self.store.write(writes).into_iter().for_each(|refusal| self.scheduler().handle_outcome(now, refusal));
    }

    fn pass_to_shards(&mut self, arrived: Arrived) {
        let (drivers, homes) = (&mut self.drivers, self.config.homes);
        match arrived {
            Arrived::Event(ClusterEvent::Committed(epoch, ref outcome))
                if let Addressee::HomeOf(user) = outcome.addressee() =>
            {
                let event = ClusterEvent::Committed(epoch, outcome.clone());
                drivers[homes.of(user) as usize].queue(ShardMessage::Cluster(event));
            }
            Arrived::Event(event) => {
                drivers.iter_mut().for_each(|driver| driver.queue(ShardMessage::Cluster(event.clone())))
            }
            Arrived::ForShard(shard, event) => drivers[shard as usize].queue(ShardMessage::Cluster(event)),
            Arrived::Signal(Relay { audience, frame, .. }) => {
                let (signal, _) = SignalRef::from_frame(&frame).expect("it is a signal");
                for (shard, relay) in Relay::for_shards(homes, audience, signal) {
                    drivers[shard as usize].queue(ShardMessage::Relay(relay));
                }
            }
        }
    }

    fn deliver(&mut self, now: Now, outcomes: Vec<Outcome>) -> Vec<Outcome> {
        self.cluster.as_ref().inspect(|cluster| cluster.announce(&outcomes));
        let (mut for_shards, mut for_backend) = (vec![Vec::new(); self.drivers.len()], Vec::new());
        for outcome in outcomes {
            match outcome.addressee() {
                Addressee::Shard(shard) => for_shards[shard as usize].push(outcome),
                Addressee::HomeOf(user) => for_shards[self.config.homes.of(user) as usize].push(outcome),
                Addressee::SubscribersOf(_) | Addressee::AllShards => {
                    for_shards.iter_mut().for_each(|batch| batch.push(outcome.clone()))
                }
                Addressee::Backend(_) => for_backend.push(outcome),
                Addressee::Scheduler => self.scheduler().handle_outcome(now, outcome),
            }
        }
        let batches = self.drivers.iter_mut().zip(for_shards).filter(|(_, batch)| !batch.is_empty());
        batches.for_each(|(driver, batch)| driver.queue_outcomes(batch));
        for_backend
    }
}
