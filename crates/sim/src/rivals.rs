//! Several clients that log in as one device, on any gateways and at about the same time. Some of their logins are attempts
//! that their clients have given up on, whose connections still look open.
//!
//! A login that is ended by a fault is tried again. So in the end exactly one must be left, and it must not be one that was
//! online before another, which was welcomed too, had begun.

use std::rc::Rc;
use std::time::Duration;

use ringgate_auth::Claims;
use ringgate_core::ledger::Attempt;
use ringgate_core::ledger::memory::id;
use ringgate_protocol::framing::{self, Unread};
use ringgate_protocol::wire::{
    self, ClientFrame, Code, ServerFrame, client_frame::Kind as Up, server_frame::Kind as Down,
};

use super::delayed::{Delayed, NEVER};
use super::faults::Sight;
use super::fleet::Fleet;
use super::network::Link;
use super::scene::Scene;
use super::settings;

pub const USER: &str = "rival";
/// The clients' runs. The first does not say which it is.
const RUNS: [u32; 3] = [0, 7, 9];
const PING_MS: u64 = 1500;
const LONGEST_PAUSE_MS: u64 = 3000;

pub struct Rivals {
    scene: Rc<Scene>,
    /// The number of each run's latest attempt.
    attempts: [u32; RUNS.len()],
    waiting: Delayed<Attempt>,
    open: Vec<Login>,
    /// When the latest login began that has been welcomed.
    latest_begun_ms: u64,
}

struct Login {
    attempt: Attempt,
    link: Rc<Link>,
    unread: Unread,
    begun_ms: u64,
    welcomed_ms: Option<u64>,
    ping_ms: u64,
}

impl Rivals {
    pub fn new(scene: Rc<Scene>) -> Self {
        Self { scene, attempts: [0; RUNS.len()], waiting: Delayed::new(), open: Vec::new(), latest_begun_ms: 0 }
    }

    /// Has a few logins begin soon, in any order.
    pub fn contend(&mut self) {
        let within_ms = self.scene.choose(&[0, 20, 200]);
        for _ in 0..self.scene.draw(2..=4) {
            self.attempt(self.scene.choose(&RUNS), within_ms);
        }
    }

    pub fn due_ms(&self) -> u64 {
        let of_login = |login: &Login| login.link.down.due_ms().min(login.ping_ms);
        self.open.iter().map(of_login).fold(self.waiting.due_ms(), u64::min)
    }

    pub fn run(&mut self, fleet: &mut Fleet, unix_ms: u64) {
        while let Some(attempt) = self.waiting.pop(self.scene.now_ms()) {
            match fleet.connect(Link::unbreakable()) {
                Some(link) => self.open.push(Login::begin(&self.scene, attempt, link, unix_ms)),
                None => self.attempt(attempt.run, LONGEST_PAUSE_MS),
            }
        }
        for mut login in std::mem::take(&mut self.open) {
            let goodbye = login.run(&self.scene);
            if login.welcomed_ms.is_some() {
                self.latest_begun_ms = self.latest_begun_ms.max(login.begun_ms);
            }
            match goodbye {
                None if login.link.down.may_bring_more(&self.scene) => {
                    self.open.push(login);
                    continue;
                }
                Some(problem) if problem.code() == Code::Replaced => self.scene.saw(Sight::RivalReplaced),
                Some(problem) if problem.reason.contains("a later login") => self.scene.saw(Sight::GivenUpRefused),
                _ => self.attempt(login.attempt.run, LONGEST_PAUSE_MS),
            }
            login.link.up.close(&self.scene);
        }
    }

    /// Why the rivals are not at rest, if they are not.
    pub fn unrest(&self) -> Option<String> {
        let attempts: Vec<_> = self.open.iter().map(|login| login.attempt).collect();
        match &self.open[..] {
            [Login { welcomed_ms: Some(welcomed_ms), .. }] if self.waiting.is_empty() => (*welcomed_ms
                < self.latest_begun_ms)
                .then(|| format!("logins: {attempts:?} stays, although a later login was welcomed")),
            _ => Some(format!("logins: these are left of one device: {attempts:?}")),
        }
    }

    fn attempt(&mut self, run: u32, within_ms: u64) {
        let number = &mut self.attempts[RUNS.iter().position(|&known| known == run).expect("it is one of them")];
        *number += 1;
        self.waiting.push(self.scene.within(within_ms) + 1, Attempt { run, number: *number });
    }
}

impl Login {
    fn begin(scene: &Scene, attempt: Attempt, link: Rc<Link>, unix_ms: u64) -> Self {
        let begun_ms = scene.now_ms();
        let login = Self { attempt, link, unread: Unread::default(), begun_ms, welcomed_ms: None, ping_ms: NEVER };
        let token = settings::tokens().sign(&Claims::new(&id(USER), unix_ms, Duration::from_hours(2)));
        login.say(
            scene,
            Up::Hello(wire::Hello { token, run: attempt.run, attempt: attempt.number, ..Default::default() }),
        );
        login
    }

    /// Reads what has come, and pings if that is due. Returns the goodbye, if there is one.
    fn run(&mut self, scene: &Scene) -> Option<wire::Problem> {
        let mut goodbye = None;
        while let Some(bytes) = self.link.down.read(scene) {
            let frames = self.unread.frames(&bytes, |frame: ServerFrame| {
                scene.note(format_args!("rival {:?} hears {frame:?}", self.attempt));
                match frame.kind {
                    Some(Down::Welcome(_)) => self.welcomed_ms = Some(scene.now_ms()),
                    Some(Down::Goodbye(problem)) => goodbye = Some(problem),
                    _ => {}
                }
            });
            frames.expect("the gateway writes frames");
        }
        if self.welcomed_ms.is_some() && (self.ping_ms == NEVER || self.ping_ms <= scene.now_ms()) {
            self.ping_ms = scene.now_ms() + PING_MS;
            self.say(scene, Up::Ping(wire::Ping {}));
        }
        goodbye
    }

    fn say(&self, scene: &Scene, kind: Up) {
        scene.note(format_args!("rival {:?} says {kind:?}", self.attempt));
        let mut bytes = Vec::new();
        framing::encode(&ClientFrame::from(kind), &mut bytes);
        self.link.write_up(scene, bytes);
    }
}
