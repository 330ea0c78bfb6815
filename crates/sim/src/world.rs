//! One run: a few storms of traffic under faults, each followed by none of either until all is quiet. The clock jumps
//! to whatever is due next.

use std::cell::RefCell;
use std::rc::Rc;

use ringgate_core::ledger::memory::{Memory, id};
use ringgate_core::ledger::{Addressee, DeviceKey, Epoch};

use super::backend::Backend;
use super::checker::Checker;
use super::device::{Context, DEVICES, Device};
use super::disk::Disk;
use super::faults::{Coverage, Fault, Sabotage};
use super::fleet::Fleet;
use super::gateway::Gateway;
use super::history::History;
use super::later::{FIRST_SERIAL, Later};
use super::rivals::{self, Rivals};
use super::scene::{Scene, Trace, WallClock};

const STORMS: usize = 3;
/// The longest time between two ticks. At each, apps may act and faults may strike.
const TICK_MS: u64 = 200;
/// A restore takes long enough for all that a dead gateway has sent to arrive.
const RESTORE_MS: u64 = 30_000;
/// How long a run waits for quiet, which is far beyond every timeout and backoff.
const PATIENCE_MS: u64 = 30 * 60_000;
const MAX_STEPS_AN_INSTANT: u32 = 10_000;

pub struct World {
    scene: Rc<Scene>,
    disk: Rc<RefCell<Disk>>,
    fleet: Fleet,
    clock: WallClock,
    devices: Vec<Device>,
    rivals: Rivals,
    backend: Backend,
    later: Later,
    checker: Checker,
}

/// A copy of the store, with all that the checks and the backend knew of it at that time.
struct Backup {
    store: Memory,
    history: History,
    backend: Backend,
    later: Later,
}

#[derive(Debug, PartialEq)]
pub struct Report {
    /// A hash of the trace.
    pub digest: u64,
    pub coverage: Coverage,
}

impl World {
    pub fn new(seed: u64, gateways: u32, trace: Trace, sabotage: Option<Sabotage>) -> Self {
        let scene = Rc::new(Scene::new(seed, gateways, trace));
        let disk = Rc::new(RefCell::new(Disk::new(scene.periods, sabotage)));
        let (clock, mut checker, mut devices) =
            (WallClock::new(), Checker::new(scene.clone(), disk.clone()), Vec::new());
        let mut fleet = Fleet::new(scene.clone(), disk.clone());
        let mut cx = Context { fleet: &mut fleet, unix_ms: clock.now(&scene).unix_ms, checker: &mut checker };
        for user in &scene.users {
            for device in &DEVICES[..=scene.index(DEVICES.len())] {
                devices.push(Device::new(scene.clone(), DeviceKey { user: user.clone(), device: id(device) }, &mut cx));
            }
        }
        let (backend, later) = (Backend::new(scene.clone()), Later::new(scene.clone()));
        Self { rivals: Rivals::new(scene.clone()), scene, disk, fleet, clock, devices, backend, later, checker }
    }

    /// Panics where a promise is broken.
    pub fn run(mut self) -> Report {
        for _ in 0..STORMS {
            let backup = self.scene.one_in(6).then(|| self.back_up());
            self.storm();
            if let Some(backup) = backup {
                self.restore(backup);
                self.storm();
            }
            self.come_to_rest();
        }
        Report { digest: self.scene.digest(), coverage: self.scene.take_coverage() }
    }

    /// Runs traffic under faults. Some storms end as soon as the store fails, since the next message would make up for
    /// a notification that the failure lost.
    fn storm(&mut self) {
        self.scene.begin_storm();
        let (until_ms, ends_at_failure) = (self.scene.now_ms() + self.scene.draw(1000..=25_000), self.scene.one_in(2));
        while self.scene.now_ms() < until_ms
            && !(ends_at_failure && self.fleet.running().any(Gateway::store_has_failed))
        {
            self.tick();
            self.run_for(self.scene.draw(0..=TICK_MS));
        }
        // A later round of logins would hide what one round has left wrong, so there is one just before the end too.
        self.rivals.contend();
        self.run_for(self.scene.draw(0..=2 * TICK_MS));
    }

    fn back_up(&self) -> Backup {
        let (store, history) = (self.disk.borrow().synced.clone(), self.checker.history.clone());
        Backup { store, history, backend: self.backend.clone(), later: self.later.clone() }
    }

    /// Restores the store from a copy. The devices keep what they have, and their unsettled sends.
    fn restore(&mut self, Backup { store, history, backend, later }: Backup) {
        self.scene.heal();
        (0..self.scene.gateways).for_each(|worker| self.crash(worker, Some(RESTORE_MS + 1)));
        self.run_for(RESTORE_MS);

        // A device whose last events expired unseen has no mark, so only an epoch can tell it of a restore.
        let needs_epoch = self.scene.periods.inbox.is_some() || self.scene.one_in(3);
        let epoch = needs_epoch.then(|| Epoch(self.scene.now_ms()));
        self.scene.note(format_args!("the store is restored, with the new epoch {epoch:?}"));
        self.disk.borrow_mut().restore(store, epoch);
        self.checker.history.restore(history);
        self.checker.revocations.forget_tokens();
        self.backend = backend;
        self.later = later;
        for device in &mut self.devices {
            device.note_restore(&self.checker);
        }
    }

