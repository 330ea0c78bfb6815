//! One thread's share of the clients. Each is the real client state machine, so it resends, acks, pings and
//! reconnects as an app's would.
//!
//! With `n` workers, worker `w` has users `w`, `w + n`, `w + 2n`, and sends the messages with those indexes too. In a
//! broadcast the publisher's worker sends them all.

mod events;
mod posts;

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ringgate_protocol::client::{Action, Client, MAX_UNSETTLED, Options};
use ringgate_protocol::wire::{self, Advice, Code, Problem, send::Body, server_frame};
use ringgate_protocol::{Address, Now};
use ringgate_ring::{Key, Ring, host};

use crate::accounts::{Account, Holes};
use crate::plan::{self, CONTACTS, PUBLISHER, Plan};
use crate::sockets::{News, Sockets};
use crate::tally::{Count, Counts, Measures, Shared};
use crate::transport::Ending;
use posts::Subscription;

/// First logins under way at once, over all workers. It is below the usual listen backlog, so no SYN is dropped.
const LOGINS_IN_FLIGHT: usize = 2000;
/// Of connections opened and of messages sent, so that a worker that is behind still reads.
const STARTS_PER_TURN: usize = 256;
const LONGEST_WAIT_NS: u64 = 1_000_000_000;
/// A client's longest backoff. It does not tell when it will repeat a refused send.
const LONGEST_BACKOFF_MS: u64 = 20_000;
const FULL_OUTBOX_PAUSE_NS: u64 = 10_000_000;

pub struct Worker<'a> {
    plan: &'a Plan,
    shared: &'a Shared,
    counts: &'a Counts,
    index: usize,
    sockets: Sockets<'a>,
    members: Vec<Member>,
    logging_in: usize,
    /// Each client's next timeout.
    timers: BTreeSet<(u64, usize)>,
    /// Clients that are to subscribe again, and when.
    refused_subscribers: BTreeSet<(u64, usize)>,
    next_message: u64,
    holes: Holes,
    measures: Measures,
    now: Now,
    now_ns: u64,
}

struct Member {
    client: Client,
    account: Account,
    subscription: Subscription,
    key: Option<Key>,
    timer_ms: Option<u64>,
    /// When it was meant to connect, until its first login.
    started_ns: Option<u64>,
    online: bool,
    unsettled: u32,
    /// Of the events that have followed on.
    last_seq: u64,
}

impl<'a> Worker<'a> {
    pub fn new(plan: &'a Plan, shared: &'a Shared, index: usize, ring: Ring) -> Self {
        Self {
            plan,
            shared,
            counts: &shared.counts[index],
            index,
            sockets: Sockets::new(ring, &plan.route),
            members: Vec::with_capacity(plan.layout.ring.sockets),
            logging_in: 0,
            timers: BTreeSet::new(),
            refused_subscribers: BTreeSet::new(),
            next_message: index as u64,
            holes: Holes::default(),
            measures: Measures::new(),
            now: Now::default(),
            now_ns: 0,
        }
    }

    pub fn run(mut self) -> io::Result<Measures> {
        if self.plan.layout.threads > host::usable_cores() {
            // Without it the run is only slower.
            _ = host::share_cores_politely();
        }
        let (mut news, mut timeout) = (Vec::new(), Duration::ZERO);
        while !self.shared.stopped.load(SeqCst) {
            self.sockets.exchange(timeout, &mut news)?;
            (self.now, self.now_ns) = (self.shared.clock.now(), self.shared.clock.elapsed_ns());
            for (member, key, item) in news.drain(..) {
                // What follows a goodbye belongs to a connection that the client has left.
                if self.members[member].key == Some(key) {
                    self.handle_news(member, item);
                }
            }
            let due_ns =
                self.start_members().min(self.send_messages()).min(self.run_timers()).min(self.subscribe_again());
            timeout = Duration::from_nanos(due_ns.saturating_sub(self.shared.clock.elapsed_ns()).min(LONGEST_WAIT_NS));
        }
        Ok(self.measures)
    }

