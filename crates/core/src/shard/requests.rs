//! A connection's requests that may need the store, and its signals to groups, which need the members.
//!
//! They take effect in the order in which they came. Commands go to the store together, since it keeps a user's
//! order. A query waits for all that is before it, and for its client to read the answers so far: a few bytes can ask
//! for a megabyte.

use ringgate_protocol::wire::{self, Code, Problem, server_frame::Kind};
use ringgate_protocol::{Id, Position};

use super::drain::draining;
use super::pending::{Pending, Purpose, Stage};
use super::subscriptions::channel_named;
use super::{Key, Shard};
use crate::ledger::{Command, Conversation, Found, PostCursor, Query, Read, Ticket, Write};

const ANSWER_BACKLOG_BYTES: usize = 128 << 10;
/// Queries that one shard has with the store. Further ones wait their turn.
const MAX_QUERIES: usize = 32;
const OVERFLOW_RETRY_MS: u32 = 100;

impl Shard {
    pub(super) fn handle_read(&mut self, key: Key, request: u32, read: &wire::Read) {
        self.ask(key, request, |_, user| {
            Command::mark_read(user, &read.conversation, Position(read.position)).map(Stage::Command)
        });
    }

    pub(super) fn handle_history(&mut self, key: Key, request: u32, history: &wire::History) {
        self.ask(key, request, |shard, user| {
            let query = Query::history(user, history)?;
            if let Query::History { conversation: Conversation::Channel(channel), .. } = &query {
                shard.check_may_subscribe(key, channel)?;
            }
            Ok(Stage::Query(query))
        });
    }

    pub(super) fn handle_list(&mut self, key: Key, request: u32, list: &wire::ListConversations) {
        self.ask(key, request, |_, user| Query::conversations(user, list).map(Stage::Query));
    }

    pub(super) fn handle_subscribe(&mut self, key: Key, request: u32, subscribe: &wire::Subscribe) {
        let after = subscribe.after.map(|after| PostCursor { position: Position(after), id: subscribe.after_id });
        self.ask(key, request, |_, _| {
            channel_named(&subscribe.conversation).map(|channel| Stage::Subscribe(channel, after))
        });
    }

    pub(super) fn handle_unsubscribe(&mut self, key: Key, request: u32, unsubscribe: &wire::Unsubscribe) {
        self.ask(key, request, |_, _| channel_named(&unsubscribe.conversation).map(Stage::Unsubscribe));
    }

    pub(super) fn ask_members(
        &mut self,
        key: Key,
        request: u32,
        group: Id,
        signal: wire::Signal,
    ) -> Result<(), Problem> {
        self.enqueue(key, request, Stage::Query(Query::Members { group }), Purpose::Signal(signal))
    }

    pub(super) fn handle_done(&mut self, ticket: Ticket, result: Result<(), Problem>) {
        match (self.take_pending(ticket), result) {
            (Some(pending), Ok(())) => self.reply(ticket.key, pending.request, Kind::Done(wire::Done {})),
            (Some(pending), Err(problem)) => self.give_up(ticket.key, &pending, problem),
            (None, _) => {}
        }
    }

    pub(super) fn handle_found(&mut self, ticket: Ticket, result: Result<Found, Problem>) {
        self.queries_in_flight -= 1;
        self.listing.retain(|(serial, _)| *serial != ticket.serial);
        let Some(pending) = self.take_pending(ticket) else {
            return;
        };
        let (key, request) = (ticket.key, pending.request);
        match (result, pending.purpose) {
            (Ok(Found::History(page)), _) => self.reply(key, request, Kind::Page(page)),
            (Ok(Found::Conversations(list)), _) => self.reply(key, request, Kind::Conversations(list)),
            (Ok(Found::Members(members)), Purpose::Signal(signal)) => {
                self.signal_group(key, request, signal, members.unwrap_or_default());
            }
            (Ok(Found::Channel(subscribed)), Purpose::Subscribe(channel)) => {
                self.handle_subscribed(key, request, &channel, subscribed);
            }
            (Ok(_), purpose) => self.give_up(key, &Pending { purpose, ..pending }, crate::ledger::wrong_reply()),
            (Err(problem), purpose) => self.give_up(key, &Pending { purpose, ..pending }, problem),
        }
    }

    /// Those whose time runs out by `deadline_ms`.
    pub(super) fn fail_requests(&mut self, key: Key, deadline_ms: u64, problem: &Problem) {
        while let Some(pending) = self.session(key).requests.take(|pending| pending.deadline_ms <= deadline_ms) {
            self.give_up(key, &pending, problem.clone());
        }
    }

    /// Starts those whose turn has come.
    pub(super) fn advance_requests(&mut self, key: Key) {
        while self.change_subscription(key) {}
        let Some((session, wire)) = self.connections[key as usize].welcomed() else {
            return;
        };
        for (place, pending) in session.requests.iter_mut().enumerate() {
            let ticket = Ticket { shard: self.index, key, serial: pending.serial };
            let is_next = place == 0
                && (!matches!(pending.purpose, Purpose::Answer) || wire.backlog_bytes() < ANSWER_BACKLOG_BYTES);
            pending.stage = match std::mem::replace(&mut pending.stage, Stage::Committing) {
                Stage::Command(command) => {
                    let stale_at_ms = self.config.stale_at_ms(pending.deadline_ms);
                    self.effects.writes.push(Write::Command { ticket, command, stale_at_ms });
                    Stage::Committing
                }
                Stage::Query(query) if is_next => {
                    self.waiting_queries.insert(pending.serial, key);
                    Stage::InLine(query)
                }
                stage => stage,
            };
            if !matches!(pending.stage, Stage::Committing) {
                return;
            }
        }
    }