    fn come_to_rest(&mut self) {
        self.scene.heal();
        if self.clock.heal() {
            self.checker.revocations.forget_tokens();
        }
        self.backend.repeat_revocations(&self.checker);
        let until_ms = self.scene.now_ms() + PATIENCE_MS;
        while let Some(unrest) = self.unrest() {
            assert!(self.scene.now_ms() < until_ms, "{unrest}");
            self.run_for(1000);
        }
        self.checker.audit();
        self.later.audit(&self.disk.borrow().synced, &self.checker);
    }

    fn run_for(&mut self, ms: u64) {
        let (until_ms, mut steps) = (self.scene.now_ms() + ms, 0);
        while let due_ms = self.due_ms()
            && due_ms <= until_ms
        {
            steps = if due_ms > self.scene.now_ms() { 0 } else { steps + 1 };
            assert!(steps < MAX_STEPS_AN_INSTANT, "something spins, and time stands still");
            self.scene.advance_to(due_ms);
            self.step();
        }
        self.scene.advance_to(until_ms);
    }

    fn due_ms(&self) -> u64 {
        let others_ms = [self.backend.due_ms(), self.later.due_ms(), self.rivals.due_ms()];
        self.devices.iter().map(Device::due_ms).chain(others_ms).fold(self.fleet.due_ms(), u64::min)
    }

    fn step(&mut self) {
        let now = self.clock.now(&self.scene);
        // Whichever gateway runs first gets the store's locks, so they take turns at that.
        let first = self.fleet.choose();
        for worker in (first..self.scene.gateways).chain(0..first) {
            let gateway = self.fleet.due_gateway(worker, now);
            let outcomes = gateway.map(|gateway| gateway.run(now, |call| self.later.handle_call(call, now.unix_ms)));
            self.checker.catch_up();
            for outcome in outcomes.unwrap_or_default() {
                match outcome.addressee() {
                    Addressee::Backend(FIRST_SERIAL..) => self.later.handle_outcome(outcome, &mut self.fleet),
                    _ => self.backend.handle_outcome(outcome, &mut self.checker),
                }
            }
        }
        self.later.run(&mut self.fleet);
        self.backend.run(&mut self.fleet);
        if self.rivals.due_ms() <= now.ms {
            self.rivals.run(&mut self.fleet, now.unix_ms);
        }
        self.with_devices(|device, cx| {
            if device.due_ms() <= now.ms {
                device.run(cx);
            }
        });
        let syncing = self.disk.borrow().syncing_worker();
        if let Some(worker) = syncing.filter(|_| self.scene.strikes(Fault::CrashDuringSync)) {
            self.crash(worker, None);
        }
    }

    fn tick(&mut self) {
        if self.clock.tick(&self.scene) {
            self.checker.revocations.forget_tokens();
        }
        if self.scene.one_in(20) {
            self.checker.check_lists();
        }
        self.fleet.tick();
        for worker in 0..self.scene.gateways {
            if self.fleet.gateway(worker).is_some() && self.scene.strikes(Fault::Crash) {
                self.crash(worker, None);
            }
        }
        if self.scene.one_in(50) {
            self.rivals.contend();
        }
        self.backend.tick(&mut self.checker);
        self.later.tick(&mut self.checker);
        self.with_devices(Device::tick);
    }

    fn with_devices(&mut self, mut act: impl FnMut(&mut Device, &mut Context)) {
        let unix_ms = self.clock.now(&self.scene).unix_ms;
        let mut cx = Context { fleet: &mut self.fleet, unix_ms, checker: &mut self.checker };
        self.devices.iter_mut().for_each(|device| act(device, &mut cx));
    }

    fn crash(&mut self, worker: u32, downtime_ms: Option<u64>) {
        self.fleet.crash(worker, downtime_ms);
        self.checker.catch_up();
        self.checker.audit();
    }

    /// Why all is not quiet yet.
    fn unrest(&self) -> Option<String> {
        let rival = id(rivals::USER);
        let sessions: Vec<_> = self.devices.iter().map(Device::user).chain([&rival]).collect();
        (self.devices.iter().find_map(|device| device.owed(&self.checker)))
            .or_else(|| (!self.backend.is_idle()).then(|| "promise 2: the backend never gets its answer".into()))
            .or_else(|| self.later.unrest(&self.disk.borrow().synced))
            .or_else(|| self.rivals.unrest())
            .or_else(|| self.fleet.unrest(&sessions))
    }
}
