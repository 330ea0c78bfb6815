//! Asks for a new token where the secret that signed the old one has been dropped.
//!
//! The sessions are asked evenly over the first half of `auth.renew_within`, so that the backend is not asked for all
//! tokens at once. Each then has the other half.

use ringgate_protocol::wire::{self, server_frame::Kind};

use crate::shard::Key;
use crate::shard::context::Context;
use crate::shard::state::{Connections, SessionMut};

const STEP_MS: u64 = 20;
const KEYS_PER_TURN: Key = 2048;

#[derive(Default)]
pub struct Renewals {
    /// How many drops have been dealt with. It is `None` at first, since an upgrade may have dropped a secret.
    drops: Option<u64>,
    walk: Option<Walk>,
}

/// A walk over the keys that were in use when it began. Later logins are checked at their welcome.
struct Walk {
    from_ms: u64,
    next: Key,
    end: Key,
}

impl Renewals {
    /// Asks the sessions that are due by now.
    #[inline]
    pub fn advance(&mut self, connections: &mut Connections, cx: &Context) {
        let drops = Some(cx.config.tokens.drops());
        if std::mem::replace(&mut self.drops, drops) != drops {
            self.walk = Some(Walk { from_ms: cx.now.ms, next: 0, end: connections.key_limit() });
        }
        let Some(Walk { from_ms, next, end }) = &mut self.walk else {
            return;
        };
        let due = (u64::from(*end) * (cx.now.ms - *from_ms + 1)).div_ceil(cx.config.renew_within_ms / 2 + 1);
        let until = due.min((*end).min(*next + KEYS_PER_TURN).into()) as Key;
        for key in std::mem::replace(next, until)..until {
            if let Some(session) = &mut connections.session(key).filter(|session| session.state.is_welcomed()) {
                ask_if_dropped(session, cx);
            }
        }
        self.walk.take_if(|walk| walk.next == walk.end);
    }

    /// How soon more sessions may be due.
    pub fn next_check_ms(&self) -> u64 {
        if self.walk.is_some() { STEP_MS } else { u64::MAX }
    }
}

pub fn ask_if_dropped(session: &mut SessionMut, cx: &Context) {
    if !cx.config.tokens.has_key(session.state.token_key) {
        let expires_ms = &mut session.state.expires_ms;
        *expires_ms = (cx.now.ms + cx.config.renew_within_ms / 2).min(*expires_ms);
        let within_ms = expires_ms.saturating_sub(cx.now.ms) as u32;
        session.reply(0, Kind::RefreshWanted(wire::RefreshWanted { within_ms }));
    }
}
