//! The gateways of a run: one, or three on the same store and Redis. Each crashes and starts by itself.

use std::cell::RefCell;
use std::rc::Rc;

use ringgate_protocol::{Id, Now};

use super::disk::Disk;
use super::faults::Fault;
use super::gateway::Gateway;
use super::network::Link;
use super::redis::Redis;
use super::scene::Scene;

const LONGEST_DOWNTIME_MS: u64 = 5000;

pub struct Fleet {
    scene: Rc<Scene>,
    disk: Rc<RefCell<Disk>>,
    redis: Rc<RefCell<Redis>>,
    /// A host's place here is its gateway's worker number.
    hosts: Vec<Host>,
}

#[derive(Default)]
struct Host {
    /// `None` from a crash until `restart_ms`.
    gateway: Option<Gateway>,
    restart_ms: u64,
}

impl Fleet {
    pub fn new(scene: Rc<Scene>, disk: Rc<RefCell<Disk>>) -> Self {
        let hosts = (0..scene.gateways).map(|_| Host::default()).collect();
        Self { scene, disk, redis: Rc::default(), hosts }
    }

    pub fn gateway(&mut self, worker: u32) -> Option<&mut Gateway> {
        self.hosts[worker as usize].gateway.as_mut()
    }

    /// Chooses a gateway as a load balancer does that has not noticed any crash.
    pub fn choose(&self) -> u32 {
        self.scene.index(self.hosts.len()) as u32
    }

    pub fn connect(&mut self, link: Link) -> Option<Rc<Link>> {
        Some(self.gateway(self.choose())?.connect(link))
    }

    pub fn running(&self) -> impl Iterator<Item = &Gateway> {
        self.hosts.iter().filter_map(|host| host.gateway.as_ref())
    }

    pub fn due_ms(&self) -> u64 {
        let due_ms = |host: &Host| host.gateway.as_ref().map_or(host.restart_ms, Gateway::due_ms);
        self.hosts.iter().map(due_ms).min().expect("there is a host")
    }

    /// Starts the gateway if that is due, and returns it if it has work.
    pub fn due_gateway(&mut self, worker: u32, now: Now) -> Option<&mut Gateway> {
        let host = &mut self.hosts[worker as usize];
        if host.gateway.is_none() && now.ms >= host.restart_ms {
            host.gateway = Some(Gateway::start(&self.scene, &self.disk, &self.redis, worker, now));
        }
        host.gateway.as_mut().filter(|gateway| gateway.due_ms() <= now.ms)
    }

    pub fn tick(&mut self) {
        self.hosts.iter_mut().filter_map(|host| host.gateway.as_mut()).for_each(Gateway::tick);
        if self.scene.is_fleet() {
            self.redis.borrow_mut().tick(&self.scene);
            if self.scene.strikes(Fault::Switchover) {
                self.disk.borrow_mut().switch_over(self.scene.within(LONGEST_DOWNTIME_MS));
            }
        }
    }

    /// Kills the gateway, if it is running. It stays down for `downtime_ms`, or else for a short while.
    pub fn crash(&mut self, worker: u32, downtime_ms: Option<u64>) {
        let host = &mut self.hosts[worker as usize];
        host.restart_ms =
            downtime_ms.map_or_else(|| self.scene.within(LONGEST_DOWNTIME_MS), |ms| self.scene.now_ms() + ms);
        if let Some(gateway) = host.gateway.take() {
            gateway.crash();
            self.disk.borrow_mut().recover(&self.scene, worker);
        }
    }

    /// Why the gateways are not at rest, if they are not. `sessions` has the user of each session that they should hold.
    pub fn unrest(&self, sessions: &[&Id]) -> Option<String> {
        let counts: Option<Vec<_>> = self.hosts.iter().map(|host| host.gateway.as_ref()?.quiet_sessions()).collect();
        if counts.map(|counts| counts.iter().sum()) != Some(sessions.len()) {
            return Some("the gateways do not come to rest".into());
        }
        let redis = self.redis.borrow();
        let is_wrong =
            |user: &&&Id| redis.routes_to(user).count() != sessions.iter().filter(|other| other == user).count();
        let user = sessions.iter().filter(|_| self.scene.is_fleet()).find(is_wrong)?;
        Some(format!("routes: those of {user} are not of their sessions"))
    }
}
