//! Makes a run's groups through the backend's API, before any client logs in.
//!
//! Putting the same members again changes nothing, so a request whose outcome is unknown is simply repeated.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::admin::{Admin, CHECK_THE_PORT, Failure};
use crate::plan::{Groups, Plan};
use crate::progress::Progress;
use crate::target::FIRST_CONTACT_PATIENCE;

/// Requests in flight share a commit. Every member is a write to an inbox, so large groups go fewer at a time.
const REQUESTS_IN_FLIGHT: u32 = 64;
const MEMBERS_IN_FLIGHT: u32 = 4000;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

struct Maker<'a> {
    plan: &'a Plan,
    groups: Groups,
    admin: &'a Admin,
    requests: JoinSet<(u32, Result<(), Failure>)>,
    asked: u32,
    made: u32,
    retries: u64,
    /// True once anything has accepted a connection at the admin address.
    reached: bool,
    /// When the last group was made, and the last failure since.
    made_at: Instant,
    failure: Option<String>,
}

pub fn make(plan: &Plan, groups: Groups, admin: &Admin) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (requests, made_at, mut progress) = (JoinSet::new(), Instant::now(), Progress::new());
    let maker =
        Maker { plan, groups, admin, requests, asked: 0, made: 0, retries: 0, reached: false, made_at, failure: None };
    let result = runtime.block_on(maker.run(&mut progress));
    progress.clear();
    result.with_context(|| format!("cannot make the groups at {}", admin.address))
}

impl Maker<'_> {
    async fn run(mut self, progress: &mut Progress) -> anyhow::Result<()> {
        let started = Instant::now();
        progress.show(0, self.line());
        // The first request goes alone, so that a wrong key or size is refused only once.
        self.ask_next();
        while self.made < self.groups.count() {
            if let Ok(Some(answered)) = timeout(CHECK_INTERVAL, self.requests.join_next()).await {
                let (group, result) = answered.expect("a request does not panic");
                self.handle_answer(group, result)?;
            }
            self.check_patience()?;
            if progress.is_due() || self.made == self.groups.count() {
                progress.show(started.elapsed().as_secs(), self.line());
            }
        }
        Ok(())
    }

    fn handle_answer(&mut self, group: u32, result: Result<(), Failure>) -> anyhow::Result<()> {
        self.reached |= !matches!(result, Err(Failure::Unreachable(_)));
        match result {
            Ok(()) => {
                (self.made, self.made_at, self.failure) = (self.made + 1, Instant::now(), None);
                let in_flight = (MEMBERS_IN_FLIGHT / self.groups.size).clamp(1, REQUESTS_IN_FLIGHT);
                while self.asked < self.groups.count().min(self.made + in_flight) {
                    self.ask_next();
                }
            }
            Err(Failure::Unreachable(why) | Failure::Unavailable(why)) => {
                (self.retries, self.failure) = (self.retries + 1, Some(why));
                self.ask(group, Some(RETRY_PAUSE));
            }
            Err(Failure::Refused(why)) => bail!(why),
        }
        Ok(())
    }

    fn check_patience(&self) -> anyhow::Result<()> {
        let (waited, timeout) = (self.made_at.elapsed(), self.plan.timeout);
        if let Some(why) = self.failure.as_ref().filter(|_| !self.reached) {
            ensure!(waited < FIRST_CONTACT_PATIENCE.min(timeout), "{why}; {CHECK_THE_PORT}");
        }
        let why = self.failure.as_deref().unwrap_or("no answer came");
        ensure!(waited < timeout, "gave up after {timeout:?} without progress (--timeout): {why}");
        Ok(())
    }

    fn ask_next(&mut self) {
        self.ask(self.asked, None);
        self.asked += 1;
    }

    fn ask(&mut self, group: u32, pause: Option<Duration>) {
        let members: Vec<_> = self.groups.members(group).map(|user| self.plan.names.user(user).to_string()).collect();
        let (path, body) =
            (format!("/v1/groups/{}", self.plan.names.group(group)), json!({"members": members}).to_string());
        let admin = self.admin.clone();
        self.requests.spawn(async move {
            if let Some(pause) = pause {
                sleep(pause).await;
            }
            (group, admin.put(&path, body).await)
        });
    }

    fn line(&self) -> String {
        format!("making groups: {} of {}, {} retries", self.made, self.groups.count(), self.retries)
    }
}
