//! Takes a login through the store's answers: its login state and, in a fleet, its number.

use ringgate_protocol::wire::{Code, Problem};

use super::Shard;
use crate::ledger::{self, LoginState, Reply, Ticket};
use crate::shard::Key;
use crate::shard::reads::ReadKind;
use crate::shard::sessions::{self, ordering};

impl Shard {
    /// A login replaces nobody until it has passed its checks, because a revoked token must not end anybody's session.
    pub(super) fn handle_login_state(&mut self, ticket: Ticket, login_state: Option<LoginState>) {
        let Ticket { key, serial, .. } = ticket;
        let joining = sessions::earlier_sessions(&self.connections, key).filter(|one| !one.state.is_welcomed());
        let joining: Vec<_> = joining.map(|session| session.key).collect();
        let Some(session) = &mut self.connections.session_with_serial(key, serial) else {
            return self.cx.reads.note_finished(ReadKind::LoginState);
        };
        match sessions::check_login(session, login_state, &self.cx) {
            Ok(login_state) if ordering::needs_number(session, &self.cx) => {
                ordering::ask_for_number(session, !joining.is_empty(), &mut self.cx);
                self.sessions.awaiting_numbers.insert(serial, login_state);
                // An earlier login whose read is slower would get the higher number, and yet be replaced by this one.
                self.replace(joining);
            }
            verdict => {
                self.cx.reads.note_finished(ReadKind::LoginState);
                self.finish_login(key, verdict);
            }
        }
    }

    pub(super) fn handle_login_number(
        &mut self,
        ticket: Ticket,
        login_state: LoginState,
        reply: Result<Reply, Problem>,
    ) {
        let Some(session) = &mut self.connections.session_with_serial(ticket.key, ticket.serial) else {
            return;
        };
        let verdict = reply.and_then(|reply| match reply {
            // The checks are repeated, since a revocation may have come meanwhile.
            Reply::LoggedIn(number) if ordering::take_number(session, number) => {
                sessions::check_login(session, Some(login_state), &self.cx)
            }
            Reply::LoggedIn(_) => Err(sessions::replaced()),
            _ => Err(ledger::wrong_reply()),
        });
        self.finish_login(ticket.key, verdict);
    }

    pub(super) fn replace(&mut self, keys: Vec<Key>) {
        keys.into_iter().for_each(|key| self.goodbye(key, sessions::replaced()));
    }

    /// Refuses a login, or welcomes it in place of its device's earlier sessions.
    fn finish_login(&mut self, key: Key, verdict: Result<LoginState, Problem>) {
        let session = &mut self.connections.session(key).expect("the caller has found it");
        let approved = match verdict {
            Ok(login_state) => sessions::approve_login(session, login_state, &self.cx),
            Err(problem) => {
                // A banned user is charged, so that one who keeps trying is soon refused before the store is read.
                if problem.code() == Code::Forbidden {
                    self.cx.limiter(session).charge_login(session, true);
                }
                return self.goodbye(key, problem);
            }
        };
        self.sessions.go_online(&self.connections, key, &mut self.cx);
        self.replace(sessions::earlier_sessions(&self.connections, key).map(|session| session.key).collect());
        if let Some(session) = &mut self.connections.session(key) {
            self.sessions.welcome(session, approved, &mut self.inbox, &mut self.cx);
            self.inbox.catch_up(session, &mut self.cx);
        }
        self.handle_received(key, &[]);
    }
}