    /// Like the next two, returns when it has more to do.
    fn start_members(&mut self) -> u64 {
        for _ in 0..STARTS_PER_TURN {
            let user = self.user(self.members.len());
            let started_ns = match self.plan.connect_rate {
                _ if user >= self.plan.connections => return u64::MAX,
                None if self.logging_in >= LOGINS_IN_FLIGHT.div_ceil(self.plan.layout.threads) => return u64::MAX,
                None => self.now_ns,
                Some(rate) => plan::due_ns(user.into(), rate),
            };
            if started_ns > self.now_ns {
                return started_ns;
            }
            let token = self.plan.token(user, self.now.unix_ms);
            let client = Client::new(Options { token, seed: fastrand::u64(..), ..Options::default() });
            let (account, started_ns) = (Account::default(), Some(started_ns));
            self.members.push(Member {
                client,
                account,
                subscription: Subscription::default(),
                key: None,
                timer_ms: None,
                started_ns,
                online: false,
                unsettled: 0,
                last_seq: 0,
            });
            self.logging_in += 1;
            self.drive(self.members.len() - 1, |client, now, actions| client.handle_timeout(now, actions));
        }
        0
    }

    /// Open loop: a message is queued when it is due, whatever became of the earlier ones.
    fn send_messages(&mut self) -> u64 {
        let is_broadcast = self.plan.is_broadcast();
        let has_senders = !is_broadcast || self.user(0) == PUBLISHER;
        let Some(&start_ns) = self.shared.sending_since_ns.get().filter(|_| has_senders) else {
            return u64::MAX;
        };
        for _ in 0..STARTS_PER_TURN {
            if self.next_message >= self.shared.messages.load(SeqCst) {
                return u64::MAX;
            }
            let intended_ns = start_ns + plan::due_ns(self.next_message, self.plan.rate);
            if intended_ns > self.now_ns {
                return intended_ns;
            }
            let (member, step) =
                if is_broadcast { (0, 1) } else { (fastrand::usize(..self.members.len()), self.plan.layout.threads) };
            // A long outage can fill an outbox. The message then waits here, and its latency still counts.
            if self.members[member].unsettled as usize == MAX_UNSETTLED {
                return self.now_ns + FULL_OUTBOX_PAUSE_NS;
            }
            self.next_message += step as u64;
            self.send(member, intended_ns);
        }
        0
    }

    fn run_timers(&mut self) -> u64 {
        for _ in 0..STARTS_PER_TURN {
            match self.timers.first() {
                None => return u64::MAX,
                Some(&(due_ms, _)) if due_ms > self.now.ms => return due_ms * 1_000_000,
                Some(&(_, member)) => self.drive(member, |client, now, actions| client.handle_timeout(now, actions)),
            }
        }
        0
    }

    fn send(&mut self, member: usize, intended_ns: u64) {
        let user = self.user(member);
        let stamp = self.members[member].account.stamp(intended_ns, user, fastrand::u8(..CONTACTS as u8));
        let to = match self.plan.groups.map(|groups| groups.of(user)) {
            Some(group) => {
                self.shared.group(group).send(stamp);
                Address::Group(self.plan.group(group))
            }
            None if self.plan.is_broadcast() => Address::Channel(self.plan.channel()),
            None => Address::User(self.plan.user(stamp.recipient(self.plan.connections))),
        };
        let body = Body::Data(stamp.to_body(self.plan.size));
        self.counts.add(Count::Sent);
        match self.drive(member, |client, now, actions| client.send(now, intended_ns, &to, body, actions)) {
            Ok(()) => self.members[member].unsettled += 1,
            Err(error) => self.note(Count::Refused, error.to_string()),
        }
    }

    fn handle_news(&mut self, member: usize, news: News) {
        match news {
            News::Frame(frame) if self.plan.is_broadcast() && self.handle_channel_frame(member, &frame) => return,
            News::Frame(frame) => {
                self.inspect(member, &frame);
                return self.drive(member, |client, now, actions| client.handle_frame(now, frame, actions));
            }
            News::Ended(Ending::Lost(why)) => self.measures.note(why, 1),
            News::Ended(Ending::Garbled(why)) => self.note(Count::Faults, why),
            News::Ended(Ending::Mismatch(why)) => {
                self.note(Count::Stopped, why);
                // Only a goodbye stops a client for good. What it asks for in return is done here.
                let goodbye = server_frame::Kind::Goodbye(Problem::new(Code::Unsupported, ""));
                self.members[member].client.handle_frame(self.now, goodbye.into(), &mut Vec::new());
            }
        }
        self.hang_up(member);
        self.drive(member, |client, now, _| client.handle_disconnected(now));
    }