    /// A user has one list with the store at a time, since a list costs by their contacts.
    pub(super) fn issue_queries(&mut self) {
        let mut from = 0;
        while self.queries_in_flight < MAX_QUERIES
            && let Some((&serial, &key)) = self.waiting_queries.range(from..).next()
        {
            from = serial + 1;
            let session = self.connections[key as usize].session_mut().expect("what is in line has its session");
            let first = session.requests.iter_mut().next().expect("what is in line is pending");
            if let Stage::InLine(Query::Conversations { user, .. }) = &first.stage {
                if self.listing.iter().any(|(_, other)| other == user) {
                    continue;
                }
                self.listing.push((serial, user.clone()));
            }
            let Stage::InLine(query) = std::mem::replace(&mut first.stage, Stage::Reading) else {
                unreachable!("only the first of a connection is in line");
            };
            self.waiting_queries.remove(&serial);
            self.queries_in_flight += 1;
            let query = query.shrunk(self.connections[key as usize].wire.format().growth());
            self.effects.reads.push(Read::Query { ticket: self.ticket(key, serial), query });
        }
    }

    /// For a session that is ending.
    pub(super) fn forget_requests(&mut self, key: Key) {
        let mut requests = std::mem::take(&mut self.session(key).requests);
        self.effects.tally.signals_dropped += requests.signal_count() as u64;
        requests.iter_mut().take(1).for_each(|first| _ = self.waiting_queries.remove(&first.serial));
    }

    fn ask(&mut self, key: Key, request: u32, make: impl FnOnce(&mut Self, Id) -> Result<Stage, Problem>) {
        let user = self.user_of(key).clone();
        let stage = self.charge(key, 0, 0).and_then(|()| make(self, user));
        if let Err(problem) = stage.and_then(|stage| self.enqueue(key, request, stage, Purpose::Answer)) {
            self.fail(key, request, problem);
        }
    }

    fn enqueue(&mut self, key: Key, request: u32, stage: Stage, purpose: Purpose) -> Result<(), Problem> {
        let window = self.config.window;
        if self.is_being_drained(key) {
            return Err(draining());
        }
        if self.session(key).requests.len() >= window as usize {
            let reason =
                format!("{window} requests and group signals of this connection are waiting, which is the most");
            return Err(Problem::new(Code::RateLimited, reason).retry_after(OVERFLOW_RETRY_MS));
        }
        let (serial, deadline_ms) = (self.next_serial(), self.now.ms + self.config.store_timeout_ms);
        self.session(key).requests.insert(Pending { serial, request, deadline_ms, stage, purpose });
        // At once, so that a command keeps its place among the sends around it.
        self.advance_requests(key);
        Ok(())
    }

    /// `None` if its connection has gone, or its time has run out.
    fn take_pending(&mut self, ticket: Ticket) -> Option<Pending> {
        let session = self.connections.get_mut(ticket.key as usize)?.session_mut()?;
        let pending = session.requests.take(|pending| pending.serial == ticket.serial)?;
        self.touch(ticket.key);
        Some(pending)
    }

    fn give_up(&mut self, key: Key, pending: &Pending, problem: Problem) {
        self.waiting_queries.remove(&pending.serial);
        match &pending.purpose {
            Purpose::Signal(_) => return self.refuse_signal(key, pending.request, problem),
            Purpose::Subscribe(channel) => self.unsubscribe(key, channel),
            Purpose::Answer => {}
        }
        self.fail(key, pending.request, problem);
    }

    /// Carries out the first request if it is to subscribe or unsubscribe. False if it is not.
    fn change_subscription(&mut self, key: Key) -> bool {
        let Some(requests) = self.connections[key as usize].session_mut().map(|session| &mut session.requests) else {
            return false;
        };
        if !requests
            .iter_mut()
            .next()
            .is_some_and(|first| matches!(first.stage, Stage::Subscribe(..) | Stage::Unsubscribe(_)))
        {
            return false;
        }
        let pending = requests.take(|_| true).expect("there is a first");
        match pending.stage {
            Stage::Subscribe(channel, after) => match self.subscribe(key, pending.request, channel.clone(), after) {
                Ok(None) => {}
                Ok(Some(query)) => {
                    let (stage, purpose) = (Stage::Query(query), Purpose::Subscribe(channel));
                    self.session(key).requests.insert(Pending { stage, purpose, ..pending });
                }
                Err(problem) => self.fail(key, pending.request, problem),
            },
            Stage::Unsubscribe(channel) => {
                self.unsubscribe(key, &channel);
                self.reply(key, pending.request, Kind::Done(wire::Done {}));
            }
            _ => unreachable!("checked above"),
        }
        true
    }
}
