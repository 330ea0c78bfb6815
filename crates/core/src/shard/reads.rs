//! Rations a shard's reads. Logins have a lane of their own, so a crowd of them delays no delivery.

use std::collections::VecDeque;

use super::{Key, Shard};
use crate::ledger::{Read, Ticket};

/// That one lane has with the store. Further sessions wait their turn.
const MAX_READS: usize = 128;

/// What a session waits to have read.
#[derive(Clone, Copy)]
pub enum Wanted {
    LoginState,
    Page,
    Posts,
}

#[derive(Default)]
pub struct Lane {
    waiting: VecDeque<(Key, u64, Wanted)>,
    pub in_flight: usize,
}

impl Shard {
    pub(super) fn queue_read(&mut self, key: Key, wanted: Wanted) {
        let mut waiting = std::mem::take(&mut self.lane(wanted).waiting);
        // Sessions that end while the store is stalled leave their places behind.
        if waiting.len() > 3 * self.sessions + MAX_READS {
            waiting.retain(|&(key, serial, _)| self.is_session(key, serial));
        }
        waiting.push_back((key, self.connections[key as usize].serial, wanted));
        self.lane(wanted).waiting = waiting;
    }

    pub(super) fn issue_reads(&mut self) {
        for lane in 0..self.lanes.len() {
            while self.lanes[lane].in_flight < MAX_READS
                && let Some((key, serial, wanted)) = self.lanes[lane].waiting.pop_front()
            {
                if self.is_session(key, serial)
                    && let Some(read) = self.read_for(self.ticket(key, serial), wanted)
                {
                    self.lanes[lane].in_flight += 1;
                    self.effects.reads.push(read);
                }
            }
        }
    }

    /// True if the session that asked is still there.
    pub(super) fn finish_read(&mut self, ticket: Ticket, wanted: Wanted) -> bool {
        self.lane(wanted).in_flight -= 1;
        self.is_session(ticket.key, ticket.serial)
    }

    /// Made only when its turn comes, so it asks for what the session needs by then.
    fn read_for(&mut self, ticket: Ticket, wanted: Wanted) -> Option<Read> {
        match wanted {
            Wanted::LoginState => {
                let marked = self.session(ticket.key).joining.as_ref()?.marked();
                Some(Read::LoginState { ticket, device: self.device_key(ticket.key), marked })
            }
            Wanted::Page => self.read_for_page(ticket),
            Wanted::Posts => self.read_for_posts(ticket),
        }
    }

    fn lane(&mut self, wanted: Wanted) -> &mut Lane {
        &mut self.lanes[usize::from(matches!(wanted, Wanted::LoginState))]
    }
}