    /// Calls the client, carries out what it asks, and sets its timer.
    fn drive<T>(&mut self, member: usize, call: impl FnOnce(&mut Client, Now, &mut Vec<Action>) -> T) -> T {
        let mut actions = Vec::new();
        let result = call(&mut self.members[member].client, self.now, &mut actions);
        actions.into_iter().for_each(|action| self.carry_out(member, action));
        let Member { client, timer_ms, key, .. } = &mut self.members[member];
        let due_ms = client.next_timeout_ms();
        if due_ms != *timer_ms {
            std::mem::replace(timer_ms, due_ms).map(|old_ms| self.timers.remove(&(old_ms, member)));
            self.timers.extend(due_ms.map(|due_ms| (due_ms, member)));
            if let (None, Some(due_ms)) = (key, due_ms) {
                self.shared.retried_by_ms.fetch_max(due_ms, SeqCst);
            }
        }
        result
    }

    fn carry_out(&mut self, member: usize, action: Action) {
        match action {
            Action::Connect => self.connect(member),
            Action::Transmit(frame) => self.sockets.write(self.members[member].key.expect("it is connected"), &frame),
            Action::Disconnect => self.hang_up(member),
            Action::Welcome(welcome) => self.handle_welcome(member, &welcome),
            Action::Event(event) => self.handle_event(member, event),
            Action::Sent { tag: intended_ns, .. } => {
                self.members[member].unsettled -= 1;
                self.counts.add(Count::Acked);
                self.measures.ack += self.since_us(intended_ns);
            }
            Action::Failed { problem, .. } => {
                self.members[member].unsettled -= 1;
                self.note(Count::Refused, format!("refused {problem}"));
            }
            Action::Retrying(problem) => self.handle_retrying(&problem),
            Action::Goodbye(problem) if problem.advice() == Advice::Retry => {
                self.note(Count::Goodbyes, format!("goodbye {problem}"));
            }
            // A token outlasts the run, so a new one would do no better.
            Action::Goodbye(problem) => self.note(Count::Stopped, format!("goodbye {problem}")),
            Action::Expired { .. } => self.note(Count::Faults, "events were passed over".into()),
            Action::NeedToken | Action::Synced | Action::Signal(_) | Action::Reply(_) => {}
        }
    }

    fn connect(&mut self, member: usize) {
        let sources = &self.plan.layout.sources;
        let source = sources.get(self.user(member) as usize % sources.len().max(1)).copied();
        match self.sockets.connect(member, source) {
            Ok(key) => {
                self.members[member].key = Some(key);
                self.drive(member, |client, _, actions| client.handle_connected(actions));
            }
            Err(error) => {
                self.note(Count::FailedAttempts, error.to_string());
                self.members[member].client.handle_disconnected(self.now);
            }
        }
    }

    fn hang_up(&mut self, member: usize) {
        let Member { key, online, .. } = &mut self.members[member];
        self.sockets.close(key.take().expect("it is connected"));
        self.counts.add(if std::mem::take(online) { Count::Drops } else { Count::FailedAttempts });
    }

    fn handle_welcome(&mut self, member: usize, welcome: &wire::Welcome) {
        self.members[member].online = true;
        self.members[member].last_seq = welcome.cursor;
        self.counts.add(Count::Welcomes);
        if let Some(started_ns) = self.members[member].started_ns.take() {
            self.logging_in -= 1;
            self.counts.add(Count::LoggedIn);
            self.measures.login += self.since_us(started_ns);
        }
        if welcome.reset {
            self.note(Count::Faults, "the gateway reset a cursor".into());
        }
        if self.plan.is_broadcast() {
            self.subscribe(member);
        }
    }

    fn handle_retrying(&mut self, problem: &Problem) {
        let by_ms = self.now.ms + u64::from(problem.retry_after_ms) + LONGEST_BACKOFF_MS;
        self.shared.retried_by_ms.fetch_max(by_ms, SeqCst);
        self.measures.note(format!("retried after {problem}"), 1);
    }

    fn note(&mut self, count: Count, what: String) {
        self.counts.add(count);
        self.measures.note(what, 1);
    }

    fn user(&self, member: usize) -> u32 {
        (member * self.plan.layout.threads + self.index) as u32
    }

    fn since_us(&self, then_ns: u64) -> u64 {
        self.now_ns.saturating_sub(then_ns) / 1000
    }
}
