//! Feeds each session its inbox.
//!
//! An event that follows on from the cursor is written at once. In every other case (a login, a gap, a full window, a
//! slow reader, a resend) the next page is read from the store.

use ringgate_protocol::wire::{self, server_frame::Kind};
use ringgate_protocol::{Id, Seq};

use super::cursor::PageState;
use super::reads::Wanted;
use super::{Key, Shard};
use crate::ledger::{Entry, Page, PageRange, Read, Ticket};
use crate::transport::Wire;

/// Events wait in the store while this much is unsent, so a pong never queues behind more.
const EVENT_BACKLOG_BYTES: usize = 128 << 10;
const PAGE_BYTES: usize = 128 << 10;

impl Shard {
    /// The user's inbox now reaches `head`; `entry` is that entry, where it is at hand.
    pub(super) fn handle_head(&mut self, user: &Id, head: Seq, entry: Option<&Entry>) {
        let Some(user) = self.users.find(user).map(|user| &mut self.users[user]) else {
            return;
        };
        user.head = user.head.max(head);
        let (mut next, now, window) = (user.first, self.now, self.config.window);
        while let Some(key) = next {
            next = self.session(key).sibling;
            if let Some(entry) = entry
                && let Some((session, wire)) = self.connections[key as usize].welcomed()
                && session.cursor.page == PageState::None
                && session.cursor.sent().next() == entry.seq
                && session.cursor.room(window) > 0
                && wire.backlog_bytes() < EVENT_BACKLOG_BYTES
            {
                wire.write_event(entry.clone(), session.cursor.advance(now, entry.seq));
                self.effects.tally.events_sent += 1;
            }
            self.touch(key);
        }
    }

    pub(super) fn handle_page(&mut self, key: Key, page: Option<Page>) {
        let (session, wire) = self.connections[key as usize].welcomed().expect("only a welcomed session reads pages");
        let cursor = &mut session.cursor;
        cursor.page = if page.is_some() { PageState::None } else { PageState::Failed };
        // A page is of no use if the cursor has moved since it was asked for.
        if let Some(Page { through, entries, .. }) = page.filter(|page| page.after == cursor.sent()) {
            if entries.is_empty() {
                write_synced(wire, through, cursor.skip_to(self.now, through));
                cursor.replaying &= through < self.users[session.user].head;
            }
            for entry in entries.into_iter().take(cursor.room(self.config.window)) {
                let prev_seq = cursor.advance(self.now, entry.seq);
                wire.write_event(entry, prev_seq);
                self.effects.tally.events_sent += 1;
            }
        }
        self.touch(key);
        self.pump(key);
    }

    pub(super) fn handle_ack(&mut self, key: Key, ack: wire::Ack) {
        let (now, seq) = (self.now, Seq(ack.seq));
        if self.session(key).cursor.ack(now, seq) {
            self.saves.note(now, self.device_key(key), seq);
        }
    }

    pub(super) fn handle_pull(&mut self, key: Key, pull: wire::Pull) {
        let (now, user) = (self.now, self.session(key).user);
        let after = Seq(pull.after).min(self.users[user].head);
        self.session(key).cursor.restart(now, after);
        self.pump(key);
    }

    /// Ends a replay that has caught up, or asks for the page that a session is ready for.
    pub(super) fn pump(&mut self, key: Key) {
        let Some((session, wire)) = self.connections[key as usize].welcomed() else {
            return;
        };
        let cursor = &mut session.cursor;
        if cursor.sent() == self.users[session.user].head {
            if std::mem::take(&mut cursor.replaying) {
                write_synced(wire, cursor.sent(), cursor.sent());
            }
        } else if cursor.page == PageState::None && cursor.room(self.config.window) > 0 && !wire.is_sending() {
            cursor.page = PageState::Asked;
            self.queue_read(key, Wanted::Page);
        }
    }

    pub(super) fn read_for_page(&mut self, ticket: Ticket) -> Option<Read> {
        let (session, _) = self.connections[ticket.key as usize].welcomed()?;
        let (user, cursor) = (&self.users[session.user], &mut session.cursor);
        let (after, max_entries) = (cursor.sent(), cursor.room(self.config.window));
        if after == user.head || max_entries == 0 {
            cursor.page = PageState::None;
            return None;
        }
        let range = PageRange { user: user.id.clone(), after, through: user.head, max_entries, max_bytes: PAGE_BYTES };
        Some(Read::Page { ticket, range })
    }
}

fn write_synced(wire: &mut Wire, seq: Seq, prev_seq: Seq) {
    wire.write(&Kind::Synced(wire::Synced { seq: seq.0, prev_seq: prev_seq.0 }).into());
}
